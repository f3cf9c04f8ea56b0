#include "inspection.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../imaging/nms.h"

/* As in limits.py. */
#define MOST_SIDE (1 << 20)
#define MOST_PIXELS (1 << 30)
#define CANDIDATE_FLOATS (sizeof(edge_candidate) / sizeof(float))

static bool read_frame(const edgesdk_frame *given, edge_frame *frame, edge_fault *fault) {
    const int width = given->width, height = given->height, channels = given->channels, depth = given->bit_depth;
    if (!given->pixels) return edge_fail(fault, EDGESDK_BAD_FRAME, "The frame has no pixels: its pointer is null.");
    if (width < 1 || height < 1 || width > MOST_SIDE || height > MOST_SIDE || (int64_t)width * height > MOST_PIXELS)
        return edge_fail(fault, EDGESDK_BAD_FRAME,
                         "A frame of %dx%d is empty, or beyond the limit of %d pixels and %d a side.", width, height,
                         MOST_PIXELS, MOST_SIDE);
    if (channels != 1 && channels != 3 && channels != 4)
        return edge_fail(fault, EDGESDK_BAD_FRAME, "The frame has %d channels. It must have 1, 3 or 4.", channels);
    if (depth < 8 || depth > 16)
        return edge_fail(fault, EDGESDK_BAD_FRAME, "The frame's bit_depth is %d. It must be from 8 to 16.", depth);
    const int sample_bytes = depth > 8 ? 2 : 1, row_bytes = width * channels * sample_bytes;
    const ptrdiff_t stride = given->stride;
    if ((stride < row_bytes && stride > -row_bytes) || stride > INT32_MAX || stride < -INT32_MAX)
        return edge_fail(
            fault, EDGESDK_BAD_FRAME,
            "The frame's stride is %lld, but its rows hold %d bytes. Give the bytes from one row to the next.",
            (long long)stride, row_bytes);
    *frame = (edge_frame){given->pixels, width,        height,    channels,      stride, channels * sample_bytes,
                          sample_bytes,  sample_bytes, depth - 8, !given->is_rgb};
    return true;
}

/* Checks the frame's region, and writes it to the network's input. */
static bool admit(edge_workspace *work, const edge_kernels *kernels, edge_frame frame, edge_frame_view *view,
                  edge_fault *fault) {
    const edge_model *model = work->model;
    const edge_settings *settings = model->settings;
    const int size[2] = {frame.width, frame.height};
    if (!edge_find_region(&settings->framing, &model->zones, size, view, fault) ||
        !edge_place_region(&settings->framing, size, view, fault))
        return false;
    frame.data += view->region[1] * frame.row_stride + view->region[0] * frame.pixel_stride;
    frame.width = view->placement.frame[0], frame.height = view->placement.frame[1];
    if (!edge_check_picture(&frame, view->scale, model->limits, model->limit_count, fault)) return false;

    int at[4];
    edge_rectangle(&view->placement, at);
    const int *sides = view->placement.canvas;
    const edge_canvas canvas = {(uint8_t *)edge_input_of(work, 0).data, sides[0], sides[1], at[0], at[1], at[2], at[3],
                                (uint8_t)settings->pad, settings->antialias};
    if (!edge_fits_canvas(&canvas)) return edge_damaged(fault, "the frame does not fit its input");
    const edge_status status = edge_letterbox(kernels, &frame, &canvas);
    if (status == EDGE_SAMPLE_TOO_LARGE)
        return edge_fail(
            fault, EDGESDK_BAD_FRAME,
            "The frame holds values beyond its bit_depth of %d. Give the camera's real depth; for data aligned "
            "to the top bit, that is 16.",
            8 + frame.shift);
    return status == EDGE_OK || edge_no_memory(fault);
}

