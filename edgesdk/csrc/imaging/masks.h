/* A detection's mask in the frame, from its coefficients and the prototypes. */
#ifndef EDGESDK_MASKS_H
#define EDGESDK_MASKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How the prototypes become the frame along one axis. They are enlarged by `factor`, and then `length` samples from
 * `start` on are resized to the frame. Both steps are bilinear. */
typedef struct {
    int prototypes, factor, start, length, frame;
    int first, count;             /* the pixels of the frame to compute */
    float kept_from, kept_before; /* with `by_probability`, prototypes outside count as 0 */
} edge_mask_axis;

typedef struct {
    const float *prototypes, *coefficients; /* [channels][down.prototypes][across.prototypes] and [channels] */
    int channels;
    edge_mask_axis across, down;
    bool by_probability; /* resize the sigmoids, as YOLOv5 does, and not the logits */
} edge_mask;

/* Writes down.count x across.count bytes of 0 or 1. Returns how many are 1; -1 without memory. */
ptrdiff_t edge_assemble_mask(const edge_mask *mask, uint8_t *pixels);

#endif
