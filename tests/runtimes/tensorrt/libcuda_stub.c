/* A libcuda whose GPU is host memory, so that the real cuda-bindings can carry our calls with no driver. */
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NO_CONTEXT = 201, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, MAX_COPIES = 16 };
enum { NON_BLOCKING = 1, THREAD_LOCAL = 1, INVALID_VALUE = 1, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
typedef struct { int count; struct { void *to, *from; size_t size; } copies[MAX_COPIES]; } graph;
typedef struct { graph *capture; int invalidated; } stream;

static _Atomic size_t free_bytes = 1ul << 33;
static _Thread_local int contexts;

static int nothing(void) { return OK; }
static int version(int *out) { *out = 13000; return OK; }
static int count(int *out) { *out = 1; return OK; }
static int device(int *out, int number) { *out = number; return OK; }
static int name(char *out, int length) { strncpy(out, "Stub", length); return OK; }
static int attribute(int *out, int which) { *out = which == CAPABILITY_MAJOR ? 8 : which == CAPABILITY_MINOR ? 6 : 0; return OK; }
static int total(size_t *out) { *out = 1ul << 33; return OK; }
static int memory_info(size_t *left, size_t *all) { *left = free_bytes; return total(all); }
static int retain(void **out) { *out = (void *)retain; return OK; }
static int push(void *context) { contexts++; return context == (void *)retain ? OK : NO_CONTEXT; }
static int pop(void **out) { contexts--; return retain(out); }
static int same_address(void **out, void *host) { *out = host; return OK; }

static int allocate(void **out, size_t size) {
    size_t *block = malloc(size + 16);
    free_bytes -= block[0] = size;
    *out = block + 2;
    return contexts ? OK : NO_CONTEXT;
}
static int release(size_t *address) { free_bytes += address[-2]; free(address - 2); return OK; }

static int copy(void *to, void *from, size_t size, stream *on) {
    if (on->capture) on->capture->copies[on->capture->count++] = (typeof(on->capture->copies[0])){to, from, size};
    else memcpy(to, from, size);
    return OK;
}
static int create(stream **out, unsigned flags) { *out = calloc(1, sizeof **out); return flags == NON_BLOCKING ? OK : INVALID_VALUE; }
static int destroy(void *object) { free(object); return OK; }
static int synchronize(stream *on) { return (on->invalidated = !!on->capture) ? CAPTURE_UNSUPPORTED : OK; }
static int begin(stream *on, int mode) { on->capture = calloc(1, sizeof(graph)); return mode == THREAD_LOCAL ? OK : INVALID_VALUE; }
static int end(stream *on, graph **out) { *out = on->capture; on->capture = NULL; return on->invalidated ? CAPTURE_INVALIDATED : OK; }
static int instantiate(graph **out, graph *from) { *out = memcpy(malloc(sizeof *from), from, sizeof *from); return OK; }
static int launch(graph *work, stream *on) {
    for (int i = 0; i < work->count; i++) copy(work->copies[i].to, work->copies[i].from, work->copies[i].size, on);
    return OK;
}

static const struct { const char *symbol; void *function; } functions[] = {
    {"cuInit", nothing}, {"cuDriverGetVersion", version}, {"cuDeviceGetCount", count}, {"cuDeviceGet", device},
    {"cuDeviceGetName", name}, {"cuDeviceGetAttribute", attribute}, {"cuDeviceTotalMem", total},
    {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxPushCurrent", push}, {"cuCtxPopCurrent", pop},
    {"cuMemGetInfo", memory_info}, {"cuMemAlloc", allocate}, {"cuMemHostAlloc", allocate}, {"cuMemFree", release},
    {"cuMemFreeHost", release}, {"cuMemHostGetDevicePointer", same_address}, {"cuMemcpyHtoDAsync", copy},
    {"cuMemcpyDtoHAsync", copy}, {"cuMemcpyDtoDAsync", copy}, {"cuStreamCreate", create}, {"cuStreamDestroy", destroy},
    {"cuStreamSynchronize", synchronize}, {"cuStreamBeginCapture", begin}, {"cuStreamEndCapture", end},
    {"cuGraphInstantiateWithFlags", instantiate}, {"cuGraphLaunch", launch}, {"cuGraphDestroy", destroy},
    {"cuGraphExecDestroy", destroy},
};

int cuGetProcAddress_v2(const char *symbol, void **out) {
    *out = NULL;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (!strcmp(symbol, functions[i].symbol)) *out = functions[i].function;
    return *out ? OK : NOT_FOUND;
}
