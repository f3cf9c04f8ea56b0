/* From a frame to its boxes, through the functions that Python's `Inspector` calls too. */
#ifndef EDGESDK_INSPECTION_H
#define EDGESDK_INSPECTION_H

#include "workspace.h"

/* Returns how many boxes it wrote. -1 leaves a fault. */
int edge_inspect(edge_workspace *work, const edge_kernels *kernels, const edgesdk_frame *frame, edgesdk_box *boxes,
                 int capacity, edge_fault *fault);

#endif
