/* From a head's outputs to its candidates, level by level. What a sparse head left out is computed on the way, only
 * for the cells that pass. heads/layout.py writes these structures. */
#ifndef EDGESDK_HEAD_H
#define EDGESDK_HEAD_H

#include "decode.h"
#include "fault.h"

#define EDGE_NONE (-1)
#define EDGE_MOST_ANCHORS 32

enum { EDGE_ANCHOR_FREE, EDGE_ANCHOR_BASED, EDGE_YOLOX, EDGE_ROWS };

typedef struct {
    float *data;
    size_t floats;
} edge_tensor;

/* Each field is a place in the list of tensors, unless it says otherwise. */
typedef struct {
    int32_t output;             /* the level's tensor that it computes, or EDGE_NONE if there is no branch */
    int32_t logits, features;   /* from the trunk */
    int32_t dense_input;        /* the dense graph goes from this to `output`, */
    int32_t patches, values;    /* and the graph for patches from the first of these to the second */
    int32_t window, most_cells; /* numbers, as in `SparseLevel` */
} edge_branch;

typedef struct {
    int32_t kind, width, height, anchor_count, bins, extra_count, angle, are_probabilities;
    float stride, anchors[EDGE_MOST_ANCHORS][2];
    int32_t scores, boxes, extras; /* places in the list of tensors, as in `edge_level` */
    edge_branch branches[2];
} edge_level_layout;

typedef struct {
    const edge_level_layout *levels;
    size_t level_count;
    const edge_tensor *tensors;
    size_t tensor_count;
    int classes;
    bool checks_values; /* for NaN and infinity */
    /* Runs the graph that writes this tensor. If that fails, it has its own way to say why. */
    bool (*compute)(void *context, int tensor);
    void *context;
} edge_head;

/* NULL, or why the levels do not fit the tensors. */
const char *edge_head_fault(const edge_head *head);
/* For a head that has passed. The caller frees `found->items`. */
bool edge_decode_head(const edge_head *head, const edge_scoring *scoring, edge_candidates *found, edge_fault *fault);

#endif
