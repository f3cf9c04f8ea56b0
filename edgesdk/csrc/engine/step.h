/* One step of a compiled network. runtimes/native/steps.py writes these records, and says what each kind computes. */
#ifndef EDGESDK_STEP_H
#define EDGESDK_STEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../processor.h"

#define EDGE_AXES 5
#define EDGE_MAX_THREADS 64
#define INLINE TARGET static inline __attribute__((always_inline)) /* each isa_*.c defines its TARGET */
#if __GNUC__ >= 11 || __clang_major__ >= 12
#define EDGE_BUILDS_AVX_VNNI 1
#else
#define EDGE_BUILDS_AVX_VNNI 0
#endif

enum {
    EDGE_WIDEN, EDGE_MAP, EDGE_REDUCE, EDGE_SOFTMAX, EDGE_TOP, EDGE_GATHER, EDGE_SAMPLE,
    EDGE_DEPTHWISE, EDGE_CONVOLVE, EDGE_WINOGRAD, EDGE_STEM
};
#define EDGE_KINDS (EDGE_STEM + 1)
enum { EDGE_COPY, EDGE_ADD, EDGE_SUB, EDGE_MUL, EDGE_DIV, EDGE_MAX, EDGE_MIN, EDGE_EQUAL, EDGE_LESS, EDGE_MASK };
enum {
    EDGE_LINEAR, EDGE_SILU, EDGE_LEAKY_RELU, EDGE_RELU, EDGE_SIGMOID, EDGE_HARD_SWISH, EDGE_ERF, EDGE_SQRT,
    EDGE_MISH, EDGE_TANH, EDGE_HARD_SIGMOID, EDGE_CLIPPED_RELU, EDGE_NEAREST_BYTE, EDGE_IS_NAN,
    EDGE_LOG, EDGE_EXP, EDGE_SIN, EDGE_COS /* these four only in a map step */
};
enum { EDGE_ABSENT, EDGE_ARENA, EDGE_CONSTANTS };

/* The axes of a feature map, and of a panel of weights. */
enum { BATCH = 1, ROWS, COLUMNS, CHANNELS };
enum { PANELS = 1, POSITIONS, DEPTH, PANEL };
/* The rows of `bias`, which has a column for each output channel. A float layer has only the first.
 * Each quantisation takes three: the inverse of its scale, its zero point and its scale. */
enum { BIAS, GAIN, QUANT_BEFORE_ADDEND, QUANT_OF_ADDEND = 5, QUANT_OF_OUTPUT = 8, EPILOGUE_ROWS = 11 };
enum { INVERSE, ZERO_POINT, SCALE };

/* Counted in floats, but for the strides of 8-bit pixels, which count bytes. */
typedef struct {
    int64_t space, offset, shape[EDGE_AXES], strides[EDGE_AXES];
    int64_t is_packed; /* each float is a word that holds four channels, as bytes */
    float *data;       /* set by edge_bind_step */
} edge_view;

typedef struct {
    int64_t kind, operation, activation, adds_before_activation;
    int64_t quantises_before_addend, quantises, zero_point; /* the last is what a packed input is padded with */
    int64_t in_pairs; /* see pairs.h */
    double scalar; /* the parameter of an activation, or the factor of a sum */
    int64_t kernel[2], stride[2], dilation[2], pad[2];
    edge_view out, in, operand, bias, addend;
} edge_record;

typedef struct edge_isa edge_isa;

/* A record whose bounds are checked, cut into tasks that may run in any order. */
typedef struct {
    edge_record is;
    const edge_isa *isa;
    int64_t tasks;
    int64_t block, blocks; /* a task takes one block of rows, pixels or tiles... */
    int64_t span, spans;   /* ...and one span of columns or panels */
    bool spans_first;      /* neighbouring tasks share a span and not a block */
    int32_t *taps;         /* where each weight's input lies, from the corner of its window */
    size_t scratch_floats;
} edge_step;

typedef void edge_task(const edge_step *step, int64_t block, int64_t span, float *scratch);

