#include "letterbox.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const edge_kernels *kernels;
    const edge_frame *frame;
    edge_columns columns;
    uint8_t *packed; /* one source row as 8-bit pixels, for frames that the kernels cannot read in place */
    int16_t *rows[2];
    int row_numbers[2];
    int rows_checked;
    uint16_t bits_seen;
} resampler;

/* The source pixel before output position `index`, and how far the position lies beyond it. */
static int locate(int index, int source_size, int output_size, float *fraction) {
    double scale = 1.0 / ((double)output_size / source_size);
    float position = (float)((index + 0.5) * scale - 0.5);
    float before = floorf(position);
    *fraction = position - before;
    return (int)before;
}

static int16_t to_weight(float share) { return (int16_t)lrintf(share * EDGE_WEIGHT_ONE); }

static int clamp(int value, int last) { return value < 0 ? 0 : value > last ? last : value; }

static void plan_columns(int source_width, int count, int pixel_bytes, int32_t *offsets, int16_t *weights) {
    int last_pair = source_width > 1 ? source_width - 2 : 0;
    for (int i = 0; i < count; i++) {
        float fraction;
        int before = locate(i, source_width, count, &fraction);
        if (before < 0 || before > last_pair) fraction = before < 0 ? 0.0f : 1.0f;
        offsets[i] = clamp(before, last_pair) * pixel_bytes;
        weights[2 * i] = to_weight(1.0f - fraction);
        weights[2 * i + 1] = to_weight(fraction);
    }
}

/* Whether each row is one run of samples. A one-pixel row is not: the kernels read pixels in pairs. */
static bool has_dense_rows(const edge_frame *frame) {
    return frame->width > 1 && frame->pixel_stride == frame->channels * frame->sample_bytes &&
           (frame->channels == 1 || frame->channel_stride == frame->sample_bytes);
}

static const uint8_t *packed_row(resampler *state, int y) {
    const edge_frame *frame = state->frame;
    const uint8_t *row = frame->data + y * frame->row_stride;
    size_t channels = (size_t)frame->channels, samples = (size_t)frame->width * channels;
    if (has_dense_rows(frame) && frame->sample_bytes == 1) return row;
    if (has_dense_rows(frame) && channels != 4) {
        state->bits_seen |= state->kernels->narrow_samples(row, samples, frame->shift, state->packed);
        return state->packed;
    }
    for (int channel = 0; channel < frame->channels && channel < 3; channel++) {
        const uint8_t *in = row + channel * frame->channel_stride;
        uint8_t *out = state->packed + channel;
        ptrdiff_t step = frame->pixel_stride, width = frame->width;
        if (frame->sample_bytes == 1)
            for (ptrdiff_t x = 0; x < width; x++) out[x * channels] = in[x * step];
        else
            for (ptrdiff_t x = 0; x < width; x++)
                state->bits_seen |=
                    edge_kernels_reference.narrow_samples(in + x * step, 1, frame->shift, out + x * channels);
    }
    if (frame->width == 1) memcpy(state->packed + channels, state->packed, channels);
    return state->packed;
}

/* A sample beyond the bit depth is a fault even in a row that the resize skips. */
static void check_rows_before(resampler *state, int y) {
    if (state->frame->sample_bytes == 2 && state->frame->shift < 8)
        while (state->rows_checked < y) packed_row(state, state->rows_checked++);
}

/* Source row `y`, resized across. Neighbouring rows differ in parity, so both stay cached. */
static const int16_t *resampled_row(resampler *state, int y) {
    int16_t *out = state->rows[y & 1];
    if (state->row_numbers[y & 1] != y) {
        state->row_numbers[y & 1] = y;
        check_rows_before(state, y);
        state->rows_checked = y + 1;
        const edge_kernels *kernels = state->kernels;
        (state->frame->channels == 1 ? kernels->resample_grey : kernels->resample_colour)(packed_row(state, y),
                                                                                          &state->columns, 0, out);
    }
    return out;
}

