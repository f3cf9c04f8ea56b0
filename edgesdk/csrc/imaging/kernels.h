/* The hot loops. kernels_reference.c defines each; the other instruction sets must give the same bits. */
#ifndef EDGESDK_KERNELS_H
#define EDGESDK_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../processor.h"

/* Fixed point as in OpenCV's 8-bit INTER_LINEAR, so that a model sees the pixels it was validated on. */
#define EDGE_WEIGHT_ONE 2048
#define EDGE_ROW_SHIFT 4

/* Output column i blends the pixel at byte offsets[i] with the next one, by weights[2i] and weights[2i + 1]. */
typedef struct {
    const int32_t *offsets;
    const int16_t *weights;
    int count;
    int pixel_bytes; /* 1, 3 or 4 */
    int row_bytes;   /* no kernel reads past these */
    ptrdiff_t ahead; /* from this row to one that is needed soon, to prefetch */
} edge_columns;

typedef struct {
    const char *name;
    /* Both fill the output from column `first` on. */
    void (*resample_grey)(const uint8_t *row, const edge_columns *columns, int first, int16_t *out);
    /* `out` holds three planes of columns->count values. */
    void (*resample_colour)(const uint8_t *row, const edge_columns *columns, int first, int16_t *out);
    void (*blend_rows)(const int16_t *upper, const int16_t *lower, int16_t upper_weight, int16_t lower_weight,
                       int count, uint8_t *out);
    /* For a row that needs no resizing: the first three channels of `count` pixels, each to its plane. */
    void (*split_colours)(const uint8_t *row, int pixel_bytes, int first, int count, uint8_t *const planes[3]);
    /* Returns the bitwise OR of the samples. They need not be aligned. */
    uint16_t (*narrow_samples)(const uint8_t *samples, size_t count, int shift, uint8_t *out);
    void (*raise_to)(float *best, const float *values, size_t count);
    bool (*all_finite)(const float *values, size_t count);
} edge_kernels;

extern const edge_kernels edge_kernels_reference;
extern const edge_kernels edge_kernels_avx2;
extern const edge_kernels edge_kernels_neon;

#define EDGE_MAX_ISAS 2

/* Lists what this processor runs, the reference first and the fastest last. Returns how many. */
int edge_supported_kernels(const edge_kernels *isas[EDGE_MAX_ISAS]);

#endif
