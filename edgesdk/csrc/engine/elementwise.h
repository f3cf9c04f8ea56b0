/* The steps that only pass over their input: conversion, arithmetic, reductions and softmax. */

INLINE void widen_bytes(const uint8_t *restrict bytes, float *restrict out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = bytes[i];
}

TARGET static void widen(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_record *is = &step->is;
    int64_t first = span * step->span, count = edge_min(step->span, is->out.shape[4] - first);
    widen_bytes((const uint8_t *)is->in.data + first, is->out.data + first, count);
}

/* Detectors take these of few values, so the C library's will do. */
APART void apply_from_library(float *values, int64_t count, int64_t activation) {
    float (*function)(float) = activation == EDGE_LOG ? logf : activation == EDGE_EXP ? expf
                               : activation == EDGE_SIN ? sinf : cosf;
    for (int64_t i = 0; i < count; i++) values[i] = function(values[i]);
}

/* A stride of 0 repeats one value. */
INLINE vec load_strided(const float *from, int64_t stride, int64_t count) {
    if (stride == 1) return load_up_to(from, count);
    if (stride == 0) return splat(*from);
    float lanes[LANES];
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = from[edge_min(i, count - 1) * stride];
    return load(lanes);
}

INLINE vec combine(vec a, vec b, int64_t operation) {
    switch (operation) {
    case EDGE_ADD: return a + b;
    case EDGE_SUB: return a - b;
    case EDGE_MUL: return a * b;
    case EDGE_DIV: return a / b;
    case EDGE_MIN: return smaller(a, b);
    case EDGE_EQUAL: return where_negative(smaller(a - b, b - a), splat(0), splat(1));
    case EDGE_LESS: return where_negative(a - b, splat(1), splat(0));
    case EDGE_MASK: return where_negative(-a, b, splat(0));
    default: return larger(a, b);
    }
}

/* Rows are counted over all axes but the last. */
INLINE float *row_of(const edge_view *view, int64_t row) {
    float *start = view->data;
    int axis = 3;
    for (; row >= view->shape[axis]; row /= view->shape[axis--]) start += row % view->shape[axis] * view->strides[axis];
    return start + row * view->strides[axis];
}

/* What is known when compiling, for the usual steps. Any other reads it from its record. */
typedef struct {
    int64_t operation, activation, a_stride, b_stride;
} map_case;

INLINE void map_vector(float *out, const float *a, const float *b, int64_t count, float slope, const map_case kind) {
    vec value = load_strided(a, kind.a_stride, count);
    if (kind.operation != EDGE_COPY) value = combine(value, load_strided(b, kind.b_stride, count), kind.operation);
    activate_all(&value, 1, kind.activation, slope);
    store_up_to(out, value, count);
}

INLINE void map_as(const edge_step *step, int64_t block, int64_t span, const map_case kind) {
    const edge_record *is = &step->is;
    const edge_view *operand = kind.operation == EDGE_COPY ? &is->in : &is->operand;
    const int64_t first = span * step->span, end = edge_min(first + step->span, is->out.shape[4]);
    const int64_t rows = is->out.shape[3], end_row = edge_min((block + 1) * step->block, edge_rows(&is->out));
    const int64_t a_step = is->in.strides[3], b_step = operand->strides[3], out_step = is->out.strides[3];
    const float slope = (float)is->scalar;
    for (int64_t row = block * step->block; row < end_row;) {
        const float *a = row_of(&is->in, row), *b = row_of(operand, row);
        float *out = row_of(&is->out, row);
        for (int64_t stop = edge_min(end_row, row - row % rows + rows); row < stop; row++) {
            int64_t i = first;
            if (kind.operation == EDGE_COPY && kind.activation == EDGE_LINEAR && kind.a_stride > 1)
                for (; i < end; i++) out[i] = a[i * kind.a_stride];
            for (; i + LANES <= end; i += LANES)
                map_vector(out + i, a + i * kind.a_stride, b + i * kind.b_stride, LANES, slope, kind);
            if (i < end) map_vector(out + i, a + i * kind.a_stride, b + i * kind.b_stride, end - i, slope, kind);
            if (kind.activation >= EDGE_LOG) apply_from_library(out + first, end - first, kind.activation);
            a += a_step, b += b_step, out += out_step;
        }
    }
}

