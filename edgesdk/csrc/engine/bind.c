/* Holding a record to what its kernel assumes, so that no record can make a kernel leave its buffers. */
#include <string.h>

#include "step.h"

#define MAX_FLOATS ((int64_t)INT32_MAX)
#define MAX_REACH 1024
#define MAX_INDEX (1 << 24) /* up to here a float holds every integer */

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

static bool same_sizes(const edge_view *a, const edge_view *b, int first_axis, int axes) {
    return b->data && !memcmp(a->shape + first_axis, b->shape + first_axis, (size_t)axes * sizeof *a->shape);
}

static bool same_shape(const edge_view *a, const edge_view *b) { return same_sizes(a, b, 0, EDGE_AXES); }

static bool is_contiguous(const edge_view *view, int axis) {
    return view->data && (view->shape[axis] == 1 || view->strides[axis] == 1);
}

/* All its pixels are one stride apart, so a pixel's number gives its address. */
static bool is_even(const edge_view *map) {
    return is_contiguous(map, CHANNELS) && map->strides[ROWS] == map->shape[COLUMNS] * map->strides[COLUMNS] &&
           map->strides[BATCH] == map->shape[ROWS] * map->strides[ROWS];
}

#define REQUIRE(condition, message) \
    if (!(condition)) return message

static const char *check_sliding(const edge_record *is) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t sizes[] = {is->pad[axis], is->kernel[axis], is->stride[axis], is->dilation[axis]};
        for (int i = 0; i < 4; i++)
            REQUIRE(sizes[i] >= (i ? 1 : 0) && sizes[i] <= MAX_REACH, "its window is out of range");
    }
    REQUIRE(is_even(&is->out), "the pixels of its output are not evenly spaced");
    REQUIRE(is->in.shape[BATCH] == is->out.shape[BATCH], "its input and its output differ in batch size");
    REQUIRE(is_contiguous(&is->bias, CHANNELS), "its bias is missing or not contiguous");
    REQUIRE(is->bias.shape[CHANNELS] == edge_channels(&is->out), "its bias does not have one value for each channel");
    bool has_bytes = is->out.is_packed || (is->addend.data && is->addend.is_packed);
    REQUIRE(is->bias.shape[COLUMNS] == EPILOGUE_ROWS || (is->bias.shape[COLUMNS] == 1 && !has_bytes),
            "its quantisation parameters are missing");
    if (!is->addend.data) return NULL;
    REQUIRE(edge_pixels(&is->addend) == edge_pixels(&is->out), "its addend and its output differ in size");
    REQUIRE(edge_channels(&is->addend) == edge_channels(&is->out), "its addend and its output differ in channels");
    REQUIRE(is_even(&is->addend), "the pixels of its addend are not evenly spaced");
    return NULL;
}

static const char *check_panels(const edge_record *is, int64_t positions, int64_t depth, const edge_isa *isa) {
    const int64_t *weights = is->operand.shape, width = weights[PANEL];
    isa = edge_isa_for(is, isa);
    REQUIRE(is_contiguous(&is->operand, PANEL), "its weights are missing or not contiguous");
    REQUIRE(width % isa->lanes == 0, "its panels of weights are not whole vectors");
    REQUIRE(width <= isa->lanes * isa->most_vectors, "its panels of weights are too wide");
    REQUIRE(weights[PANELS] == edge_ceil_div(edge_channels(&is->out), width), "its weights do not fit its output");
    REQUIRE(weights[POSITIONS] == positions && edge_depth(is) == depth, "its weights do not fit its input");
    bool takes_packed = is->kind == EDGE_CONVOLVE || (is->kind == EDGE_WINOGRAD && isa->multiplies_halves);
    REQUIRE(takes_packed || !is->in.is_packed, "its input is packed");
    if (!is->in_pairs) return NULL;
    REQUIRE(isa->pairs_products && is->kind != EDGE_STEM, "its products cannot go in pairs");
    REQUIRE(width == 2 * isa->lanes && is->operand.strides[DEPTH] == width, "its panels do not suit pairs");
    if (is->kind == EDGE_WINOGRAD) return NULL;
    REQUIRE(is_even(&is->in) && depth == is->in.shape[CHANNELS], "its input does not suit pairs");
    REQUIRE(edge_pixels(&is->in) == edge_pixels(&is->out), "its input and its output differ in size");
    return NULL;
}

