/* Running a network's steps on the calling thread and a crew of helpers. */
#ifndef EDGESDK_CREW_H
#define EDGESDK_CREW_H

#include "step.h"

typedef struct edge_job edge_job;
typedef struct edge_crew edge_crew;

/* A network bound to one arena. It copies the records, which edge_bind_step has passed. NULL without memory. */
edge_job *edge_new_job(const edge_record *records, size_t count, const edge_level *level, int threads);
void edge_free_job(edge_job *job);

/* `threads` counts the caller. Helpers that the system refuses to start are done without. */
edge_crew *edge_new_crew(int threads);
void edge_free_crew(edge_crew *crew);

/* If the crew is busy with another job, the caller works alone. `seconds` is NULL, or gains each step's time. */
void edge_run_job(edge_job *job, edge_crew *crew, double *seconds);

#endif
