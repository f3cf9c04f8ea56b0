#include "placement.h"

#include <math.h>

static int long_side(const int size[2]) { return size[0] > size[1] ? size[0] : size[1]; }

/* Of the scaled frame, before it is rounded to pixels. */
static double exact_side(const edge_placement *placement, int axis) {
    if (placement->resize == EDGE_STRETCH) return placement->canvas[axis];
    return placement->frame[axis] * placement->scale * (axis ? placement->aspect : 1);
}

static double filled_side(const edge_placement *placement, int axis) {
    double exact = exact_side(placement, axis);
    return fmax(placement->resize == EDGE_TOP_LEFT ? floor(exact) : nearbyint(exact), 1); /* YOLOX rounds down */
}

static double padding_before(const edge_placement *placement, int axis, double filled) {
    return placement->resize == EDGE_TOP_LEFT ? 0 : (placement->canvas[axis] - filled) / 2;
}

void edge_rectangle(const edge_placement *placement, int rectangle[4]) {
    for (int axis = 0; axis < 2; axis++) {
        rectangle[2 + axis] = (int)fmin(filled_side(placement, axis), INT32_MAX);
        rectangle[axis] = (int)floor(padding_before(placement, axis, rectangle[2 + axis]));
    }
}

bool edge_place(const int frame[2], const int like[2], const edge_geometry *geometry, edge_placement *placement,
                edge_fault *fault) {
    const double width = geometry->canvas[0], height = geometry->canvas[1];
    const bool is_whole = frame[0] == like[0] && frame[1] == like[1], stretches = geometry->resize == EDGE_STRETCH;
    *placement = (edge_placement){{frame[0], frame[1]}, {geometry->canvas[0], geometry->canvas[1]},
                                  (double)geometry->imgsz / long_side(like), geometry->resize, 1};
    if (stretches && !is_whole) {
        placement->resize = EDGE_LETTERBOX;
        placement->scale = width / like[0], placement->aspect = height / like[1] / placement->scale;
    }
    const char *what = is_whole ? "frame" : "region";
    if (fmin(exact_side(placement, 0), exact_side(placement, 1)) < 1)
        return edge_fail(fault, EDGESDK_BAD_FRAME,
                         "A %dx%d %s would be shrunk to less than one pixel across, so it was not inspected. "
                         "Use tiling: tile=True (--tile).", frame[0], frame[1], what);
    bool fits = filled_side(placement, 0) <= width && filled_side(placement, 1) <= height;
    double share = fmin(width / exact_side(placement, 0), height / exact_side(placement, 1));
    if (!fits && share < EDGE_LEAST_RELATIVE_SCALE) {
        char advice[96] = "this --roi";
        if (is_whole)
            snprintf(advice, sizeof advice, "--frame %dx%d, or with a square --frame for frames of any shape", frame[0],
                     frame[1]);
        return edge_fail(fault, EDGESDK_BAD_FRAME,
                         "This bundle is fitted to %.0fx%.0f. It would show a %dx%d %s at %.0f%% of the scale that the "
                         "model expects, and miss small defects. Use tiling (tile=True, --tile), or convert again "
                         "with %s.", width, height, frame[0], frame[1], what, 100 * share, advice);
    }
    if (!fits || placement->resize == EDGE_STRETCH)
        placement->scale = fmin(width / frame[0], height / (frame[1] * placement->aspect));
    return true;
}

bool edge_is_framing(const edge_framing *framing) {
    const edge_geometry *geometry = &framing->geometry;
    const int32_t sides[] = {geometry->canvas[0], geometry->canvas[1], geometry->imgsz, framing->crop_like[0],
                             framing->crop_like[1]};
    for (int i = 0; i < 5; i++)
        if (sides[i] < 1) return false;
    const int32_t *roi = framing->roi;
    bool is_region = !roi[2] || (0 <= roi[0] && roi[0] < roi[2] && 0 <= roi[1] && roi[1] < roi[3]);
    return is_region && geometry->resize >= EDGE_LETTERBOX && geometry->resize <= EDGE_STRETCH;
}

static bool is_of_camera(const edge_framing *framing, int width, int height) {
    const double *least = framing->camera[0], *greatest = framing->camera[1];
    return least[0] <= width && width <= greatest[0] && least[1] <= height && height <= greatest[1];
}