static const char *check_depthwise(const edge_record *is) {
    const int64_t *weights = is->operand.shape;
    REQUIRE(is_contiguous(&is->in, CHANNELS), "its input is not channels last");
    REQUIRE(edge_channels(&is->in) == edge_channels(&is->out), "its input and its output differ in channels");
    if (is->operation == EDGE_MAX) return NULL;
    const int64_t rows = is->kernel[0] + (is->in.is_packed ? 1 : 0);
    REQUIRE(is_contiguous(&is->operand, CHANNELS), "its weights are missing or not contiguous");
    REQUIRE(weights[ROWS] == rows && weights[COLUMNS] == is->kernel[1], "its weights do not fit its window");
    REQUIRE(weights[CHANNELS] == edge_channels(&is->in), "its weights do not fit its input");
    return NULL;
}

static const char *check_sampling(const edge_record *is) {
    const edge_view *out = &is->out, *in = &is->in;
    REQUIRE(is_contiguous(in, CHANNELS), "its input is not channels last");
    REQUIRE(same_sizes(out, in, BATCH, 1) && same_sizes(out, in, CHANNELS, 1), "its output does not fit its input");
    REQUIRE(in->shape[ROWS] <= MAX_INDEX && in->shape[COLUMNS] <= MAX_INDEX, "its input is too large");
    REQUIRE(same_sizes(out, &is->operand, BATCH, 3) && is->operand.shape[4] == 2, "its grid does not fit its output");
    return NULL;
}

const char *edge_bind_step(edge_record *is, const edge_space spaces[3], const edge_isa *isa) {
    edge_view *out = &is->out, *in = &is->in, *operand = &is->operand;
    edge_view *views[] = {out, in, operand, &is->bias, &is->addend};
    bool takes_bytes = is->kind == EDGE_WIDEN || is->kind == EDGE_STEM;
    for (int i = 0; i < 5; i++)
        REQUIRE(bind_view(views[i], spaces, takes_bytes && views[i] == in ? sizeof(float) : 1),
                "a tensor reaches outside its buffer");
    REQUIRE(out->space == EDGE_ARENA, "its output is not in the arena");
    REQUIRE(is_contiguous(out, 4), "the last axis of its output is not contiguous");
    REQUIRE(in->data, "it has no input");
    const char *fault = is->kind >= EDGE_DEPTHWISE ? check_sliding(is) : NULL;
    if (fault) return fault;

    switch (is->kind) {
    case EDGE_WIDEN:
    case EDGE_SOFTMAX:
        REQUIRE(same_shape(out, in), "its input and its output differ in shape");
        REQUIRE(is_contiguous(in, 4), "the last axis of its input is not contiguous");
        return NULL;
    case EDGE_MAP:
        REQUIRE(same_shape(out, in), "its input and its output differ in shape");
        REQUIRE(is->operation == EDGE_COPY || same_shape(out, operand), "its operand and its output differ in shape");
        return NULL;
    case EDGE_REDUCE:
        REQUIRE(!memcmp(in->shape, out->shape + 2, 3 * sizeof *in->shape), "its output does not fit the kept axes");
        return NULL;
    case EDGE_TOP:
        REQUIRE(same_sizes(out, in, 0, 4), "its input and its output differ in rows");
        REQUIRE(out->shape[4] <= in->shape[4] && in->shape[4] <= MAX_INDEX, "its rows are too short or too long");
        return NULL;
    case EDGE_GATHER:
        REQUIRE(same_shape(out, operand), "its indices and its output differ in shape");
        REQUIRE(out->shape[0] == 1 && same_sizes(out, in, 1, 4), "its output does not fit its input");
        REQUIRE(in->shape[0] <= MAX_INDEX, "it picks along too long an axis");
        return NULL;
    case EDGE_SAMPLE:
        return check_sampling(is);
    case EDGE_DEPTHWISE:
        return check_depthwise(is);
    case EDGE_CONVOLVE:
        return check_panels(is, 1, is->kernel[0] * is->kernel[1] * in->shape[CHANNELS], isa);
    case EDGE_STEM:
        REQUIRE(is_contiguous(in, COLUMNS), "its rows of pixels are not contiguous");
        REQUIRE(in->shape[CHANNELS] <= 4, "its pixels have over four planes");
        REQUIRE(in->shape[CHANNELS] * is->kernel[0] * edge_stem_line(is) < MAX_FLOATS, "its rows are too long");
        return check_panels(is, 1, is->kernel[0] * is->kernel[1] * (in->shape[CHANNELS] + 1), isa);
    case EDGE_WINOGRAD:
        REQUIRE(is_contiguous(in, CHANNELS), "its input is not channels last");
        REQUIRE(is->stride[0] <= 2 && is->stride[1] == is->stride[0], "its stride is neither 1 nor 2");
        return check_panels(is, EDGE_MATRICES, in->shape[CHANNELS] * (in->is_packed ? 2 : 1), isa);
    }
    return "its kind is unknown";
}
