/* Running a network's steps on the calling thread and a pool of workers. */
#ifndef EDGESDK_THREAD_POOL_H
#define EDGESDK_THREAD_POOL_H

#include "step.h"

typedef struct edge_job edge_job;
typedef struct edge_pool edge_pool;

/* A network bound to one arena. It copies the records, which edge_bind_step has passed. NULL without memory. */
edge_job *edge_new_job(const edge_record *records, size_t count, const edge_isa *isa, int threads);
void edge_free_job(edge_job *job);

/* `threads` counts the caller. Workers that the system refuses to start are done without. */
edge_pool *edge_new_pool(int threads);
void edge_free_pool(edge_pool *pool);

/* If the pool is busy with another job, the caller works alone. `seconds` is NULL, or gains each step's time. */
void edge_run_job(edge_job *job, edge_pool *pool, double *seconds);

#endif
