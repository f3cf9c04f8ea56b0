/* Holds the fastest kernels against the reference, bit for bit, on buffers of exactly the size that they may read. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "letterbox.h"

static int between(int low, int high) { return low + rand() % (high - low + 1); }

static bool same_letterbox(const edge_kernels *fast) {
    static const int channel_counts[] = {1, 3, 4};
    int width = between(1, 700), height = between(1, 9), channels = channel_counts[between(0, 2)];
    int sample_bytes = between(1, 2), shift = sample_bytes == 1 ? 0 : between(1, 8);
    size_t bytes = (size_t)(width * height * channels * sample_bytes);
    uint8_t *pixels = malloc(bytes);
    /* Mostly within the bit depth, and now and then a sample beyond it. */
    for (size_t i = 0; i < bytes; i++) pixels[i] = (uint8_t)(sample_bytes == 2 && i % 2 ? rand() % (1 << shift) : rand());
    if (!between(0, 4)) pixels[rand() % bytes] = 255;
    edge_frame frame = {pixels, width, height, channels, width * channels * sample_bytes, channels * sample_bytes,
                        sample_bytes, sample_bytes, shift, between(0, 1)};
    edge_canvas first = {NULL, between(1, 200), between(1, 12), 0, 0, 0, 0, 114, false};
    first.fill_width = between(1, first.width), first.fill_height = between(1, first.height);
    if (!between(0, 3)) first.width = first.fill_width = width, first.height = first.fill_height = height;
    first.left = between(0, first.width - first.fill_width), first.top = between(0, first.height - first.fill_height);
    edge_canvas second = first;
    size_t size = (size_t)(3 * first.width * first.height);
    first.data = malloc(size), second.data = malloc(size);
    bool same = edge_letterbox(&edge_kernels_reference, &frame, &first) == edge_letterbox(fast, &frame, &second) &&
                !memcmp(first.data, second.data, size);
    free(pixels), free(first.data), free(second.data);
    return same;
}

static bool same_scans(const edge_kernels *fast) {
    size_t count = (size_t)between(1, 70), bytes = count * sizeof(float);
    float *values = malloc(bytes), *first = malloc(bytes), *second = malloc(bytes);
    for (size_t i = 0; i < count; i++) values[i] = (float)between(-99, 99), first[i] = second[i] = (float)between(-99, 99);
    if (between(0, 1)) values[rand() % count] = between(0, 1) ? NAN : -INFINITY;
    edge_kernels_reference.raise_to(first, values, count);
    fast->raise_to(second, values, count);
    bool same = !memcmp(first, second, bytes) &&
                edge_kernels_reference.all_finite(values, count) == fast->all_finite(values, count);
    free(values), free(first), free(second);
    return same;
}

int main(void) {
    const edge_kernels *isas[EDGE_MAX_ISAS];
    int count = edge_supported_kernels(isas);
    const edge_kernels *fast = isas[count - 1];
    int differences = 0;
    srand(1);
    for (int trial = 0; trial < 3000; trial++) differences += !same_letterbox(fast) + !same_scans(fast);
    printf("%s: %d differences\n", fast->name, differences);
    return differences != 0;
}
