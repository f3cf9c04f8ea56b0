#ifndef EDGESDK_NMS_H
#define EDGESDK_NMS_H

#include <stdbool.h>
#include <stddef.h>

#include "candidate.h"

/* In the order of `NmsKind`. */
typedef enum { EDGE_GREEDY, EDGE_FAST, EDGE_SOFT_LINEAR, EDGE_SOFT_GAUSSIAN, EDGE_MERGE, EDGE_NO_NMS } edge_nms_kind;

typedef struct {
    edge_nms_kind kind;
    float iou;
    const float *thresholds; /* by label: Soft-NMS drops a box whose score decays to this */
    bool agnostic;
    const float *angles; /* one a candidate, for boxes that are turned about their centres; else NULL */
} edge_nms;

/* Writes up to `room` survivors to `kept`, best first, and their places among the candidates to `indices`.
 * Returns how many; -1 without memory. */
ptrdiff_t edge_suppress(const edge_candidate *candidates, size_t count, const edge_nms *nms, edge_candidate *kept,
                        size_t *indices, size_t room);

/* ProbIoU: how alike the Gaussians are that have the variances of two turned boxes. */
float edge_oriented_overlap(const edge_candidate *a, float a_angle, const edge_candidate *b, float b_angle);

#endif
