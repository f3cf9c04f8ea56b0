/* Holding a record to what its kernel assumes, so that no record can make a kernel leave its buffers. */
#include <string.h>

#include "step.h"

#define MAX_FLOATS ((int64_t)INT32_MAX)
#define MAX_REACH 1024

static bool bind_view(edge_view *view, const edge_space spaces[3], int64_t per_float) {
    view->data = NULL;
    if (view->space == EDGE_ABSENT) return true;
    if (view->space != EDGE_ARENA && view->space != EDGE_CONSTANTS) return false;
    const edge_space *space = &spaces[view->space];
    if (view->offset < 0 || view->offset > MAX_FLOATS) return false;
    int64_t last = view->offset * per_float, count = 1;
    for (int axis = 0; axis < EDGE_AXES; axis++) {
        int64_t size = view->shape[axis], stride = view->strides[axis];
        if (size < 1 || size > MAX_FLOATS || stride < 0 || stride > MAX_FLOATS) return false;
        last += (size - 1) * stride, count *= size;
        if (last >= edge_min(space->floats * per_float, MAX_FLOATS) || count > MAX_FLOATS) return false;
    }
    view->data = space->data + view->offset;
    return true;
}

static bool same_shape(const edge_view *a, const edge_view *b) {
    return b->data && !memcmp(a->shape, b->shape, sizeof a->shape);
}

static bool is_contiguous(const edge_view *view, int axis) {
    return view->data && (view->shape[axis] == 1 || view->strides[axis] == 1);
}

/* All its pixels are one stride apart, so a pixel's number gives its address. */
static bool is_even(const edge_view *map) {
    return is_contiguous(map, CHANNELS) && map->strides[ROWS] == map->shape[COLUMNS] * map->strides[COLUMNS] &&
           map->strides[BATCH] == map->shape[ROWS] * map->strides[ROWS];
}

static bool slides_safely(const edge_record *is) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t sizes[] = {is->pad[axis], is->kernel[axis], is->stride[axis], is->dilation[axis]};
        for (int i = 0; i < 4; i++)
            if (sizes[i] < (i ? 1 : 0) || sizes[i] > MAX_REACH) return false;
    }
    return is_even(&is->out) && is->in.shape[BATCH] == is->out.shape[BATCH] && is_contiguous(&is->bias, CHANNELS) &&
           is->bias.shape[CHANNELS] == is->out.shape[CHANNELS] &&
           (!is->addend.data || (same_shape(&is->out, &is->addend) && is_even(&is->addend)));
}

static bool has_panels(const edge_record *is, int64_t positions, int64_t depth, const edge_level *level) {
    const edge_view *weights = &is->operand;
    int64_t width = weights->shape[PANEL];
    level = edge_level_for(is, level);
    return is_contiguous(weights, PANEL) && width % level->lanes == 0 && width <= level->lanes * level->most_vectors &&
           weights->shape[PANELS] == edge_ceil_div(is->out.shape[CHANNELS], width) &&
           weights->shape[POSITIONS] == positions && weights->shape[DEPTH] == depth;
}

bool edge_bind_step(edge_record *is, const edge_space spaces[3], const edge_level *level) {
    edge_view *out = &is->out, *in = &is->in, *operand = &is->operand;
    edge_view *views[] = {out, in, operand, &is->bias, &is->addend};
    bool takes_bytes = is->kind == EDGE_WIDEN || is->kind == EDGE_STEM;
    for (int i = 0; i < 5; i++)
        if (!bind_view(views[i], spaces, takes_bytes && views[i] == in ? sizeof(float) : 1)) return false;
    if (out->space != EDGE_ARENA || !in->data || !is_contiguous(out, 4)) return false;

    switch (is->kind) {
    case EDGE_WIDEN:
        return same_shape(out, in) && is_contiguous(in, 4);
    case EDGE_MAP:
        return same_shape(out, in) && (is->operation == EDGE_COPY || same_shape(out, operand));
    case EDGE_REDUCE:
        return !memcmp(in->shape, out->shape + 2, 3 * sizeof *in->shape);
    case EDGE_SOFTMAX:
        return same_shape(out, in) && is_contiguous(in, 4);
    case EDGE_WINDOW:
        if (!slides_safely(is) || !is_contiguous(in, CHANNELS) || in->shape[CHANNELS] != out->shape[CHANNELS])
            return false;
        return is->operation == EDGE_MAXIMUM ||
               (is_contiguous(operand, CHANNELS) && operand->shape[ROWS] == is->kernel[0] &&
                operand->shape[COLUMNS] == is->kernel[1] && operand->shape[CHANNELS] == in->shape[CHANNELS]);
    case EDGE_CONVOLVE:
        return slides_safely(is) && has_panels(is, 1, is->kernel[0] * is->kernel[1] * in->shape[CHANNELS], level);
    case EDGE_STEM:
        return slides_safely(is) && is_contiguous(in, COLUMNS) && in->shape[CHANNELS] <= 4 &&
               in->shape[CHANNELS] * is->kernel[0] * edge_stem_line(is) < MAX_FLOATS &&
               has_panels(is, 1, is->kernel[0] * is->kernel[1] * (in->shape[CHANNELS] + 1), level);
    case EDGE_WINOGRAD:
        return slides_safely(is) && is_contiguous(in, CHANNELS) && is->stride[0] <= 2 &&
               is->stride[1] == is->stride[0] && has_panels(is, EDGE_MATRICES, in->shape[CHANNELS], level);
    }
    return false;
}
