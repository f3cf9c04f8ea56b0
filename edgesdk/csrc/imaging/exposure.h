/* The figures that tell whether a picture can be judged: its light, its focus, its noise and its lost rows. */
#ifndef EDGESDK_EXPOSURE_H
#define EDGESDK_EXPOSURE_H

#include "letterbox.h"

/* In grey values from 0 to 255, or in shares. `Figures` in images/exposure.py describes them. */
typedef struct {
    double brightness, contrast;
    int darkest, highlight;
    bool is_lit, varies;
    double sharpness, roughness, zero_rows, flat_rows, balance;
} edge_exposure;

/* From a grid of samples, so that the cost does not grow with the frame. Neighbours are `reach` pixels apart. */
edge_exposure edge_measure_exposure(const edge_frame *frame, int reach);

#endif
