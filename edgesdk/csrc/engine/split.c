/* Cutting a step into tasks: enough for every thread, each small enough for the cache. */
#include <stdlib.h>

#include "step.h"

#define FLOATS_PER_TASK 8192
#define PRODUCTS_PER_TASK (1 << 19)
#define TILES_PER_TASK 32
#define PAIRED_PIXELS_PER_TASK 64
#define SMALL_LAYER_WEIGHTS 1024

/* Blocks of about `most`, as many for one thread as for another. Where they are many, each is whole `units`. */
static void cut_blocks(edge_step *step, int64_t count, int64_t most, int64_t unit, int64_t threads) {
    int64_t blocks = edge_ceil_div(edge_ceil_div(count, edge_max(most, unit)), threads) * threads;
    if (blocks < 16 * threads) unit = 1;
    step->block = edge_ceil_div(edge_ceil_div(count, blocks), unit) * unit;
    step->blocks = edge_ceil_div(count, step->block);
}

static void cut_spans(edge_step *step, int64_t count, int64_t span) {
    step->span = span, step->spans = edge_ceil_div(count, span);
}

static bool list_taps(edge_step *step) {
    const edge_record *is = &step->is;
    const edge_view *in = &is->in;
    int32_t *tap = step->taps = malloc((size_t)is->operand.shape[DEPTH] * sizeof *tap);
    if (!tap) return false;
    for (int64_t y = 0; y < is->kernel[0]; y++)
        for (int64_t x = 0; x < is->kernel[1]; x++)
            for (int64_t channel = 0; channel < in->shape[CHANNELS]; channel++)
                *tap++ = (int32_t)(y * is->dilation[0] * in->strides[ROWS] +
                                   x * is->dilation[1] * in->strides[COLUMNS] + channel * in->strides[CHANNELS]);
    return true;
}

static void split_pairs(edge_step *step, int threads) {
    const edge_record *is = &step->is;
    const int64_t *weights = is->operand.shape, pixels = edge_pixels(&is->out);
    /* With few pixels, threads share out the weights instead, and each scales every pixel. */
    int64_t spans = edge_min(edge_ceil_div(threads * PAIRED_PIXELS_PER_TASK, pixels), edge_min(threads, weights[PANELS]));
    cut_spans(step, weights[PANELS], edge_ceil_div(weights[PANELS], spans));
    cut_blocks(step, pixels, PAIRED_PIXELS_PER_TASK, 8, edge_ceil_div(threads, step->spans));
    step->spans_first = true;
    step->scratch_floats = (size_t)(step->block * (edge_spaced(1, weights[DEPTH]) + weights[PANEL]));
}

static bool split_convolution(edge_step *step, const edge_isa *isa, int threads) {
    const edge_record *is = &step->is;
    const int64_t *weights = is->operand.shape, rows = isa->rows_at_once[weights[PANEL] / isa->lanes];
    /* Each thread reads all of the smaller of the two, and its own share of the larger. */
    step->spans_first = weights[DEPTH] * edge_channels(&is->out) > 4 * edge_pixels(&is->in) * is->in.shape[CHANNELS];
    int64_t most = edge_max(PRODUCTS_PER_TASK / (weights[DEPTH] * weights[PANEL]), 8 * rows);
    cut_spans(step, weights[PANELS], 1);
    cut_blocks(step, edge_pixels(&is->out), most, rows, step->spans_first && step->spans % threads == 0 ? 1 : threads);
    step->scratch_floats = (size_t)(rows * edge_spaced(1, weights[DEPTH]));
    bool is_pointwise = edge_depth(is) == is->in.shape[CHANNELS] && is->in.strides[CHANNELS] == 1;
    return is_pointwise || list_taps(step);
}

static bool split_stem(edge_step *step, int threads) {
    const edge_record *is = &step->is;
    const int64_t *out = is->out.shape, line = edge_stem_line(is), lines = is->in.shape[CHANNELS] * is->kernel[0];
    cut_spans(step, is->operand.shape[PANELS], 1);
    cut_blocks(step, out[BATCH] * out[ROWS], 4 * FLOATS_PER_TASK / (out[COLUMNS] * 16), 1, threads);
    step->scratch_floats = (size_t)(lines * line);
    step->taps = malloc((size_t)(lines * is->kernel[1]) * sizeof *step->taps);
    for (int64_t tap = 0; step->taps && tap < lines * is->kernel[1]; tap++)
        step->taps[tap] = (int32_t)(tap / is->kernel[1] * line + tap % is->kernel[1]);
    return step->taps;
}

