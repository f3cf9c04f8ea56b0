/* 3x3 convolutions by Winograd's minimal filtering. runtimes/native/weights.py transforms the weights to match.
 *
 * Along one axis, four outputs take a number of products that is called the side:
 *   6, for three weights at stride 1: at the points A, -A, B, -B, infinity and 0.
 *   5, for the two outer weights at stride 2, which meet the even inputs: the same points without 0.
 *   4, for the middle weight at stride 2, which meets the odd inputs: plain products, all with that one weight.
 * So stride 2 is the sum of four phases: 5x5, 5x4, 4x5 and 4x4. */

/* Near 1 and exact in binary. The textbook's 1 and 2 round worse. */
#define A 0.625f
#define B 1.5f
#define MOST_SIDE 6
#define PLAIN 4

INLINE vec at_edge(vec first, vec third, vec fifth) {
    return add_scaled(add_scaled(fifth, -(A * A + B * B), third), A * A * B * B, first);
}

INLINE void transform_inputs(const vec *inputs, vec *out, const int side, const bool is_whole) {
    if (side == PLAIN) {
        UNROLL for (int i = 0; i < side; i++) out[i] = inputs[i];
        return;
    }
#if MULTIPLIES_HALVES
    if (is_whole) {
        transform_whole_inputs(inputs, out, side);
        return;
    }
#endif
    const vec *d = inputs + side - 5;
    vec odd_a = add_scaled(d[3], -B * B, d[1]), even_a = add_scaled(d[2], -B * B, d[0]);
    vec odd_b = add_scaled(d[3], -A * A, d[1]), even_b = add_scaled(d[2], -A * A, d[0]);
    out[0] = add_scaled(odd_a, A, even_a), out[1] = add_scaled(odd_a, -A, even_a);
    out[2] = add_scaled(odd_b, B, even_b), out[3] = add_scaled(odd_b, -B, even_b);
    out[4] = at_edge(d[0], d[2], d[4]);
    if (side == 6) out[5] = at_edge(inputs[0], inputs[2], inputs[4]);
}

INLINE void transform_products(const vec *m, vec *out, const int side, const bool is_whole) {
#if MULTIPLIES_HALVES
    if (is_whole) {
        transform_whole_products(m, out, side);
        return;
    }
#endif
    if (side == PLAIN) {
        UNROLL for (int i = 0; i < side; i++) out[i] = m[i];
        return;
    }
    vec sum_a = m[0] + m[1], gap_a = m[0] - m[1], sum_b = m[2] + m[3], gap_b = m[2] - m[3];
    out[0] = side == 6 ? sum_a + sum_b + m[5] : sum_a + sum_b;
    out[1] = add_scaled(gap_a * A, B, gap_b);
    out[2] = add_scaled(sum_a * (A * A), B * B, sum_b);
    out[3] = add_scaled(add_scaled(m[4], A * A * A, gap_a), B * B * B, gap_b);
}

/* The sides of a phase. Each of its weights has a matrix, with a row for every product that it is part of. */
typedef struct {
    int down, across;
    bool is_whole; /* the input is packed */
} phase;

INLINE int weights_along(int side) { return side == PLAIN ? 1 : side; }
INLINE int matrices_of(phase of) { return weights_along(of.down) * weights_along(of.across); }
INLINE int rows_per_tile(phase of) { return of.down * of.across / matrices_of(of); }

typedef struct {
    float *data;
    int64_t row_stride, matrix_stride;
} matrices;

INLINE float *product_at(matrices all, phase of, int y, int x) {
    int down = weights_along(of.down), across = weights_along(of.across);
    return all.data + (y % down * across + x % across) * all.matrix_stride +
           (y / down * (of.across / across) + x / across) * all.row_stride;
}

typedef struct {
    int64_t image, top, left; /* of the output */
} tile;

INLINE tile tile_at(const edge_view *out, int64_t number) {
    int64_t across = edge_ceil_div(out->shape[COLUMNS], EDGE_TILE), down = edge_ceil_div(out->shape[ROWS], EDGE_TILE);
    return (tile){number / across / down, number / across % down * EDGE_TILE, number % across * EDGE_TILE};
}

INLINE void next_tile(const edge_view *out, tile *at) {
    if ((at->left += EDGE_TILE) < out->shape[COLUMNS]) return;
    at->left = 0;
    if ((at->top += EDGE_TILE) >= out->shape[ROWS]) at->top = 0, at->image++;
}

/* The floats, or the words of bytes, that become one vector. */
INLINE int inputs_per_vector(phase of) { return of.is_whole ? LANES / 2 : LANES; }

