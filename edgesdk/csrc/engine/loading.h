/* What the Python module and the C library both need to run a program: an instruction set, and a job. */
#ifndef EDGESDK_LOADING_H
#define EDGESDK_LOADING_H

#include "thread_pool.h"

#define EDGE_MOST_ISAS 8

/* Those that this processor runs, the reference first and the fastest last. Returns how many. */
int edge_supported_isas(const edge_isa *isas[EDGE_MOST_ISAS]);
/* With no name, the fastest. NULL if this processor does not run it. */
const edge_isa *edge_isa_named(const char *name);

/* From `count` records as they are stored. If it gives NULL, `fault` says why `step` cannot run, or is NULL too
 * because memory ran out. */
edge_job *edge_load_job(const void *table, size_t count, const edge_space spaces[3], const edge_isa *isa, int threads,
                        size_t *step, const char **fault);

#endif