TARGET static void map(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_record *is = &step->is;
    const int64_t operation = is->operation, a_stride = is->in.strides[4];
    const int64_t b_stride = operation == EDGE_COPY ? 0 : is->operand.strides[4];
    const bool is_plain = is->activation == EDGE_LINEAR && a_stride == 1;
    if (is_plain && operation == EDGE_COPY)
        map_as(step, block, span, (map_case){EDGE_COPY, EDGE_LINEAR, 1, 0});
    else if (is_plain && operation == EDGE_ADD && b_stride == 1)
        map_as(step, block, span, (map_case){EDGE_ADD, EDGE_LINEAR, 1, 1});
    else if (is_plain && operation == EDGE_MUL && b_stride == 1)
        map_as(step, block, span, (map_case){EDGE_MUL, EDGE_LINEAR, 1, 1});
    else if (is_plain && operation == EDGE_MUL && b_stride == 0)
        map_as(step, block, span, (map_case){EDGE_MUL, EDGE_LINEAR, 1, 0});
    else
        map_as(step, block, span, (map_case){operation, is->activation, a_stride, b_stride});
}

/* Long sums go in stretches, so that their rounding grows slowly with the size of the map. */
#define STRETCH 256

INLINE float nothing_for(int64_t operation) { return operation == EDGE_ADD ? 0 : -INFINITY; }
INLINE float combine_two(float a, float b, int64_t operation) { return operation == EDGE_ADD ? a + b : a > b ? a : b; }

/* The sum or the maximum of `count` vectors, `step` floats apart. */
INLINE vec fold_vectors(const float *from, int64_t count, int64_t step, int64_t lane_stride, int64_t lanes,
                        int64_t operation) {
    vec total = splat(nothing_for(operation));
    for (int64_t first = 0; first < count; first += STRETCH) {
        vec part = splat(nothing_for(operation));
        for (int64_t i = first; i < edge_min(first + STRETCH, count); i++)
            part = combine(part, load_strided(from + i * step, lane_stride, lanes), operation);
        total = combine(total, part, operation);
    }
    return total;
}

/* The same of contiguous values. */
INLINE float fold(const float *values, int64_t count, int64_t operation) {
    float lanes[LANES];
    store(lanes, fold_vectors(values, count / LANES, LANES, 1, LANES, operation));
    UNROLL for (int half = LANES / 2; half; half /= 2)
        UNROLL for (int i = 0; i < half; i++) lanes[i] = combine_two(lanes[i], lanes[i + half], operation);
    for (int64_t i = count - count % LANES; i < count; i++) lanes[0] = combine_two(lanes[0], values[i], operation);
    return lanes[0];
}

/* One result in each lane, over the input's last two axes. */
INLINE vec fold_across(const edge_view *in, const float *start, int64_t lanes, int64_t operation) {
    vec total = splat(nothing_for(operation));
    for (int64_t outer = 0; outer < in->shape[3]; outer++) {
        const float *from = start + outer * in->strides[3];
        total = combine(total, fold_vectors(from, in->shape[4], in->strides[4], in->strides[2], lanes, operation),
                        operation);
    }
    return total;
}

INLINE void reduce_as(const edge_step *step, int64_t block, int64_t span, int64_t operation) {
    const edge_view *in = &step->is.in, *out = &step->is.out;
    const int64_t first = span * step->span, end = edge_min(first + step->span, in->shape[2]);
    const float factor = (float)step->is.scalar;
    const int64_t end_row = edge_min((block + 1) * step->block, in->shape[0] * in->shape[1]);
    for (int64_t row = block * step->block; row < end_row; row++) {
        const float *start = in->data + row / in->shape[1] * in->strides[0] + row % in->shape[1] * in->strides[1];
        float *results = row_of(out, row);
        if (in->shape[3] == 1 && in->strides[4] == 1)
            for (int64_t i = first; i < end; i++)
                results[i] = factor * fold(start + i * in->strides[2], in->shape[4], operation);
        else
            for (int64_t i = first; i < end; i += LANES) {
                vec folded = fold_across(in, start + i * in->strides[2], end - i, operation);
                store_up_to(results + i, factor * folded, end - i);
            }
    }
}

TARGET static void reduce(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    if (step->is.operation == EDGE_ADD)
        reduce_as(step, block, span, EDGE_ADD);
    else
        reduce_as(step, block, span, EDGE_MAX);
}

TARGET static void softmax(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const int64_t count = step->is.out.shape[4];
    const vec floor = splat(-200); /* masked attention holds minus infinity */
    const int64_t end_row = edge_min((block + 1) * step->block, edge_rows(&step->is.out));
    for (int64_t row = block * step->block; row < end_row; row++) {
        const float *in = row_of(&step->is.in, row);
        float *out = row_of(&step->is.out, row), top = fold(in, count, EDGE_MAX);
        for (int64_t i = 0; i < count; i += LANES)
            store_up_to(out + i, two_to(larger(floor, load_up_to(in + i, count - i) - top) * LOG2_E), count - i);
        float share = 1 / fold(out, count, EDGE_ADD);
        for (int64_t i = 0; i < count; i += LANES)
            store_up_to(out + i, load_up_to(out + i, count - i) * share, count - i);
    }
}