/* The kernels of one instruction set. */
struct edge_isa {
    const char *name;
    bool has_dot_product; /* one instruction multiplies four bytes and adds them to a sum */
    bool pairs_products;  /* see pairs.h */
    bool multiplies_halves; /* see whole_winograd.h */
    const edge_isa *narrow; /* for eight channels, which would fill half of a vector and mask every access */
    int lanes, most_vectors;
    int sign_offset; /* subtracted from each quantised value as it is stored, where products take signed bytes */
    int rows_at_once[6]; /* in a matrix product, by the vectors in a panel */
    edge_task *tasks[EDGE_KINDS];
};

extern const edge_isa edge_isa_reference, edge_isa_avx2, edge_isa_avx2_vnni, edge_isa_avx512, edge_isa_avx512_vnni;
extern const edge_isa edge_isa_zen4, edge_isa_neon, edge_isa_neon_dot;

static inline int64_t edge_channels(const edge_view *map) { return map->shape[CHANNELS] * (map->is_packed ? 4 : 1); }

/* A plain panel for a packed input ends in one more row, of the integers from which its sums start. */
static inline int64_t edge_last_rows(const edge_record *is) {
    return is->in_pairs ? 2 : is->in.is_packed && is->kind == EDGE_CONVOLVE;
}
static inline int64_t edge_depth(const edge_record *is) { return is->operand.shape[DEPTH] - edge_last_rows(is); }
/* The floats of scratch for one row of Winograd's inputs. */
static inline int64_t edge_tile_row(const edge_record *is, int64_t lanes) {
    return (is->operand.shape[DEPTH] + lanes - 1) / lanes * lanes;
}

static inline const edge_isa *edge_isa_for(const edge_record *is, const edge_isa *isa) {
    bool is_narrow = is->kind >= EDGE_CONVOLVE ? is->operand.shape[PANEL] == 8 : edge_channels(&is->out) <= 8;
    return is_narrow && is->kind != EDGE_REDUCE && isa->narrow ? isa->narrow : isa;
}

/* Winograd's method gives a tile of 4x4 outputs from 36 matrices of weights. */
#define EDGE_TILE 4
#define EDGE_MATRICES 36

/* The floats of scratch for sums: one tile's, or at stride 2 the whole task's, which last from phase to phase. */
static inline int64_t edge_kept_sums(const edge_step *step) {
    int64_t tiles = step->is.stride[0] == 1 ? 1 : step->block * step->span;
    return tiles * EDGE_TILE * EDGE_TILE * step->is.operand.shape[PANEL];
}

static inline int64_t edge_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t edge_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t edge_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t edge_pixels(const edge_view *map) {
    return map->shape[BATCH] * map->shape[ROWS] * map->shape[COLUMNS];
}
/* Over all axes but the last. */
static inline int64_t edge_rows(const edge_view *view) { return view->shape[0] * edge_pixels(view); }
static inline int64_t edge_tiles(const edge_view *map) {
    return map->shape[BATCH] * edge_ceil_div(map->shape[ROWS], EDGE_TILE) *
           edge_ceil_div(map->shape[COLUMNS], EDGE_TILE);
}
/* Room for `rows` of `floats` in scratch: an odd number of cache lines, so that such blocks share no cache set. */
static inline int64_t edge_spaced(int64_t rows, int64_t floats) { return (edge_ceil_div(rows * floats, 16) | 1) * 16; }

/* A padded row of pixels in the stem's scratch. */
static inline int64_t edge_stem_line(const edge_record *is) {
    int64_t reach = (is->out.shape[COLUMNS] - 1) * is->stride[1] + is->kernel[1];
    return edge_spaced(1, edge_max(reach, is->pad[1] + is->in.shape[COLUMNS]));
}

typedef struct {
    float *data;
    int64_t floats;
} edge_space;

/* NULL, or why the record is malformed or would reach outside the spaces, which are indexed by `edge_view.space`. */
const char *edge_bind_step(edge_record *record, const edge_space spaces[3], const edge_isa *isa);
/* Fills in all of the step but its record. False if there is no memory for `taps`. */
bool edge_split_step(edge_step *step, const edge_isa *isa, int threads);

#endif
