/* Whether a frame of some size can be judged, where it lands in the network's input, and the way back. */
#ifndef EDGESDK_PLACEMENT_H
#define EDGESDK_PLACEMENT_H

#include <stdint.h>

#include "counting.h"
#include "fault.h"

/* A frame is refused if it would be shown at less than this share of the source model's scale. */
#define EDGE_LEAST_RELATIVE_SCALE 0.8

enum { EDGE_LETTERBOX, EDGE_TOP_LEFT, EDGE_STRETCH };

/* Pairs are along x and along y. `Placement` in inference/letterbox.py describes the fields. */
typedef struct {
    int frame[2], canvas[2];
    double scale;
    int resize;
    double aspect;
} edge_placement;

typedef struct {
    int32_t canvas[2], imgsz, resize;
} edge_geometry;

/* What a bundle knows of its frames. inference/scale.py writes it. */
typedef struct {
    edge_geometry geometry;
    int32_t roi[4];        /* all 0 for the whole frame */
    int32_t crop_like[2];  /* the region is scaled as a frame of this size... */
    double own_sides[2];   /* ...unless the frame's long side is in this range */
    double long_sides[2];  /* outside this range the model would miss defects */
    double camera[2][2];   /* the least size of one camera's frames, and the greatest */
    int32_t made_for[2][2]; /* the smallest frame and the largest, or 0 */
} edge_framing;

typedef struct {
    int region[4];
    double scale; /* at which the picture is checked */
    edge_placement placement;
} edge_frame_view;

/* Whether its numbers are such that the functions below can work with them. */
bool edge_is_framing(const edge_framing *framing);

/* Left, top, width and height on the canvas. */
void edge_rectangle(const edge_placement *placement, int rectangle[4]);

/* Scales the frame as the source model would scale one of the size `like`, or a little less if that is what fits. */
bool edge_place(const int frame[2], const int like[2], const edge_geometry *geometry, edge_placement *placement,
                edge_fault *fault);
/* Sets the region, which is all that tiles need. */
bool edge_find_region(const edge_framing *framing, const edge_zones *zones, const int size[2], edge_frame_view *view,
                      edge_fault *fault);
/* Then the rest, for one pass of the network over the region. */
bool edge_place_region(const edge_framing *framing, const int size[2], edge_frame_view *view, edge_fault *fault);

/* A point of the canvas lies at (point - origin) / gain in the frame. */
typedef struct {
    double origin[2], gain[2], frame[2];
} edge_mapping;

/* See `Rules.box_mapping` for `nominal`. */
edge_mapping edge_mapping_of(const edge_placement *placement, bool nominal);
/* x1, y1, x2 and y2, clipped to the frame. */
void edge_box_to_frame(const edge_mapping *mapping, float box[4]);
/* From the corners of a box before it is turned to its centre and its size, which are not clipped. */
void edge_turned_box_to_frame(const edge_mapping *mapping, float box[4]);

#endif
