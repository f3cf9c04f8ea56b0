/* The functions of edgesdk.h. */
#define _POSIX_C_SOURCE 200809L
#define EDGESDK_BUILDING
#include <errno.h>
#include <string.h>

#include "../engine/platform.h"
#include "inspection.h"
#include "system.h"

/* Beyond this, the steps of a detector are too small to share out. */
#define MOST_THREADS_UNASKED 16
#define MOST_IDLE 64

struct edgesdk_detector {
    edge_model model;
    edgesdk_info info;
    const edge_kernels *kernels;
    edge_pool *pool;
    _Atomic(edge_workspace *) idle[MOST_IDLE];
};

static _Thread_local edge_fault last_fault;

/* The program may have set the processor to trap on NaN, or to round in another way. */
static uint64_t begin_call(void) {
    const uint64_t callers_mode = get_float_mode();
    set_float_mode(USUAL_FLOAT_MODE);
    return callers_mode;
}

static int end_call(uint64_t callers_mode, bool ok) {
    set_float_mode(callers_mode);
    if (ok) last_fault.status = EDGESDK_OK, last_fault.message[0] = 0;
    return last_fault.status;
}

static int refuse(const char *rule) {
    edge_fail(&last_fault, EDGESDK_BAD_ARGUMENT, "%s", rule);
    return EDGESDK_BAD_ARGUMENT;
}

static edge_workspace *borrow(edgesdk_detector *detector) {
    for (int i = 0; i < MOST_IDLE; i++) {
        edge_workspace *work = atomic_exchange(&detector->idle[i], NULL);
        if (work) return work;
    }
    return edge_new_workspace(&detector->model, detector->pool, detector->info.threads, &last_fault);
}

static void give_back(edgesdk_detector *detector, edge_workspace *work) {
    for (int i = 0; work && i < MOST_IDLE; i++) work = atomic_exchange(&detector->idle[i], work);
    if (work) edge_free_workspace(work);
}

/* Threads that take turns on a core only wait for one another. */
static int thread_count(int wanted) {
    const edge_cores cores = edge_count_cores();
    const int64_t threads = wanted ? wanted : edge_min(cores.physical, MOST_THREADS_UNASKED);
    return (int)edge_min(edge_min(threads, cores.usable), EDGE_MAX_THREADS);
}

static bool load(edgesdk_detector *detector, edge_source source, int threads) {
    edge_model *model = &detector->model;
    if (!edge_read_model(source, model, &last_fault)) return false;
    const edge_settings *settings = model->settings;
    detector->info = (edgesdk_info){
        model->texts[0],       model->texts[1],         model->contents.isa->name,
        model->texts + 2,      (int32_t)model->classes, settings->max_det,
        thread_count(threads), model->is_oriented,      {settings->pixel_size[0], settings->pixel_size[1]}};
    const edge_kernels *kernels[EDGE_MAX_ISAS];
    detector->kernels = kernels[edge_supported_kernels(kernels) - 1];
    if (!(detector->pool = edge_new_pool(detector->info.threads))) return edge_no_memory(&last_fault);
    edge_workspace *work = detector->idle[0] = borrow(detector);
    if (!work || !edge_check_probes(work, &last_fault)) return false;
    for (size_t i = 0; i < 2 * model->probe_count; i++)
        edge_free(model->probe_data[i].data), model->probe_data[i].data = NULL;
    return true;
}

static int open_source(edge_source source, int threads, edgesdk_detector **result) {
    const uint64_t mode = begin_call();
    edgesdk_detector *detector = calloc(1, sizeof *detector);
    if (detector ? load(detector, source, threads) : edge_no_memory(&last_fault))
        *result = detector;
    else
        edgesdk_close(detector);
    return end_call(mode, *result);
}

#define OPENING_RULE "To open a model, give it and a place for the detector. The threads must be 0 or more."

int edgesdk_open(const char *path, int threads, edgesdk_detector **detector) {
    if (detector) *detector = NULL;
    if (!path || !detector || threads < 0) return refuse(OPENING_RULE);
    edge_source source = {0};
    if (!(source.file = edge_open_file(path, &source.bytes))) {
        edge_fail(&last_fault, EDGESDK_BAD_FILE, "Cannot read \"%.800s\": %s.", path, strerror(errno));
        return EDGESDK_BAD_FILE;
    }
    const int status = open_source(source, threads, detector);
    fclose(source.file);
    return status;
}

int edgesdk_open_memory(const void *bytes, size_t size, int threads, edgesdk_detector **detector) {
    if (detector) *detector = NULL;
    if (!bytes || !detector || threads < 0) return refuse(OPENING_RULE);
    return open_source((edge_source){NULL, bytes, size}, threads, detector);
}

int edgesdk_predict(edgesdk_detector *detector, const edgesdk_frame *frame, edgesdk_box *boxes, int capacity,
                    int *count) {
    if (count) *count = -1;
    if (!detector || !frame || !count || capacity < 0 || (capacity && !boxes))
        return refuse(
            "edgesdk_predict needs an open detector, a frame, an array with its capacity, and a place for the count.");
    const uint64_t mode = begin_call();
    edge_workspace *work = borrow(detector);
    if (work) *count = edge_inspect(work, detector->kernels, frame, boxes, capacity, &last_fault);
    give_back(detector, work);
    return end_call(mode, *count >= 0);
}

const edgesdk_info *edgesdk_describe(const edgesdk_detector *detector) { return detector ? &detector->info : NULL; }

void edgesdk_close(edgesdk_detector *detector) {
    if (!detector) return;
    if (detector->pool) edge_free_pool(detector->pool);
    for (int i = 0; i < MOST_IDLE; i++)
        if (detector->idle[i]) edge_free_workspace(detector->idle[i]);
    edge_free_model(&detector->model), free(detector);
}

const char *edgesdk_last_error(void) { return last_fault.message; }

const char *edgesdk_version(void) { return EDGESDK_VERSION; }
