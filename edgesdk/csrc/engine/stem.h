/* A convolution of the 8-bit planes. The floats of a few rows go to scratch, and never to a map of their own.
 * Where those rows are the same in every plane, one plane serves, with the weights summed over the planes.
 * Any operation but EDGE_COPY turns that off, for the self-check. */

INLINE bool are_planes_equal(const edge_view *in, const uint8_t *image, int64_t top, int64_t bottom) {
    for (int64_t y = edge_max(top, 0); y < edge_min(bottom, in->shape[ROWS]); y++)
        for (int64_t plane = 1; plane < in->shape[CHANNELS]; plane++) {
            const uint8_t *first = image + y * in->strides[ROWS];
            if (memcmp(first, first + plane * in->strides[CHANNELS], (size_t)in->shape[COLUMNS])) return false;
        }
    return true;
}

TARGET static void convolve_pixels(const edge_step *step, int64_t block, int64_t panel, float *scratch) {
    const edge_record *is = &step->is;
    const edge_view *in = &is->in, *weights = &is->operand;
    const int64_t *out = is->out.shape, width = weights->shape[PANEL], planes = in->shape[CHANNELS];
    const int64_t columns = in->shape[COLUMNS], line = edge_stem_line(is), taps = is->kernel[0] * is->kernel[1];
    const int64_t most = GROUPS_PER_EPILOGUE * rows_at_once[width / LANES];
    _Alignas(64) float sums[GROUPS_PER_EPILOGUE * MOST_ROWS * MOST_VECTORS * LANES];
    memset(scratch, 0, (size_t)(planes * is->kernel[0] * line) * sizeof *scratch);

    for (int64_t row = block * step->block; row < edge_min((block + 1) * step->block, out[BATCH] * out[ROWS]); row++) {
        const uint8_t *image = (const uint8_t *)in->data + row / out[ROWS] * in->strides[BATCH];
        const int64_t top = row % out[ROWS] * is->stride[0] - is->pad[0];
        const bool is_grey = is->operation == EDGE_COPY && are_planes_equal(in, image, top, top + is->kernel[0]);
        const int64_t used = is_grey ? 1 : planes;
        for (int64_t plane = 0; plane < used; plane++)
            for (int64_t i = 0, y = top; i < is->kernel[0]; i++, y++) {
                float *to = scratch + (plane * is->kernel[0] + i) * line + is->pad[1];
                if (y >= 0 && y < in->shape[ROWS])
                    widen_bytes(image + plane * in->strides[CHANNELS] + y * in->strides[ROWS], to, columns);
                else
                    memset(to, 0, (size_t)columns * sizeof *to);
            }

        const float *own = weights->data + panel * weights->strides[PANELS];
        product group = {.rows = scratch, .weights = own + (is_grey ? planes * taps * weights->strides[DEPTH] : 0),
                         .taps = step->taps, .row_stride = is->stride[1], .depth = used * taps,
                         .weights_stride = weights->strides[DEPTH], .fetch = scratch};
        for (int64_t x = 0; x < out[COLUMNS]; x += most) {
            pending part = {sums, width, panel * width, row * out[COLUMNS] + x, 1, edge_min(most, out[COLUMNS] - x)};
            prefetch_output(is, part.first_pixel + most, part.columns, part.first_channel, width);
            group.sums = sums;
            multiply(&group, group_rows(part.columns, width, OF_FLOATS));
            epilogue(is, &part);
        }
    }
}
