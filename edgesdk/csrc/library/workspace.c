#include "workspace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../engine/loading.h"
#include "system.h"

static bool compute(void *context, int tensor) {
    edge_workspace *work = context;
    edge_run_graph(work, work->model->tensors[tensor].graph);
    return true;
}

static bool load_graph(edge_workspace *work, size_t graph, int threads, edge_fault *fault) {
    const edge_model *model = work->model;
    const edge_section steps = model->programs[2 * graph], constants = model->programs[2 * graph + 1];
    const size_t floats = model->graphs[graph].arena_floats;
    float *arena = work->graphs[graph].arena = edge_allocate(floats * sizeof *arena);
    if (!arena) return edge_no_memory(fault);
    memset(arena, 0, floats * sizeof *arena);
    const edge_space spaces[3] = {[EDGE_ARENA] = {arena, (int64_t)floats},
                                  [EDGE_CONSTANTS] = {constants.data, (int64_t)(constants.bytes / sizeof(float))}};
    size_t step;
    const char *reason;
    work->graphs[graph].job = edge_load_job(steps.data, steps.bytes / sizeof(edge_record), spaces, model->contents.isa,
                                            threads, &step, &reason);
    return work->graphs[graph].job || (reason ? edge_damaged(fault, reason) : edge_no_memory(fault));
}

static bool fill(edge_workspace *work, int threads, edge_fault *fault) {
    const edge_model *model = work->model;
    if (!(work->tensors = calloc(model->tensor_count, sizeof *work->tensors))) return edge_no_memory(fault);
    for (size_t graph = 0; graph < model->graph_count; graph++)
        if (!load_graph(work, graph, threads, fault)) return false;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const edge_place_of_tensor *is = &model->tensors[i];
        work->tensors[i] = (edge_tensor){work->graphs[is->graph].arena + is->offset, is->floats};
    }
    work->head = (edge_head){model->levels, model->level_count, work->tensors, model->tensor_count,
                             (int)model->classes, true, compute, work};
    const char *reason = edge_head_fault(&work->head);
    return !reason || edge_damaged(fault, reason);
}

edge_workspace *edge_new_workspace(const edge_model *model, edge_pool *pool, int threads, edge_fault *fault) {
    edge_workspace *work = calloc(1, sizeof *work + model->graph_count * sizeof *work->graphs);
    if (!work) return edge_no_memory(fault), NULL;
    work->model = model, work->pool = pool;
    if (fill(work, threads, fault)) return work;
    edge_free_workspace(work);
    return NULL;
}

void edge_free_workspace(edge_workspace *work) {
    for (size_t graph = 0; graph < work->model->graph_count; graph++) {
        if (work->graphs[graph].job) edge_free_job(work->graphs[graph].job);
        edge_free(work->graphs[graph].arena);
    }
    free(work->tensors), free(work);
}

/* There are only some hundred rows. */
static void sort_columns(edge_tensor tensor, size_t columns) {
    for (size_t next = columns; next < tensor.floats; next++) {
        const float value = tensor.data[next];
        size_t at = next;
        for (; at >= columns && tensor.data[at - columns] > value; at -= columns)
            tensor.data[at] = tensor.data[at - columns];
        tensor.data[at] = value;
    }
}

/* As `relative_error` in Python, for the samples of one tensor. Moves on to those of the next. */
static double error_of(const edge_workspace *work, const edge_sample **samples, const edge_sample *end) {
    const uint32_t index = (*samples)->tensor, columns = work->model->tensors[index].unordered_columns;
    if (columns) sort_columns(work->tensors[index], columns);
    double count = 0, squares = 0, errors = 0;
    for (; *samples < end && (*samples)->tensor == index; ++*samples, count++) {
        const double wanted = (*samples)->value, error = work->tensors[index].data[(*samples)->place] - wanted;
        squares += wanted * wanted, errors += error * error;
    }
    return sqrt(errors / fmax(squares, count));
}

bool edge_check_probes(edge_workspace *work, edge_fault *fault) {
    const edge_model *model = work->model;
    for (size_t i = 0; i < model->probe_count; i++) {
        const edge_probe probe = model->probes[i];
        const edge_section input = model->probe_data[2 * i], recorded = model->probe_data[2 * i + 1];
        memcpy(edge_input_of(work, probe.graph).data, input.data, input.bytes);
        edge_run_graph(work, probe.graph);
        for (const edge_sample *samples = recorded.data, *end = samples + recorded.bytes / sizeof *end;
             samples < end;) {
            const double error = error_of(work, &samples, end);
            if (!(error <= probe.tolerance))
                return edge_fail(
                    fault, EDGESDK_SELF_CHECK_FAILED,
                    "Self-check failed with the %s kernels: an output is off by %.2f%% on the probe (%.1f%% is "
                    "allowed). Do not inspect with this set-up: export the bundle again, or in another precision.",
                    model->contents.isa->name, 100 * error, 100.0 * probe.tolerance);
        }
    }
    return true;
}
