#ifndef EDGESDK_EXPOSURE_H
#define EDGESDK_EXPOSURE_H

#include "letterbox.h"

/* In grey levels from 0 to 255. */
typedef struct {
    double mean, deviation;
    int darkest;
    int highlight; /* 99% of the samples are no brighter, so hot pixels and a camera's text do not count */
} edge_exposure;

/* From a grid of samples, so that the cost does not grow with the frame. */
edge_exposure edge_measure_exposure(const edge_frame *frame);

#endif
