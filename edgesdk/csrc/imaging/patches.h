/* The windows of a feature map that a sparse head computes on. */
#ifndef EDGESDK_PATCHES_H
#define EDGESDK_PATCHES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const float *values; /* [height][width][channels] */
    int height, width, channels;
} edge_features;

/* Writes a row for each cell: the window x window features around it, zero beyond the map, and then for each position
   of the window a 1 if it is on the map and a 0 if not. */
void edge_gather_patches(const edge_features *features, const int32_t *cells, size_t count, int window, float *rows);

#endif
