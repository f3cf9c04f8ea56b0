/* The steps in which the data say where to read. Indices are floats, and any float is safe, NaN too. */

/* An integer that sorts as the float does. NaN comes first, so that a fault is picked and reaches the outputs. */
INLINE int32_t rank_of(float value) {
    if (value != value) return INT32_MAX;
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

/* The places of each row's largest values, from the largest down. Of equal values, the earlier comes first. */
TARGET static void top(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_view *in = &step->is.in, *out = &step->is.out;
    const int64_t count = in->shape[4], stride = in->strides[4], wanted = out->shape[4];
    const int64_t end_row = edge_min((block + 1) * step->block, edge_rows(out));
    for (int64_t row = block * step->block; row < end_row; row++) {
        const float *values = row_of(in, row);
        float *places = row_of(out, row), *kept = scratch;
        for (int64_t i = 0; i < count; i++) {
            const float value = values[i * stride];
            const int32_t rank = rank_of(value);
            if (i >= wanted && rank <= rank_of(kept[wanted - 1])) continue;
            int64_t at = edge_min(i, wanted - 1);
            for (; at && rank_of(kept[at - 1]) < rank; at--) kept[at] = kept[at - 1], places[at] = places[at - 1];
            kept[at] = value, places[at] = (float)i;
        }
    }
}

/* Each index in the operand picks along the input's first axis, from its end if negative. One outside it gives NaN. */
TARGET static void gather(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_view *in = &step->is.in, *indices = &step->is.operand, *out = &step->is.out;
    const int64_t size = in->shape[0], end_row = edge_min((block + 1) * step->block, edge_rows(out));
    for (int64_t row = block * step->block; row < end_row; row++) {
        const float *values = row_of(in, row), *places = row_of(indices, row);
        float *results = row_of(out, row);
        for (int64_t i = 0; i < out->shape[4]; i++) {
            const float place = places[i * indices->strides[4]];
            if (place >= (float)-size && place < (float)size) {
                const int64_t whole = (int64_t)place;
                results[i] = values[(whole < 0 ? whole + size : whole) * in->strides[0] + i * in->strides[4]];
            } else {
                results[i] = NAN;
            }
        }
    }
}

/* The two pixels around a coordinate, along one axis. */
typedef struct {
    int64_t first;
    float shares[2];
} neighbours;

/* From -1 to 1 is from one edge of the map to the other. */
INLINE neighbours neighbours_of(float coordinate, int64_t size) {
    const float at = ((coordinate + 1) * (float)size - 1) / 2;
    if (!(at > -1 && at < (float)size)) return (neighbours){size, {0, 0}};
    const int64_t first = at < 0 ? -1 : (int64_t)at;
    const float share = at - (float)first;
    return (neighbours){first, {1 - share, share}};
}

/* Bilinear samples of a map that has zeros around it. The operand has an x and a y for each pixel of the output. */
TARGET static void sample(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_view *in = &step->is.in, *grid = &step->is.operand, *out = &step->is.out;
    const int64_t rows = in->shape[ROWS], columns = in->shape[COLUMNS], channels = in->shape[CHANNELS];
    const int64_t end_row = edge_min((block + 1) * step->block, out->shape[BATCH] * out->shape[ROWS]);
    for (int64_t row = block * step->block; row < end_row; row++) {
        const int64_t batch = row / out->shape[ROWS], within = row % out->shape[ROWS];
        const float *image = in->data + batch * in->strides[BATCH];
        const float *points = grid->data + batch * grid->strides[BATCH] + within * grid->strides[ROWS];
        float *results = out->data + batch * out->strides[BATCH] + within * out->strides[ROWS];
        for (int64_t i = 0; i < out->shape[COLUMNS]; i++) {
            const float *point = points + i * grid->strides[COLUMNS], x = point[0], y = point[grid->strides[CHANNELS]];
            const neighbours across = neighbours_of(x, columns), down = neighbours_of(y, rows);
            for (int64_t c = 0; c < channels; c += LANES) {
                vec sum = splat(x != x || y != y ? NAN : 0);
                UNROLL for (int corner = 0; corner < 4; corner++) {
                    const int64_t own_y = down.first + corner / 2, own_x = across.first + corner % 2;
                    if ((uint64_t)own_y >= (uint64_t)rows || (uint64_t)own_x >= (uint64_t)columns) continue;
                    const float *pixel = image + own_y * in->strides[ROWS] + own_x * in->strides[COLUMNS];
                    sum = add_scaled(sum, down.shares[corner / 2] * across.shares[corner % 2],
                                     load_up_to(pixel + c, channels - c));
                }
                store_up_to(results + i * out->strides[COLUMNS] + c, sum, channels - c);
            }
        }
    }
}