bool edge_find_region(const edge_framing *framing, const edge_zones *zones, const int size[2], edge_frame_view *view,
                      edge_fault *fault) {
    const int width = size[0], height = size[1];
    /* Raw pixels that are read with the wrong width look like a good frame in every other figure. */
    if (is_of_camera(framing, height, width) && !is_of_camera(framing, width, height))
        return edge_fail(fault, EDGESDK_BAD_FRAME,
                         "This frame is %dx%d, and the bundle was made for %dx%d, so it was not inspected. Check that "
                         "the width and the height are not swapped. If the camera was turned, convert again with "
                         "--frame %dx%d, or with a square --frame for frames of any shape.",
                         width, height, height, width, width, height);
    const int32_t *roi = framing->roi, all[4] = {0, 0, width, height};
    if (roi[2] > width || roi[3] > height)
        return edge_fail(fault, EDGESDK_BAD_FRAME,
                         "roi=(%d, %d, %d, %d) reaches beyond this %dx%d frame. Correct it (--roi).", roi[0], roi[1],
                         roi[2], roi[3], width, height);
    for (int i = 0; i < 4; i++) view->region[i] = roi[2] ? roi[i] : all[i];
    return edge_check_zones_meet(zones, view->region, fault);
}

/* The network finds defects only near the size, in its own pixels, that it knows. */
static bool check_scale(const edge_framing *framing, const int size[2], edge_fault *fault) {
    if (framing->long_sides[0] <= long_side(size) && long_side(size) <= framing->long_sides[1]) return true;
    const int32_t *nearest = framing->made_for[long_side(size) > framing->long_sides[1]];
    char known[48];
    if (nearest[0])
        snprintf(known, sizeof known, "frames of %dx%d", nearest[0], nearest[1]);
    else
        snprintf(known, sizeof known, "an input of %d pixels", framing->geometry.imgsz);
    return edge_fail(fault, EDGESDK_BAD_FRAME,
                     "This bundle was made for %s. At the scale of a %dx%d frame it would miss defects, so the frame "
                     "was not inspected. If the frame shows more or less of the part, use tiles: tile=True (--tile), "
                     "with tile_scale. If it shows the same view at another resolution, convert again with "
                     "--frame %dx%d.", known, size[0], size[1], size[0], size[1]);
}

bool edge_place_region(const edge_framing *framing, const int size[2], edge_frame_view *view, edge_fault *fault) {
    const int region[2] = {view->region[2] - view->region[0], view->region[3] - view->region[1]};
    const int crop[2] = {framing->crop_like[0], framing->crop_like[1]};
    bool is_like_itself = framing->own_sides[0] <= long_side(size) && long_side(size) <= framing->own_sides[1];
    const int *like = is_like_itself ? size : crop;
    view->scale = (double)framing->geometry.imgsz / long_side(like);
    return check_scale(framing, like, fault) && edge_place(region, like, &framing->geometry, &view->placement, fault);
}

edge_mapping edge_mapping_of(const edge_placement *placement, bool nominal) {
    edge_mapping mapping;
    for (int axis = 0; axis < 2; axis++) {
        double filled = nominal ? exact_side(placement, axis) : filled_side(placement, axis);
        double before = padding_before(placement, axis, filled);
        mapping.origin[axis] = nominal ? before : floor(before);
        mapping.frame[axis] = placement->frame[axis], mapping.gain[axis] = filled / placement->frame[axis];
    }
    return mapping;
}

void edge_box_to_frame(const edge_mapping *mapping, float box[4]) {
    for (int i = 0; i < 4; i++) {
        double place = (box[i] - mapping->origin[i % 2]) / mapping->gain[i % 2], limit = mapping->frame[i % 2];
        box[i] = (float)(place < 0 ? 0 : place > limit ? limit : place);
    }
}

void edge_turned_box_to_frame(const edge_mapping *mapping, float box[4]) {
    for (int axis = 0; axis < 2; axis++) {
        float centre = (box[axis] + box[2 + axis]) / 2, side = box[2 + axis] - box[axis];
        box[axis] = (float)((centre - mapping->origin[axis]) / mapping->gain[axis]);
        box[2 + axis] = (float)(side / mapping->gain[axis]);
    }
}
