/* The figures that tell whether a picture can be judged: its light, its focus, its noise and its lost rows. */
#ifndef EDGESDK_EXPOSURE_H
#define EDGESDK_EXPOSURE_H

#include "fault.h"
#include "letterbox.h"

/* In grey values from 0 to 255, or in shares. `Figures` in images/exposure.py describes them. */
typedef struct {
    double brightness, contrast;
    int darkest, highlight;
    bool is_lit, varies;
    double sharpness, roughness, zero_rows, flat_rows, balance;
} edge_exposure;

/* From a grid of samples, so that the cost does not grow with the frame. `scale` is that at which the network
 * sees it: neighbours are one pixel of the network apart. */
edge_exposure edge_measure_exposure(const edge_frame *frame, double scale);

/* A row of the table that images/exposure.py writes. The rows of a set follow each other. */
typedef struct {
    double least[2]; /* the first set holds whose width and height the picture has, in pixels of the network */
    double lowest, highest;
    uint32_t set, figure; /* the latter is a place among the fields of edge_exposure */
    char fault[32], cause[64];
} edge_limit;

bool edge_check_picture(const edge_frame *frame, double scale, const edge_limit *limits, size_t count,
                        edge_fault *fault);

#endif
