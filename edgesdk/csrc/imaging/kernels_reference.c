#include <math.h>
#include <string.h>

#include "kernels.h"

static int16_t blend_pixels(const uint8_t *sample, const edge_columns *columns, int column) {
    const int16_t *weights = columns->weights + 2 * column;
    return (int16_t)((sample[0] * weights[0] + sample[columns->pixel_bytes] * weights[1]) >> EDGE_ROW_SHIFT);
}

static void resample_grey(const uint8_t *row, const edge_columns *columns, int first, int16_t *out) {
    for (int i = first; i < columns->count; i++) out[i] = blend_pixels(row + columns->offsets[i], columns, i);
}

static void resample_colour(const uint8_t *row, const edge_columns *columns, int first, int16_t *out) {
    for (int channel = 0; channel < 3; channel++)
        resample_grey(row + channel, columns, first, out + channel * columns->count);
}

static void blend_rows(const int16_t *upper, const int16_t *lower, int16_t upper_weight, int16_t lower_weight,
                       int count, uint8_t *out) {
    for (int i = 0; i < count; i++)
        out[i] = (uint8_t)((((upper[i] * upper_weight) >> 16) + ((lower[i] * lower_weight) >> 16) + 2) >> 2);
}

static void split_colours(const uint8_t *row, int pixel_bytes, int first, int count, uint8_t *const planes[3]) {
    for (int channel = 0; channel < 3; channel++)
        for (int i = first; i < count; i++) planes[channel][i] = row[i * pixel_bytes + channel];
}

static uint16_t narrow_samples(const uint8_t *samples, size_t count, int shift, uint8_t *out) {
    uint16_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t sample;
        memcpy(&sample, samples + 2 * i, sizeof sample);
        seen |= sample;
        out[i] = (uint8_t)(sample >> shift);
    }
    return seen;
}

static void raise_to(float *best, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) best[i] = values[i] > best[i] ? values[i] : best[i];
}

static bool all_finite(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i])) return false;
    return true;
}

const edge_kernels edge_kernels_reference = {
    "reference", resample_grey, resample_colour, blend_rows, split_colours, narrow_samples, raise_to, all_finite,
};
