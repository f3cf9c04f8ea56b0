#include "masks.h"

#include <math.h>
#include <stdlib.h>

/* Two bilinear steps in a row read at most this many neighbouring prototypes for a pixel. */
#define TAPS 3

typedef struct {
    int first;
    float weights[TAPS];
} taps;

typedef struct {
    int places[2];
    double weights[2];
} neighbours;

/* The two of `from` samples between which a pixel lies when they are resized to `to`. */
static neighbours neighbours_of(int pixel, int from, int to) {
    double place = fmin(fmax((pixel + 0.5) * from / to - 0.5, 0), from - 1);
    int before = (int)place;
    return (neighbours){{before, before + (before < from - 1)}, {1 - (place - before), place - before}};
}

static void fill_taps(const edge_mask_axis *axis, taps *all) {
    for (int pixel = 0; pixel < axis->count; pixel++) {
        neighbours fine = neighbours_of(axis->first + pixel, axis->length, axis->frame);
        taps own = {0};
        for (int i = 0; i < 2; i++) {
            neighbours coarse =
                neighbours_of(axis->start + fine.places[i], axis->prototypes, axis->prototypes * axis->factor);
            if (i == 0) own.first = coarse.places[0];
            for (int j = 0; j < 2; j++)
                own.weights[coarse.places[j] - own.first] += (float)(fine.weights[i] * coarse.weights[j]);
        }
        all[pixel] = own;
    }
}

static bool is_kept(const edge_mask_axis *axis, int place) {
    return (float)place >= axis->kept_from && (float)place < axis->kept_before;
}

/* One row of the mask at the size of the prototypes, with zeros beyond their end. It is over 0 inside the mask. */
static void combine_row(const edge_mask *mask, int row, int left, int width, float *restrict values) {
    const edge_mask_axis *across = &mask->across, *down = &mask->down;
    int on_map = width < across->prototypes - left ? width : across->prototypes - left;
    for (int x = 0; x < width; x++) values[x] = 0;
    if (row >= down->prototypes) return;
    for (int channel = 0; channel < mask->channels; channel++) {
        const float *source = mask->prototypes + ((size_t)channel * down->prototypes + row) * across->prototypes + left;
        for (int x = 0; x < on_map; x++) values[x] += mask->coefficients[channel] * source[x];
    }
    for (int x = 0; x < on_map && mask->by_probability; x++)
        values[x] = (is_kept(down, row) && is_kept(across, left + x) ? 1 / (1 + expf(-values[x])) : 0) - 0.5f;
}

static void widen_row(const float *values, int left, const taps *columns, int count, float *restrict wide) {
    for (int x = 0; x < count; x++) {
        const float *near = values + (columns[x].first - left), *weights = columns[x].weights;
        wide[x] = weights[0] * near[0] + weights[1] * near[1] + weights[2] * near[2];
    }
}

static int threshold_row(const float *a, const float *b, const float *c, taps row, int count, uint8_t *restrict pixels) {
    int area = 0;
    for (int x = 0; x < count; x++)
        area += pixels[x] = row.weights[0] * a[x] + row.weights[1] * b[x] + row.weights[2] * c[x] > 0;
    return area;
}

ptrdiff_t edge_assemble_mask(const edge_mask *mask, uint8_t *pixels) {
    int width = mask->across.count, height = mask->down.count;
    taps *columns = malloc(((size_t)width + height) * sizeof *columns);
    /* The last TAPS rows of prototypes, at the frame's width, and then one at its own. */
    float *wide = malloc(((size_t)TAPS * width + mask->across.prototypes + TAPS) * sizeof *wide);
    ptrdiff_t area = -1;
    if (columns && wide) {
        taps *rows = columns + width;
        fill_taps(&mask->across, columns);
        fill_taps(&mask->down, rows);
        float *narrow = wide + (size_t)TAPS * width, *ring[TAPS] = {wide, wide + width, wide + 2 * (size_t)width};
        int left = columns[0].first, span = columns[width - 1].first + TAPS - left, next = 0;
        area = 0;
        for (int y = 0; y < height; y++) {
            int top = rows[y].first;
            for (next = next > top ? next : top; next < top + TAPS; next++) {
                combine_row(mask, next, left, span, narrow);
                widen_row(narrow, left, columns, width, ring[next % TAPS]);
            }
            area += threshold_row(ring[top % TAPS], ring[(top + 1) % TAPS], ring[(top + 2) % TAPS], rows[y], width,
                                  pixels + (size_t)y * width);
        }
    }
    free(columns), free(wide);
    return area;
}