static uint8_t *canvas_row(const edge_canvas *canvas, int plane, int y) {
    return canvas->data + ((size_t)plane * canvas->height + y) * canvas->width;
}

static void pad_canvas(const edge_canvas *canvas) {
    int bottom = canvas->top + canvas->fill_height, right = canvas->left + canvas->fill_width;
    for (int plane = 0; plane < 3; plane++) {
        memset(canvas_row(canvas, plane, 0), canvas->pad, (size_t)canvas->top * canvas->width);
        memset(canvas_row(canvas, plane, bottom), canvas->pad, (size_t)(canvas->height - bottom) * canvas->width);
        for (int y = canvas->top; y < bottom && canvas->fill_width < canvas->width; y++) {
            memset(canvas_row(canvas, plane, y), canvas->pad, (size_t)canvas->left);
            memset(canvas_row(canvas, plane, y) + right, canvas->pad, (size_t)(canvas->width - right));
        }
    }
}

static void fill_row(resampler *state, const edge_canvas *canvas, int y) {
    const edge_frame *frame = state->frame;
    int count = canvas->fill_width;
    float fraction;
    int next = locate(y + 1, frame->height, canvas->fill_height, &fraction);
    int before = locate(y, frame->height, canvas->fill_height, &fraction);
    state->columns.ahead = (next - before) * frame->row_stride;
    int16_t upper_weight = to_weight(1.0f - fraction), lower_weight = to_weight(fraction);
    const int16_t *upper = resampled_row(state, clamp(before, frame->height - 1));
    const int16_t *lower = lower_weight ? resampled_row(state, clamp(before + 1, frame->height - 1)) : upper;
    for (int plane = 0; plane < 3; plane++) {
        uint8_t *out = canvas_row(canvas, plane, canvas->top + y) + canvas->left;
        int from = frame->channels == 1 ? 0 : (frame->blue_first ? 2 - plane : plane) * count;
        if (frame->channels == 1 && plane > 0)
            memcpy(out, canvas_row(canvas, 0, canvas->top + y) + canvas->left, (size_t)count);
        else
            state->kernels->blend_rows(upper + from, lower + from, upper_weight, lower_weight, count, out);
    }
}

/* Tiles and frames of the input's own size need no resizing. */
static void copy_row(resampler *state, const edge_canvas *canvas, int y) {
    const edge_frame *frame = state->frame;
    const uint8_t *row = packed_row(state, y);
    uint8_t *planes[3];
    for (int c = 0; c < 3; c++) {
        planes[c] = canvas_row(canvas, frame->blue_first ? 2 - c : c, canvas->top + y) + canvas->left;
        if (frame->channels == 1) memcpy(planes[c], row, (size_t)frame->width);
    }
    if (frame->channels > 1) state->kernels->split_colours(row, frame->channels, 0, frame->width, planes);
    state->rows_checked = y + 1;
}

/* The source pixels under a triangle around one output position. */
typedef struct {
    int first, count;
} footprint;

static int most_taps(int source_size, int output_size) { return 2 * ((source_size + output_size - 1) / output_size) + 1; }

static footprint weigh(int index, int source_size, int output_size, float *weights) {
    double scale = (double)source_size / output_size, reach = fmax(scale, 1), centre = (index + 0.5) * scale, total = 0;
    int first = (int)fmax(centre - reach + 0.5, 0), end = (int)fmin(centre + reach + 0.5, source_size);
    for (int i = first; i < end; i++) total += weights[i - first] = (float)fmax(1 - fabs(i + 0.5 - centre) / reach, 0);
    for (int i = first; i < end; i++) weights[i - first] /= (float)total;
    return (footprint){first, end - first};
}

static void add_row(float *restrict sums, const uint8_t *restrict row, float weight, size_t count) {
    for (size_t i = 0; i < count; i++) sums[i] += weight * row[i];
}

