/* Any convolution, as a matrix product that reads its input where it lies. */

/* For a window that may overhang the map: its inputs in the order of the weights, with zeros for the padding. */
APART void copy_window(const edge_record *is, const float *image, int64_t top, int64_t left, float *to) {
    const edge_view *in = &is->in;
    const int64_t channels = in->shape[CHANNELS], stride = in->strides[CHANNELS];
    float zero;
    memset(&zero, (uint8_t)((uint64_t)is->zero_point - SIGN_OFFSET), sizeof zero);
    /* Copies of these, since any store may change the record, as far as the compiler knows. */
    const int64_t down = is->kernel[0], across = is->kernel[1], row_step = is->dilation[0], step = is->dilation[1];
    const int64_t row_stride = in->strides[ROWS], pixel_stride = in->strides[COLUMNS];
    const uint64_t rows = (uint64_t)in->shape[ROWS], columns = (uint64_t)in->shape[COLUMNS];
    for (int64_t i = 0, y = top; i < down; i++, y += row_step)
        for (int64_t j = 0, x = left; j < across; j++, x += step, to += channels) {
            bool on_map = (uint64_t)y < rows && (uint64_t)x < columns;
            const float *from = on_map ? image + y * row_stride + x * pixel_stride : NULL;
            if (stride == 1 && channels <= LANES)
                store_up_to(to, on_map ? load_up_to(from, channels) : splat(zero), channels);
            else if (stride == 1)
                for (int64_t c = 0; c < channels; c += LANES)
                    store_up_to(to + c, on_map ? load_up_to(from + c, channels - c) : splat(zero), channels - c);
            else
                for (int64_t c = 0; c < channels; c++) to[c] = on_map ? from[c * stride] : zero;
        }
}

typedef struct {
    const float *image;
    int64_t y, x; /* in the output */
} place;

INLINE void advance(const edge_record *is, place *at, int64_t pixels) {
    if ((at->x += pixels) < is->out.shape[COLUMNS]) return;
    at->x = 0;
    if (++at->y == is->out.shape[ROWS]) at->y = 0, at->image += is->in.strides[BATCH];
}

TARGET static void convolve(const edge_step *step, int64_t block, int64_t panel, float *scratch) {
    const edge_record *is = &step->is;
#ifdef PAIRS_PRODUCTS
    if (is->in_pairs) {
        convolve_in_pairs(step, block, panel, scratch);
        return;
    }
#endif
    const edge_view *in = &is->in, *weights = &is->operand;
    const int64_t width = weights->shape[PANEL], out_rows = is->out.shape[ROWS], out_columns = is->out.shape[COLUMNS];
    const int64_t last_top = in->shape[ROWS] - 1 - (is->kernel[0] - 1) * is->dilation[0];
    const int64_t last_left = in->shape[COLUMNS] - 1 - (is->kernel[1] - 1) * is->dilation[1];
    /* The windows of the columns before this one end on the map. */
    const int64_t inside_end = edge_min((last_left + is->pad[1] + is->stride[1]) / is->stride[1], out_columns);
    const int64_t rows = rows_at_once[width / LANES];
    const int kind = !in->is_packed ? OF_FLOATS : step->isa->has_dot_product ? OF_BYTES_BY_DOT_PRODUCT : OF_BYTES;
    _Alignas(64) float sums[GROUPS_PER_EPILOGUE * MOST_ROWS * MOST_VECTORS * LANES];
    product group = {.weights = weights->data + panel * weights->strides[PANELS], .depth = edge_depth(is),
                     .weights_stride = weights->strides[DEPTH]};

    int64_t pixel = block * step->block, end = edge_min(pixel + step->block, edge_pixels(&is->out));
    place at = {in->data + pixel / (out_columns * out_rows) * in->strides[BATCH], pixel / out_columns % out_rows,
                pixel % out_columns};
    while (pixel < end) {
        pending part = {sums, width, panel * width, pixel, 1, edge_min(GROUPS_PER_EPILOGUE * rows, end - pixel)};
        int64_t rest = end - pixel - part.columns;
        if (rest > 0 && rest < rows) part.columns -= 2 * rows; /* so that the last few pixels have company */
        prefetch_output(is, pixel, part.columns, part.first_channel, width);
        group.sums = sums, pixel += part.columns;
        for (int64_t todo = part.columns, count; todo; todo -= count) {
            int64_t top = at.y * is->stride[0] - is->pad[0], left = at.x * is->stride[1] - is->pad[1];
            int64_t inside = top >= 0 && top <= last_top && left >= 0 ? inside_end - at.x : 0;
            if (inside >= edge_min(todo, rows)) {
                count = inside >= todo ? todo : inside - inside % rows;
                group.rows = at.image + top * in->strides[ROWS] + left * in->strides[COLUMNS];
                group.row_stride = is->stride[1] * in->strides[COLUMNS], group.taps = step->taps;
                advance(is, &at, count);
            } else {
                count = edge_min(todo, rows);
                group.rows = scratch, group.row_stride = edge_spaced(1, group.depth), group.taps = NULL;
                for (int64_t i = 0; i < count; i++, advance(is, &at, 1))
                    copy_window(is, at.image, at.y * is->stride[0] - is->pad[0], at.x * is->stride[1] - is->pad[1],
                                scratch + i * group.row_stride);
            }
            /* The next pixels may lie in a distant cache. */
            group.fetch = beyond(group.rows, rows * group.row_stride);
            group.fetch_step = edge_min(rows * group.row_stride / group.depth, 16);
            multiply(&group, group_rows(count, width, kind));
        }
        epilogue(is, &part);
    }
}
