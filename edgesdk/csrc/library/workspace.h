/* The memory in which one caller at a time runs a model's graphs. */
#ifndef EDGESDK_WORKSPACE_H
#define EDGESDK_WORKSPACE_H

#include "../engine/thread_pool.h"
#include "model.h"

typedef struct {
    const edge_model *model;
    edge_pool *pool;
    edge_tensor *tensors;
    edge_head head;
    struct {
        float *arena;
        edge_job *job;
    } graphs[];
} edge_workspace;

/* NULL leaves a fault. */
edge_workspace *edge_new_workspace(const edge_model *model, edge_pool *pool, int threads, edge_fault *fault);
void edge_free_workspace(edge_workspace *work);

static inline edge_tensor edge_input_of(const edge_workspace *work, size_t graph) {
    return work->tensors[work->model->graphs[graph].input];
}
static inline void edge_run_graph(edge_workspace *work, size_t graph) {
    edge_run_job(work->graphs[graph].job, work->pool, NULL);
}

/* Whether each probe gives its recorded values. */
bool edge_check_probes(edge_workspace *work, edge_fault *fault);

#endif
