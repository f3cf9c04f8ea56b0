/* FP32 products with a third fewer multiplications, for processors whose adders work beside their multipliers.
 *
 * Of each three inputs, two go by Winograd's inner product:  a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1.
 * The last two terms are summed once for a row of inputs, and once for a channel of weights. The sum of an input and a
 * weight is accurate only if the two are of a size, so both are scaled to a root mean square of 1.
 *
 * A row of inputs ends in its scale and its own term. A panel ends in a row of its own terms, and one of scales. */

#define PAIRED_VECTORS 2

static const float every_third[LANES + 2] = {1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0};

/* `to` may be `from`. */
INLINE void scale_row(const float *from, float *to, int64_t depth) {
    const int64_t paired = depth - depth % 3;
    vec squares = splat(0), products = splat(0);
    for (int64_t k = 0, phase = 0; k < depth; k += LANES, phase = phase == 2 ? 0 : phase + 1) {
        vec inputs = load_up_to(from + k, depth - k), next = load_up_to(from + k + 1, edge_max(paired - k - 1, 0));
        squares = multiply_add(inputs, inputs, squares);
        products = multiply_add(inputs * load(every_third + phase), next, products);
    }
    const float scale = square_root_of_one(sum_of_lanes(squares) * (1 / (float)depth) + 1e-30f), inverse = 1 / scale;
    for (int64_t k = 0; k < depth; k += LANES) store_up_to(to + k, load_up_to(from + k, depth - k) * inverse, depth - k);
    to[depth] = scale, to[depth + 1] = -sum_of_lanes(products) * inverse;
}

INLINE vec input_at(const float *const starts[], int64_t stride_bytes, int row, int k) {
    return splat(((const float *)((const char *)starts[row / 3] + row % 3 * stride_bytes))[k]);
}

INLINE void multiply_pairs_as(product *given, int64_t times, const int count) {
    const int64_t depth = given->depth, row_stride = given->row_stride, width = PAIRED_VECTORS * LANES;
    const int64_t fetch_step = 3 * given->fetch_step;
    const float *rows = given->rows, *fetch = given->fetch, *ends = given->weights + depth * width;
    const float *last_triple = ends - 2 * width;
    float *out = given->sums;
    for (; times; times--, rows += count * row_stride, out += count * width) {
        vec sums[MOST_ROWS][PAIRED_VECTORS];
        UNROLL for (int row = 0; row < count; row++)
            UNROLL for (int v = 0; v < PAIRED_VECTORS; v++) sums[row][v] = load(ends + v * LANES);
        const float *weights = given->weights, *inputs = rows, *fourth = beyond(rows, 3 * row_stride);
        const float *seventh = beyond(rows, 6 * row_stride);
        for (; weights < last_triple; weights += 3 * width, inputs += 3, fourth += 3, seventh += 3) {
            /* Three pointers and a stride reach eight rows. Left to itself, GCC runs out of registers. */
            int64_t stride = row_stride * (int64_t)sizeof *rows;
            __asm__("" : "+r"(inputs), "+r"(fourth), "+r"(seventh), "+r"(stride));
            const float *starts[] = {inputs, fourth, seventh};
            __builtin_prefetch(fetch, 0, 2), fetch = beyond(fetch, fetch_step);
            UNROLL for (int row = 0; row < count; row++)
                UNROLL for (int v = 0; v < PAIRED_VECTORS; v++)
                    sums[row][v] = multiply_add(input_at(starts, stride, row, 0) + load(weights + width + v * LANES),
                                                input_at(starts, stride, row, 1) + load(weights + v * LANES), sums[row][v]);
            UNROLL for (int row = 0; row < count; row++)
                UNROLL for (int v = 0; v < PAIRED_VECTORS; v++)
                    sums[row][v] = multiply_add(input_at(starts, stride, row, 2), load(weights + 2 * width + v * LANES),
                                                sums[row][v]);
        }
        for (; weights < ends; weights += width, inputs++)
            UNROLL for (int row = 0; row < count; row++)
                UNROLL for (int v = 0; v < PAIRED_VECTORS; v++)
                    sums[row][v] = multiply_add(splat(inputs[row * row_stride]), load(weights + v * LANES), sums[row][v]);
        UNROLL for (int row = 0; row < count; row++) {
            vec scale = splat(inputs[row * row_stride]), own_term = splat(inputs[row * row_stride + 1]);
            UNROLL for (int v = 0; v < PAIRED_VECTORS; v++)
                store(out + row * width + v * LANES,
                      multiply_add(sums[row][v], scale, own_term) * load(ends + width + v * LANES));
        }
    }
    given->rows = rows, given->sums = out, given->fetch = fetch;
}

#define DEFINE_MULTIPLY_PAIRS(KIND, V, COUNT) \
    TARGET static void multiply_pairs_##COUNT(product *given, int64_t times) { multiply_pairs_as(given, times, COUNT); }
#define NAME_MULTIPLY_PAIRS(KIND, V, COUNT) multiply_pairs_##COUNT,
EACH_COUNT(DEFINE_MULTIPLY_PAIRS, , )
static void (*const pair_multipliers[])(product *, int64_t) = {EACH_COUNT(NAME_MULTIPLY_PAIRS, , )};

INLINE grouping group_paired_rows(int64_t count) {
    grouping groups = group_rows(count, PAIRED_VECTORS * LANES, OF_FLOATS);
    groups.by_rows = pair_multipliers;
    return groups;
}

/* A 1x1 convolution. A block of pixels is scaled once, for all the panels of a span. */
TARGET static void convolve_in_pairs(const edge_step *step, int64_t block, int64_t span, float *scratch) {
    const edge_record *is = &step->is;
    const edge_view *weights = &is->operand;
    const int64_t width = PAIRED_VECTORS * LANES, depth = edge_depth(is), row_stride = edge_spaced(1, depth + 2);
    const int64_t first = block * step->block, count = edge_min(step->block, edge_pixels(&is->out) - first);
    const int64_t pixel_stride = is->in.strides[COLUMNS];
    for (int64_t i = 0; i < count; i++) scale_row(is->in.data + (first + i) * pixel_stride, scratch + i * row_stride, depth);

    const grouping groups = group_paired_rows(count);
    float *sums = scratch + count * row_stride;
    for (int64_t panel = span * step->span; panel < edge_min((span + 1) * step->span, weights->shape[PANELS]); panel++) {
        const float *own = weights->data + panel * weights->strides[PANELS];
        product group = {.rows = scratch, .weights = own, .row_stride = row_stride, .depth = depth, .sums = sums,
                         .fetch = beyond(own, weights->strides[PANELS]), .fetch_step = width / groups.groups};
        prefetch_output(is, first, count, panel * width, width);
        multiply(&group, groups);
        epilogue(is, &(pending){sums, width, panel * width, first, 1, count});
    }
}
