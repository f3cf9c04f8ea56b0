/* The matrix product under every convolution: a few rows of inputs by one panel of weights, all sums in registers. */

static const int rows_at_once[] = ROWS_AT_ONCE;

/* With bytes, each input and each weight is a word of four. The sums are integers, and leave as floats.
 * With halves, each is a word of two 16-bit integers, and the sums stay integers. */
enum { OF_FLOATS, OF_BYTES, OF_BYTES_BY_DOT_PRODUCT, OF_HALVES };

INLINE vec add_product(vec sum, vec input, vec weights, const int kind) {
#if MULTIPLIES_HALVES
    if (kind == OF_HALVES) return add_half_products(sum, input, weights);
#endif
    return kind == OF_FLOATS ? multiply_add(input, weights, sum)
                             : add_byte_products(sum, input, weights, kind == OF_BYTES_BY_DOT_PRODUCT);
}

typedef struct {
    const float *rows, *weights;
    const int32_t *taps; /* where in a row each input lies; NULL if they follow one another */
    int64_t row_stride, depth, weights_stride;
    const float *fetch; /* what is needed next: it is prefetched meanwhile, `fetch_step` floats for each input */
    int64_t fetch_step;
    float *sums;
} product;

/* Takes `count` rows, `times` over, and moves `rows` and `sums` past them. */
INLINE void multiply_as(product *given, int64_t times, const int count, const int vectors, const int kind,
                        const bool has_taps) {
    const int32_t *taps = given->taps;
    const int64_t depth = given->depth, weights_stride = given->weights_stride, row_stride = given->row_stride;
    const int64_t fetch_step = given->fetch_step;
    const float *rows = given->rows, *fetch = given->fetch;
    const bool of_bytes = kind == OF_BYTES || kind == OF_BYTES_BY_DOT_PRODUCT;
    float *out = given->sums;
    for (; times; times--, rows += count * row_stride, out += count * vectors * LANES) {
        vec sums[MOST_ROWS][MOST_VECTORS];
        const float *weights = given->weights;
        UNROLL for (int row = 0; row < count; row++)
            UNROLL for (int v = 0; v < vectors; v++)
                sums[row][v] = of_bytes ? load(weights + depth * weights_stride + v * LANES) : splat(0);
        for (int64_t k = 0; k < depth; k++, weights += weights_stride) {
            const float *inputs = rows + (has_taps ? taps[k] : k);
            vec panel[MOST_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) panel[v] = load(weights + v * LANES);
            if (vectors > 1 && !of_bytes) { /* otherwise the load units are busy enough */
                __builtin_prefetch(fetch, 0, 2);
                if (vectors > 2) __builtin_prefetch(beyond(fetch, 16), 0, 2);
                fetch = beyond(fetch, fetch_step);
            }
            UNROLL for (int row = 0; row < count; row++) {
                vec input = splat(inputs[row * row_stride]);
                UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = add_product(sums[row][v], input, panel[v], kind);
            }
        }
        UNROLL for (int row = 0; row < count; row++)
            UNROLL for (int v = 0; v < vectors; v++)
                store(out + (row * vectors + v) * LANES, of_bytes ? from_integers(sums[row][v]) : sums[row][v]);
    }
    given->rows = rows, given->sums = out, given->fetch = fetch;
}

/* One function for each size, since sums stay in registers only if the compiler knows how many there are. */
#define EACH_COUNT(DO, KIND, V) \
    DO(KIND, V, 1) DO(KIND, V, 2) DO(KIND, V, 3) DO(KIND, V, 4) DO(KIND, V, 5) DO(KIND, V, 6) DO(KIND, V, 7) DO(KIND, V, 8)
#define EACH_SIZE(DO, KIND) \
    EACH_COUNT(DO, KIND, 1) EACH_COUNT(DO, KIND, 2) EACH_COUNT(DO, KIND, 3) EACH_COUNT(DO, KIND, 4) EACH_COUNT(DO, KIND, 5)
#define DEFINE_MULTIPLY(KIND, V, COUNT) \
    TARGET static void multiply_##KIND##_##V##_##COUNT(product *given, int64_t times) { \
        if (V > MOST_VECTORS || COUNT > rows_at_once[V <= MOST_VECTORS ? V : 0]) return; \
        if (KIND == OF_HALVES && !MULTIPLIES_HALVES) return; \
        if (KIND != OF_HALVES && given->taps) \
            multiply_as(given, times, COUNT, V, KIND, true); \
        else \
            multiply_as(given, times, COUNT, V, KIND, false); \
    }
#define NAME_MULTIPLY(KIND, V, COUNT) multiply_##KIND##_##V##_##COUNT,
EACH_SIZE(DEFINE_MULTIPLY, OF_FLOATS)
EACH_SIZE(DEFINE_MULTIPLY, OF_BYTES)
EACH_SIZE(DEFINE_MULTIPLY, OF_BYTES_BY_DOT_PRODUCT)
EACH_SIZE(DEFINE_MULTIPLY, OF_HALVES)
static void (*const multipliers[][5 * MOST_ROWS])(product *, int64_t) = {
    {EACH_SIZE(NAME_MULTIPLY, OF_FLOATS)},
    {EACH_SIZE(NAME_MULTIPLY, OF_BYTES)},
    {EACH_SIZE(NAME_MULTIPLY, OF_BYTES_BY_DOT_PRODUCT)},
    {EACH_SIZE(NAME_MULTIPLY, OF_HALVES)},
};

/* Rows go in groups as large and as even as can be: a last group of one or two would leave the multipliers idle. */
typedef struct {
    void (*const *by_rows)(product *, int64_t);
    int rows, larger_groups, groups;
} grouping;

INLINE grouping group_rows(int64_t count, int64_t width, int kind) {
    int most = rows_at_once[width / LANES], groups = ((int)count + most - 1) / most;
    return (grouping){multipliers[kind] + (width / LANES - 1) * MOST_ROWS, (int)count / groups,
                      (int)count % groups, groups};
}

INLINE void multiply(product *given, grouping in) {
    if (in.larger_groups) in.by_rows[in.rows](given, in.larger_groups);
    in.by_rows[in.rows - 1](given, in.groups - in.larger_groups);
}
