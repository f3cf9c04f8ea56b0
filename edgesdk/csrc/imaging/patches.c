#include "patches.h"

#include <stdbool.h>
#include <string.h>

void edge_gather_patches(const edge_features *features, const int32_t *cells, size_t count, int window, float *rows) {
    size_t channels = (size_t)features->channels, positions = (size_t)window * (size_t)window;
    for (size_t i = 0; i < count; i++) {
        float *patch = rows + i * positions * (channels + 1), *on_map = patch + positions * channels;
        int top = cells[i] / features->width - window / 2, left = cells[i] % features->width - window / 2;
        for (int y = top; y < top + window; y++) {
            for (int x = left; x < left + window; x++, patch += channels) {
                bool inside = y >= 0 && y < features->height && x >= 0 && x < features->width;
                *on_map++ = inside;
                if (inside)
                    memmove(patch, features->values + ((size_t)y * features->width + x) * channels,
                            channels * sizeof *patch);
                else
                    memset(patch, 0, channels * sizeof *patch);
            }
        }
    }
}
