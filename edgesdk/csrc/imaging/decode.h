/* From one level of a raw head to the candidates over the threshold, in the order anchor, row, column, class. */
#ifndef EDGESDK_DECODE_H
#define EDGESDK_DECODE_H

#include "candidate.h"
#include "kernels.h"

typedef enum { EDGE_UPRIGHT, EDGE_RAW_ANGLE, EDGE_SIGMOID_ANGLE } edge_angle_kind;

typedef struct {
    const float *scores; /* [classes][cells], or [anchors][5 + classes][cells] */
    const float *boxes;  /* anchor-free: [4][bins][cells] */
    const float *anchors;
    int anchor_count, bins, classes, width, height;
    float stride;
    const float *extras; /* [anchors][extra_count][cells]: mask coefficients, or an angle */
    int extra_count;
    edge_angle_kind angle;
} edge_level;

typedef struct {
    const float *thresholds; /* one a class; a score must exceed it */
    bool multi_label, objectness_only, are_probabilities;
    const edge_kernels *kernels;
} edge_scoring;

/* Rows of an edge_candidate and its extras. The caller frees `items`. */
typedef struct {
    float *items;
    size_t count, capacity; /* in floats */
} edge_candidates;

/* Returns false when memory runs out. */
typedef bool edge_decoder(const edge_level *level, const edge_scoring *scoring, edge_candidates *found);

edge_decoder edge_decode_anchor_free, edge_decode_anchor_based;
/* `boxes` are four maps of a box and one of its objectness, and `scores` are the classes. */
edge_decoder edge_decode_yolox;
/* The level is one cell, with an anchor for each row of `scores` and each row of corners in `boxes`. */
edge_decoder edge_decode_rows;

/* Writes the cells where one of the first `channels` of the scores may pass the lowest threshold, and returns how many;
 * -1 without memory. */
ptrdiff_t edge_select_cells(const edge_level *level, const edge_scoring *scoring, int channels, int32_t *cells);

#endif