/* Maps a survivor of NMS to the frame, and tells whether it counts. `angle` is NULL for an upright box. */
static bool to_box(const edge_model *model, const edge_frame_view *view, edge_candidate kept, const float *angle,
                   edgesdk_box *box) {
    const edge_mapping mapping = edge_mapping_of(&view->placement, model->settings->maps_nominally && !angle);
    float xyxy[4] = {kept.x1, kept.y1, kept.x2, kept.y2}, turned[5] = {kept.x1, kept.y1, kept.x2, kept.y2}, corners[8];
    if (angle) {
        edge_turned_box_to_frame(&mapping, turned), turned[4] = *angle;
        edge_corners(turned, corners);
        for (int axis = 0; axis < 2; axis++) {
            const float *along = corners + axis;
            xyxy[axis] = fminf(fminf(along[0], along[2]), fminf(along[4], along[6]));
            xyxy[2 + axis] = fmaxf(fmaxf(along[0], along[2]), fmaxf(along[4], along[6]));
        }
    } else {
        edge_box_to_frame(&mapping, xyxy);
    }
    for (int axis = 0; axis < 2; axis++) {
        const float origin = (float)view->region[axis];
        xyxy[axis] += origin, xyxy[2 + axis] += origin, turned[axis] += origin;
        if (!angle) turned[axis] = (xyxy[axis] + xyxy[2 + axis]) / 2, turned[2 + axis] = xyxy[2 + axis] - xyxy[axis];
    }
    *box = (edgesdk_box){xyxy[0],   xyxy[1],   xyxy[2],   xyxy[3],   kept.score, (int32_t)kept.label,
                         turned[0], turned[1], turned[2], turned[3], turned[4],  0};
    if (angle)
        edge_corners(turned, corners);
    else
        memcpy(corners, (float[]){box->x1, box->y1, box->x2, box->y1, box->x2, box->y2, box->x1, box->y2},
               sizeof corners);
    return edge_is_large_enough(turned + 2, model->settings->pixel_size, model->least_sizes[box->class_id]) &&
           edge_is_in_zones(&model->zones, corners, NULL);
}

/* NMS, the rules and max_det, in this order. Returns how many boxes there are, even beyond the capacity. */
static ptrdiff_t keep_best(const edge_model *model, const edge_frame_view *view, edge_candidates found,
                           edgesdk_box *boxes, size_t capacity) {
    const edge_settings *settings = model->settings;
    const size_t columns = CANDIDATE_FLOATS + model->is_oriented, count = found.count / columns;
    const size_t most = (size_t)settings->max_det, room = model->has_rules || count <= most ? count : most + 1;
    if (!count) return 0;
    /* One block: the places of the survivors, the survivors, the candidates and their angles. */
    size_t *places = malloc(count * (sizeof *places + 2 * sizeof(edge_candidate) + sizeof(float)));
    if (!places) return -1;
    edge_candidate *kept = (edge_candidate *)(places + count), *candidates = kept + count;
    float *angles = model->is_oriented ? (float *)(candidates + count) : NULL;
    for (size_t i = 0; i < count; i++) {
        memcpy(&candidates[i], found.items + i * columns, sizeof *candidates);
        if (angles) angles[i] = found.items[i * columns + CANDIDATE_FLOATS];
    }
    const edge_nms nms = {(edge_nms_kind)settings->nms, (float)settings->iou, model->thresholds, settings->agnostic,
                          angles};
    const ptrdiff_t survivors = edge_suppress(candidates, count, &nms, kept, places, room);
    size_t counted = 0;
    for (ptrdiff_t i = 0; i < survivors && counted <= most; i++) {
        edgesdk_box box;
        if (!to_box(model, view, kept[i], angles ? angles + places[i] : NULL, &box)) continue;
        if (counted < capacity && counted < most) boxes[counted] = box;
        counted++;
    }
    free(places);
    for (size_t i = 0; counted > most && i < most && i < capacity; i++) boxes[i].truncated = 1;
    return survivors < 0 ? -1 : (ptrdiff_t)(counted < most ? counted : most);
}

int edge_inspect(edge_workspace *work, const edge_kernels *kernels, const edgesdk_frame *given, edgesdk_box *boxes,
                 int capacity, edge_fault *fault) {
    const edge_model *model = work->model;
    edge_frame frame = {0};
    edge_frame_view view;
    if (!read_frame(given, &frame, fault) || !admit(work, kernels, frame, &view, fault)) return -1;
    edge_run_graph(work, 0);
    const edge_scoring scoring = {model->thresholds, model->settings->multi_label, model->settings->objectness_only,
                                  false, kernels};
    edge_candidates found = {0};
    ptrdiff_t count = -1;
    if (edge_decode_head(&work->head, &scoring, &found, fault) &&
        (count = keep_best(model, &view, found, boxes, (size_t)capacity)) < 0)
        edge_no_memory(fault);
    free(found.items);
    if (count <= capacity) return (int)count;
    edge_fail(
        fault, EDGESDK_TOO_MANY_BOXES,
        "The frame has %d defects, and the array has room for %d. An array of %d holds every result of this model.",
        (int)count, capacity, (int)model->settings->max_det);
    return -1;
}