INLINE vec load_inputs(const float *from, int64_t lanes, uint16_t zero_point, const phase of) {
#if MULTIPLIES_HALVES
    if (of.is_whole) return centred_halves(from, lanes, zero_point);
#endif
    return load_up_to(from, lanes);
}

INLINE void spread_channels(const edge_record *is, const float *image, int64_t top, int64_t left, int64_t lanes,
                            matrices to, const phase of, const bool overhangs) {
    const edge_view *in = &is->in;
    const uint16_t zero_point = (uint16_t)is->zero_point;
    const int64_t row_stride = in->strides[ROWS], pixel_stride = in->strides[COLUMNS], step = of.down == 6 ? 1 : 2;
    const uint64_t rows = (uint64_t)in->shape[ROWS], columns = (uint64_t)in->shape[COLUMNS];
    vec across[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], result[MOST_SIDE];
    UNROLL for (int y = 0; y < of.down; y++) {
        UNROLL for (int x = 0; x < of.across; x++) {
            int64_t row = top + y * step, column = left + x * step;
            bool on_map = !overhangs || ((uint64_t)row < rows && (uint64_t)column < columns);
            line[x] = on_map ? load_inputs(image + row * row_stride + column * pixel_stride, lanes, zero_point, of)
                             : splat(0);
        }
        transform_inputs(line, result, of.across, of.is_whole);
        UNROLL for (int x = 0; x < of.across; x++) across[x][y] = result[x];
    }
    UNROLL for (int x = 0; x < of.across; x++) {
        transform_inputs(across[x], result, of.down, of.is_whole);
        UNROLL for (int y = 0; y < of.down; y++) store(product_at(to, of, y, x), result[y]);
    }
}

INLINE void spread_tile(const edge_record *is, tile at, matrices to, const phase of) {
    const edge_view *in = &is->in;
    const int64_t step = of.down == 6 ? 1 : 2, channels = in->shape[CHANNELS];
    const int64_t top = at.top * step - is->pad[0] + (of.down == PLAIN);
    const int64_t left = at.left * step - is->pad[1] + (of.across == PLAIN);
    const bool is_inside = top >= 0 && top + (of.down - 1) * step < in->shape[ROWS] && left >= 0 &&
                           left + (of.across - 1) * step < in->shape[COLUMNS];
    const float *image = in->data + at.image * in->strides[BATCH];
    int64_t c = 0;
    const int whole = inputs_per_vector(of);
    for (; is_inside && c + whole <= channels; c += whole, to.data += LANES)
        spread_channels(is, image + c, top, left, whole, to, of, false);
    if (of.is_whole && is_inside && c + whole / 2 == channels) { /* pruning leaves multiples of eight channels */
        spread_channels(is, image + c, top, left, whole / 2, to, of, false);
        return;
    }
    for (; c < channels; c += whole, to.data += LANES)
        spread_channels(is, image + c, top, left, channels - c, to, of, true);
}

INLINE vec next_sum(const float *before, vec part, const phase of, const bool adds, const bool is_last) {
#if MULTIPLIES_HALVES
    if (of.is_whole) {
        vec sum = adds ? add_wholes(load(before), part) : part;
        return is_last ? true_sum(sum) : sum;
    }
#endif
    return adds ? load(before) + part : part;
}

/* Writes a tile's sums, or adds them to those of the phases before. */
INLINE void collect_tile(matrices from, float *sums, const phase of, const bool adds, const bool is_last) {
    const int64_t width = from.row_stride;
    for (int64_t c = 0; c < width; c += LANES, from.data += LANES) {
        vec across[EDGE_TILE][MOST_SIDE], line[MOST_SIDE], result[EDGE_TILE];
        UNROLL for (int y = 0; y < of.down; y++) {
            UNROLL for (int x = 0; x < of.across; x++) line[x] = load(product_at(from, of, y, x));
            transform_products(line, result, of.across, of.is_whole);
            UNROLL for (int x = 0; x < EDGE_TILE; x++) across[x][y] = result[x];
        }
        UNROLL for (int x = 0; x < EDGE_TILE; x++) {
            transform_products(across[x], result, of.down, of.is_whole);
            UNROLL for (int y = 0; y < EDGE_TILE; y++) {
                float *sum = sums + (y * EDGE_TILE + x) * width + c;
                store(sum, next_sum(sum, result[y], of, adds, is_last));
            }
        }
    }
}

