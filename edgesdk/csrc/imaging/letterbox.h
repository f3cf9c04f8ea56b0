/* From a frame to a network's input in one pass: bit depth, resize, padding, channel order and layout. */
#ifndef EDGESDK_LETTERBOX_H
#define EDGESDK_LETTERBOX_H

#include "kernels.h"

typedef struct {
    const uint8_t *data;
    int width, height, channels; /* 1, 3 or 4 channels; the fourth is ignored */
    ptrdiff_t row_stride, pixel_stride, channel_stride;
    int sample_bytes; /* 1 or 2 */
    int shift;        /* drops two-byte samples to 8 bits */
    bool blue_first;
} edge_frame;

/* Three planes, red first. The resized frame goes to the rectangle, and `pad` everywhere else. */
typedef struct {
    uint8_t *data;
    int width, height;
    int left, top, fill_width, fill_height;
    uint8_t pad;
    bool antialias; /* as Pillow and not as OpenCV: in shrinking, every pixel of the frame counts */
} edge_canvas;

typedef enum { EDGE_OK, EDGE_NO_MEMORY, EDGE_SAMPLE_TOO_LARGE } edge_status;

/* Whether the rectangle lies within the canvas, as edge_letterbox needs. */
static inline bool edge_fits_canvas(const edge_canvas *canvas) {
    return canvas->left >= 0 && canvas->top >= 0 && canvas->fill_width >= 1 && canvas->fill_height >= 1 &&
           canvas->fill_width <= canvas->width - canvas->left && canvas->fill_height <= canvas->height - canvas->top;
}

edge_status edge_letterbox(const edge_kernels *kernels, const edge_frame *frame, const edge_canvas *canvas);

#endif
