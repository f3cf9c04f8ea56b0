#ifndef EDGESDK_CANDIDATE_H
#define EDGESDK_CANDIDATE_H

/* One row of the float32 arrays that Python sees. */
typedef struct {
    float x1, y1, x2, y2, score, label;
} edge_candidate;

#endif