INLINE void tile_epilogue(const edge_record *is, tile at, const float *sums, int64_t panel) {
    const int64_t width = is->operand.shape[PANEL], rows = is->out.shape[ROWS], columns = is->out.shape[COLUMNS];
    const int64_t corner = (at.image * rows + at.top) * columns + at.left;
    for (int y = 0; y < EDGE_TILE; y++) /* for the next tile */
        prefetch_output(is, corner + y * columns + EDGE_TILE, EDGE_TILE, panel * width, width);
    epilogue(is, &(pending){sums, width, panel * width, corner, edge_min(EDGE_TILE, rows - at.top),
                            edge_min(EDGE_TILE, columns - at.left)});
}

/* The weights of a phase are the matrices from `first_matrix` on. */
INLINE void run_phase(const edge_step *step, int64_t block, int64_t span, float *scratch, const phase of,
                      const int first_matrix) {
    const edge_record *is = &step->is;
    const edge_view *weights = &is->operand;
    const int64_t width = weights->shape[PANEL], depth = edge_tile_row(is, LANES);
    const int64_t count = edge_min(step->block, edge_tiles(&is->out) - block * step->block);
    const int64_t rows = count * rows_per_tile(of), tile_floats = EDGE_TILE * EDGE_TILE * width;
    const bool is_first = first_matrix == 0, is_last = first_matrix + matrices_of(of) == EDGE_MATRICES;
    const tile first = tile_at(&is->out, block * step->block);
    const matrices inputs = {scratch + edge_kept_sums(step), depth, edge_spaced(rows, depth)};
    const matrices products = {inputs.data + matrices_of(of) * inputs.matrix_stride, width, edge_spaced(rows, width)};

    matrices own = inputs;
    tile at = first;
    for (int64_t t = 0; t < count; t++, next_tile(&is->out, &at), own.data += rows_per_tile(of) * depth)
        spread_tile(is, at, own, of);

    grouping groups = group_rows(rows, width, of.is_whole ? OF_HALVES : OF_FLOATS);
#ifdef PAIRS_PRODUCTS
    if (is->in_pairs) {
        groups = group_paired_rows(rows);
        for (int matrix = 0; matrix < matrices_of(of); matrix++)
            for (int64_t i = 0; i < rows; i++) {
                float *row = inputs.data + matrix * inputs.matrix_stride + i * depth;
                scale_row(row, row, edge_depth(is));
            }
    }
#endif
    product group = {.row_stride = depth, .depth = edge_depth(is), .weights_stride = weights->strides[DEPTH],
                     .fetch_step = edge_ceil_div(width, groups.groups)};
    for (int64_t i = 0, panel = span * step->span; i < step->span && panel < weights->shape[PANELS]; i++, panel++) {
        for (int matrix = 0; matrix < matrices_of(of); matrix++) {
            group.weights = weights->data + panel * weights->strides[PANELS] +
                            (first_matrix + matrix) * weights->strides[POSITIONS];
            group.rows = inputs.data + matrix * inputs.matrix_stride;
            group.sums = products.data + matrix * products.matrix_stride;
            group.fetch = beyond(group.weights, weights->strides[POSITIONS]);
            multiply(&group, groups);
        }
        own = products, at = first;
        for (int64_t t = 0; t < count; t++, next_tile(&is->out, &at), own.data += rows_per_tile(of) * width) {
            float *sums = scratch + (is_first && is_last ? 0 : (i * count + t) * tile_floats);
            collect_tile(own, sums, of, !is_first, is_last);
            if (is_last) tile_epilogue(is, at, sums, panel);
        }
    }
}

INLINE void run_phases(const edge_step *step, int64_t block, int64_t span, float *scratch, const bool is_whole) {
    if (step->is.stride[0] == 1) {
        run_phase(step, block, span, scratch, (phase){6, 6, is_whole}, 0);
        return;
    }
    run_phase(step, block, span, scratch, (phase){5, 5, is_whole}, 0);
    run_phase(step, block, span, scratch, (phase){5, PLAIN, is_whole}, 25);
    run_phase(step, block, span, scratch, (phase){PLAIN, 5, is_whole}, 30);
    run_phase(step, block, span, scratch, (phase){PLAIN, PLAIN, is_whole}, 35);
}

APART void whole_winograd(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    run_phases(step, block, span, scratch, true);
}

TARGET static void winograd(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    if (MULTIPLIES_HALVES && step->is.in.is_packed)
        whole_winograd(step, block, span, scratch);
    else
        run_phases(step, block, span, scratch, false);
}

#undef A
#undef B
