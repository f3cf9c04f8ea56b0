/* What the library needs of the operating system, beyond the engine's platform.h. */
#ifndef EDGESDK_SYSTEM_H
#define EDGESDK_SYSTEM_H

#include <stdint.h>
#include <stdio.h>

/* A plain file, for reading. NULL leaves the reason in errno. */
FILE *edge_open_file(const char *utf8_path, uint64_t *bytes);

/* Memory that starts on a cache line, and is not cleared. NULL if there is none. */
void *edge_allocate(size_t bytes);
void edge_free(void *memory);

/* Those that this process may run on and has the quota for, and the same with each core's threads counted once. */
typedef struct {
    int usable, physical;
} edge_cores;

edge_cores edge_count_cores(void);

#endif