static void split_winograd(edge_step *step, const edge_isa *isa, int threads) {
    const edge_record *is = &step->is;
    const int64_t *weights = is->operand.shape, rows = isa->rows_at_once[weights[PANEL] / isa->lanes];
    const int64_t tiles = edge_tiles(&is->out), depth = edge_tile_row(is, isa->lanes);
    /* Each block reads all the weights. Many tiles make up for that, and few keep small layers in the first cache. */
    bool is_small = weights[DEPTH] * edge_channels(&is->out) <= SMALL_LAYER_WEIGHTS;
    /* With few tiles, threads share out the weights instead, and each transforms every tile. */
    int64_t spans = tiles < 2 * rows * threads ? edge_min(threads, weights[PANELS]) : 1;
    cut_spans(step, weights[PANELS], edge_ceil_div(weights[PANELS], spans));
    cut_blocks(step, tiles, is_small ? 2 * rows : TILES_PER_TASK, rows, edge_ceil_div(threads, step->spans));
    step->spans_first = true;
    /* The largest phase sets the room. Each matrix is rounded up to cache lines, and may get one more. */
    int64_t products = is->stride[0] == 1 ? 36 : 25;
    step->scratch_floats = (size_t)(edge_kept_sums(step) + products * (step->block * (depth + weights[PANEL]) + 64));
}

bool edge_split_step(edge_step *step, const edge_isa *isa, int threads) {
    const int64_t *out = step->is.out.shape, *in = step->is.in.shape;
    step->isa = isa = edge_isa_for(&step->is, isa);
    int64_t out_rows = edge_rows(&step->is.out);
    switch (step->is.kind) {
    case EDGE_WIDEN:
        step->block = step->blocks = 1;
        cut_spans(step, out[4], FLOATS_PER_TASK);
        break;
    case EDGE_MAP:
        /* Short spans keep what a transposition reads in the cache until its other rows are done. */
        cut_spans(step, out[4], edge_min(out[4], out_rows > 16 ? 256 : FLOATS_PER_TASK));
        cut_blocks(step, out_rows, FLOATS_PER_TASK / step->span, 1, 1);
        step->spans_first = step->is.in.strides[4] > 1;
        break;
    case EDGE_SOFTMAX:
    case EDGE_TOP:
    case EDGE_GATHER:
        cut_spans(step, 1, 1);
        cut_blocks(step, out_rows, FLOATS_PER_TASK / in[4], 1, 1);
        if (step->is.kind == EDGE_TOP) step->scratch_floats = (size_t)out[4];
        break;
    case EDGE_SAMPLE:
        cut_spans(step, 1, 1);
        cut_blocks(step, out[BATCH] * out[ROWS], FLOATS_PER_TASK / (out[COLUMNS] * out[CHANNELS]), 1, threads);
        break;
    case EDGE_REDUCE:
        cut_spans(step, out[4], edge_max(FLOATS_PER_TASK / (in[3] * in[4]) / 16, 1) * 16);
        cut_blocks(step, out[2] * out[3], FLOATS_PER_TASK / (in[2] * in[3] * in[4]), 1, 1);
        break;
    case EDGE_DEPTHWISE:
        cut_spans(step, 1, 1);
        cut_blocks(step, out[BATCH] * out[ROWS], FLOATS_PER_TASK / (out[COLUMNS] * edge_channels(&step->is.out)), 1,
                   threads);
        break;
    case EDGE_CONVOLVE:
        if (step->is.in_pairs)
            split_pairs(step, threads);
        else if (!split_convolution(step, isa, threads))
            return false;
        break;
    case EDGE_STEM:
        if (!split_stem(step, threads)) return false;
        break;
    case EDGE_WINOGRAD:
        split_winograd(step, isa, threads);
        break;
    }
    step->tasks = step->blocks * step->spans;
    return true;
}
