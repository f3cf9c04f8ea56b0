/* Depthwise convolution and max pooling: each channel slides its own window. */

#define PIXELS_AT_ONCE 8
#define ANY_WIDTH 0

/* What is known when compiling. With a fixed `width`, each input is loaded once for all the taps of its row. */
typedef struct {
    bool pools;
    int width;
    int64_t step;
    bool is_packed;
} sliding_case;

INLINE vec weight_at(sliding_case kind, const edge_view *weights, int64_t y, int64_t x, int64_t channel, int64_t lanes) {
    if (kind.pools) return splat(0);
    return load_up_to(weights->data + y * weights->strides[ROWS] + x * weights->strides[COLUMNS] + channel, lanes);
}

/* Weights for a packed input end in one more row, of its zero points. A pool leaves those to its epilogue. */
INLINE vec centred_input(sliding_case kind, const float *pixel, int64_t channel, int64_t lanes, vec zero_point) {
    vec value = load_channels(pixel, channel, lanes, kind.is_packed);
    return kind.is_packed && !kind.pools ? value - zero_point : value;
}

INLINE vec take_in(sliding_case kind, vec sum, vec value, vec weight) {
    return kind.pools ? larger(sum, value) : multiply_add(value, weight, sum);
}

/* One vector of channels, for neighbouring pixels whose windows start at `top` and from `left` on.
 * If `is_plain`, the vector is whole and no window overhangs a side. */
INLINE void slide_pixels(const edge_record *is, const float *image, int64_t top, int64_t left, int64_t channel,
                         vec *sums, const sliding_case kind, const bool is_plain) {
    const edge_view *in = &is->in, *weights = &is->operand;
    const int64_t lanes = is_plain ? LANES : edge_channels(in) - channel, pixel_stride = in->strides[COLUMNS];
    const uint64_t columns = (uint64_t)in->shape[COLUMNS];
    const vec zero = kind.is_packed ? weight_at(kind, weights, is->kernel[0], 0, channel, lanes) : splat(0);
    UNROLL for (int p = 0; p < PIXELS_AT_ONCE; p++) sums[p] = splat(kind.pools ? -INFINITY : 0);
    for (int64_t i = 0, y = top; i < is->kernel[0]; i++, y += is->dilation[0]) {
        if (y < 0 || y >= in->shape[ROWS]) continue;
        const float *row = image + y * in->strides[ROWS];
        if (kind.width == ANY_WIDTH) {
            for (int64_t j = 0; j < is->kernel[1]; j++) {
                vec weight = weight_at(kind, weights, i, j, channel, lanes);
                UNROLL for (int p = 0; p < PIXELS_AT_ONCE; p++) {
                    int64_t x = left + j * is->dilation[1] + p * kind.step;
                    if (!is_plain && (uint64_t)x >= columns) continue;
                    vec value = centred_input(kind, row + x * pixel_stride, channel, lanes, zero);
                    sums[p] = take_in(kind, sums[p], value, weight);
                }
            }
            continue;
        }
        vec taps[7];
        const int inputs = (PIXELS_AT_ONCE - 1) * (int)kind.step + kind.width;
        UNROLL for (int j = 0; j < kind.width; j++) taps[j] = weight_at(kind, weights, i, j, channel, lanes);
        UNROLL for (int n = 0; n < inputs; n++) {
            if (!is_plain && (uint64_t)(left + n) >= columns) continue;
            vec value = centred_input(kind, row + (left + n) * pixel_stride, channel, lanes, zero);
            UNROLL for (int p = 0; p < PIXELS_AT_ONCE; p++) {
                int64_t j = n - p * kind.step;
                if (j >= 0 && j < kind.width) sums[p] = take_in(kind, sums[p], value, taps[j]);
            }
        }
    }
}

/* The sums of one `part` of a row of the output, whose first pixel is in this column. */
INLINE void slide_part(const edge_record *is, const float *image, int64_t top, int64_t column, const pending *part,
                       float *out, const sliding_case kind) {
    const int64_t reach = (PIXELS_AT_ONCE - 1) * kind.step + (is->kernel[1] - 1) * is->dilation[1];
    const int64_t channels = edge_channels(&is->in), first = part->first_channel, width = part->width;
    for (int64_t x = 0; x < part->columns; x += PIXELS_AT_ONCE) {
        int64_t left = (column + x) * kind.step - is->pad[1];
        bool is_inside = left >= 0 && left + reach < is->in.shape[COLUMNS];
        for (int64_t c = first; c < edge_min(first + width, channels); c += LANES) {
            vec sums[PIXELS_AT_ONCE];
            if (is_inside && c + LANES <= channels)
                slide_pixels(is, image, top, left, c, sums, kind, true);
            else
                slide_pixels(is, image, top, left, c, sums, kind, false);
            UNROLL for (int p = 0; p < PIXELS_AT_ONCE; p++) store(out + (x + p) * width + c - first, sums[p]);
        }
    }
}

