/* Winograd's transforms for a packed input, in integers. They give the very sums of the plain convolution.
 *
 * The points are 1, -1, 2, -2, infinity and 0. Transformed bytes are within 100 x 255, so they fit 16 bits, and so do
 * the weights, which are 24 times too large along each axis (6 times at infinity and for plain products).
 * Products and sums wrap around at 32 bits. That loses nothing while the true sum is under 2^25, as weights.py checks. */

typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
typedef uint32_t wholes __attribute__((vector_size(sizeof(vec))));
typedef int32_t signed_wholes __attribute__((vector_size(sizeof(vec))));

INLINE void transform_whole_inputs(const vec *inputs, vec *out, const int side) {
    const vec *d = inputs + side - 5;
    const halves d0 = (halves)d[0], d1 = (halves)d[1], d2 = (halves)d[2], d3 = (halves)d[3], d4 = (halves)d[4];
    const halves odd_a = d3 - (d1 << 2), even_a = d2 - (d0 << 2), odd_b = d3 - d1, even_b = d2 - d0;
    out[0] = (vec)(odd_a + even_a), out[1] = (vec)(odd_a - even_a);
    out[2] = (vec)(odd_b + (even_b + even_b)), out[3] = (vec)(odd_b - (even_b + even_b));
    out[4] = (vec)(d4 - d2 - (even_b << 2));
    if (side == 6) out[5] = (vec)(odd_b - ((d1 - (halves)inputs[0]) << 2));
}

INLINE void transform_whole_products(const vec *m, vec *out, const int side) {
    if (side == EDGE_TILE) { /* plain products */
        UNROLL for (int i = 0; i < side; i++) out[i] = (vec)((wholes)m[i] << 2);
        return;
    }
    const wholes sum_a = (wholes)m[0] + (wholes)m[1], gap_a = (wholes)m[0] - (wholes)m[1];
    const wholes sum_b = (wholes)m[2] + (wholes)m[3], gap_b = (wholes)m[2] - (wholes)m[3], twice_gap_b = gap_b + gap_b;
    out[0] = (vec)(side == 6 ? sum_a + sum_b + (wholes)m[5] : sum_a + sum_b);
    out[1] = (vec)(gap_a + twice_gap_b);
    out[2] = (vec)(sum_a + (sum_b << 2));
    out[3] = (vec)(gap_a + (((wholes)m[4] + twice_gap_b) << 2));
}

INLINE vec add_wholes(vec a, vec b) { return (vec)((wholes)a + (wholes)b); }

#define INVERSE_OF_NINE 0x38E38E39u /* modulo 2^32 */

/* As a float, from the integer that is 24 x 24 = 9 x 64 times too large. */
INLINE vec true_sum(vec whole) { return from_integers((vec)((signed_wholes)((wholes)whole * INVERSE_OF_NINE) >> 6)); }

INLINE vec centred_halves(const float *words, int64_t count, uint16_t zero_point) {
    return (vec)((halves)load_as_halves(words, count) - zero_point);
}