/* Down first, where whole rows are added, and then across. */
static bool fill_antialiased(resampler *state, const edge_canvas *canvas) {
    const edge_frame *frame = state->frame;
    const size_t channels = (size_t)frame->channels, samples = (size_t)frame->width * channels;
    const size_t width = (size_t)canvas->fill_width, taps = (size_t)most_taps(frame->width, canvas->fill_width);
    /* A pixel is read as four floats, whatever its channels, so that the compiler makes one vector of them. */
    float *sums = calloc(samples + 4 + width * taps + (size_t)most_taps(frame->height, canvas->fill_height), 4);
    footprint *columns = malloc(width * sizeof *columns);
    if (!sums || !columns) return free(sums), free(columns), false;
    float *across = sums + samples + 4, *down = across + width * taps;
    for (size_t x = 0; x < width; x++) columns[x] = weigh((int)x, frame->width, (int)width, across + x * taps);
    for (int y = 0; y < canvas->fill_height; y++) {
        footprint rows = weigh(y, frame->height, canvas->fill_height, down);
        memset(sums, 0, samples * sizeof *sums);
        for (int i = 0; i < rows.count; i++) add_row(sums, packed_row(state, rows.first + i), down[i], samples);
        uint8_t *out[3];
        for (int c = 0; c < 3; c++)
            out[c] = canvas_row(canvas, frame->blue_first ? 2 - c : c, canvas->top + y) + canvas->left;
        for (size_t x = 0; x < width; x++) {
            const float *in = sums + (size_t)columns[x].first * channels, *weights = across + x * taps;
            float pixel[4] = {0.5f, 0.5f, 0.5f, 0.5f};
            for (int i = 0; i < columns[x].count; i++, in += channels)
                for (int c = 0; c < 4; c++) pixel[c] += weights[i] * in[c];
            for (int c = 0; c < 3; c++) out[c][x] = (uint8_t)(int)pixel[channels == 1 ? 0 : c];
        }
    }
    state->rows_checked = frame->height;
    return free(sums), free(columns), true;
}

edge_status edge_letterbox(const edge_kernels *kernels, const edge_frame *frame, const edge_canvas *canvas) {
    size_t count = (size_t)canvas->fill_width;
    int row_bytes = (frame->width > 1 ? frame->width : 2) * frame->channels;
    /* One block: offsets, weight pairs, two rows of three planes, the packed row. */
    int32_t *offsets = calloc(1, count * (sizeof(int32_t) + 8 * sizeof(int16_t)) + (size_t)row_bytes);
    if (!offsets) return EDGE_NO_MEMORY;
    int16_t *weights = (int16_t *)(offsets + count);
    plan_columns(frame->width, canvas->fill_width, frame->channels, offsets, weights);
    resampler state = {
        .kernels = kernels,
        .frame = frame,
        .columns = {offsets, weights, canvas->fill_width, frame->channels, row_bytes, 0},
        .rows = {weights + 2 * count, weights + 5 * count},
        .packed = (uint8_t *)(weights + 8 * count),
        .row_numbers = {-1, -1},
    };
    pad_canvas(canvas);
    /* In enlarging, the two are the same filter. */
    bool filters = canvas->antialias && (frame->width > canvas->fill_width || frame->height > canvas->fill_height);
    bool has_memory = !filters || fill_antialiased(&state, canvas);
    bool resizes = frame->width != canvas->fill_width || frame->height != canvas->fill_height;
    for (int y = 0; !filters && y < canvas->fill_height; y++) (resizes ? fill_row : copy_row)(&state, canvas, y);
    check_rows_before(&state, frame->height);
    free(offsets);
    if (!has_memory) return EDGE_NO_MEMORY;
    return state.bits_seen >> frame->shift > 0xFF ? EDGE_SAMPLE_TOO_LARGE : EDGE_OK;
}