INLINE void slide_rows(const edge_step *step, int64_t block, const sliding_case kind) {
    const edge_record *is = &step->is;
    const int64_t *out = is->out.shape, most = GROUPS_PER_EPILOGUE * PIXELS_AT_ONCE, channels = edge_channels(&is->out);
    const int64_t width = edge_min(MOST_VECTORS, edge_ceil_div(channels, LANES)) * LANES;
    _Alignas(64) float sums[GROUPS_PER_EPILOGUE * PIXELS_AT_ONCE * MOST_VECTORS * LANES];
    for (int64_t row = block * step->block; row < edge_min((block + 1) * step->block, out[BATCH] * out[ROWS]); row++) {
        const float *image = is->in.data + row / out[ROWS] * is->in.strides[BATCH];
        int64_t top = row % out[ROWS] * is->stride[0] - is->pad[0];
        for (int64_t x = 0; x < out[COLUMNS]; x += most)
            for (int64_t channel = 0; channel < channels; channel += width) {
                pending part = {sums, width, channel, row * out[COLUMNS] + x, 1, edge_min(most, out[COLUMNS] - x)};
                slide_part(is, image, top, x, &part, sums, kind);
                epilogue(is, &part);
            }
    }
}

/* From bytes to bytes with the same scale, so there is no epilogue. */
APART void pool_bytes(const edge_step *step, int64_t block) {
    const edge_record is = step->is;
    const int64_t *out = is.out.shape, words = out[CHANNELS];
    float lowest;
    memset(&lowest, SIGN_OFFSET, sizeof lowest);
    for (int64_t row = block * step->block; row < edge_min((block + 1) * step->block, out[BATCH] * out[ROWS]); row++) {
        const float *image = is.in.data + row / out[ROWS] * is.in.strides[BATCH];
        const int64_t top = row % out[ROWS] * is.stride[0] - is.pad[0];
        for (int64_t column = 0; column < out[COLUMNS]; column++)
            for (int64_t c = 0; c < words; c += LANES) {
                vec most = splat(lowest);
                for (int64_t i = 0, y = top; i < is.kernel[0]; i++, y += is.dilation[0]) {
                    if ((uint64_t)y >= (uint64_t)is.in.shape[ROWS]) continue;
                    const float *line = image + y * is.in.strides[ROWS] + c;
                    for (int64_t j = 0, x = column * is.stride[1] - is.pad[1]; j < is.kernel[1]; j++, x += is.dilation[1])
                        if ((uint64_t)x < (uint64_t)is.in.shape[COLUMNS])
                            most = larger_bytes(most, load_up_to(line + x * is.in.strides[COLUMNS], words - c));
                }
                store_up_to(is.out.data + (row * out[COLUMNS] + column) * is.out.strides[COLUMNS] + c, most, words - c);
            }
    }
}

INLINE void slide_weights(const edge_step *step, int64_t block, int64_t width, int64_t stride, const bool is_packed) {
    if (width == 3 && stride == 1)
        slide_rows(step, block, (sliding_case){false, 3, 1, is_packed});
    else if (width == 3 && stride == 2)
        slide_rows(step, block, (sliding_case){false, 3, 2, is_packed});
    else if (width == 5 && stride == 1)
        slide_rows(step, block, (sliding_case){false, 5, 1, is_packed});
    else if (width == 7 && stride == 1)
        slide_rows(step, block, (sliding_case){false, 7, 1, is_packed});
    else
        slide_rows(step, block, (sliding_case){false, ANY_WIDTH, stride, is_packed});
}

TARGET static void depthwise(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_record *is = &step->is;
    const int64_t width = is->dilation[1] == 1 ? is->kernel[1] : ANY_WIDTH, stride = is->stride[1];
    const bool pools = is->operation == EDGE_MAX;
    if (!pools && is->in.is_packed)
        slide_weights(step, block, width, stride, true);
    else if (!pools)
        slide_weights(step, block, width, stride, false);
    else if (is->in.is_packed && is->out.is_packed)
        pool_bytes(step, block);
    else if (is->in.is_packed)
        slide_rows(step, block, (sliding_case){true, ANY_WIDTH, stride, true});
    else if (width == 5 && stride == 1)
        slide_rows(step, block, (sliding_case){true, 5, 1, false});
    else
        slide_rows(step, block, (sliding_case){true, ANY_WIDTH, stride, false});
}
