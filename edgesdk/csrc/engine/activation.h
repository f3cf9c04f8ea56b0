/* Activations. NaN stays NaN in each, so that a fault reaches the check of the outputs. */

INLINE vec add_scaled(vec sum, float factor, vec value) { return multiply_add(splat(factor), value, sum); }

/* 2^x, for a finite x, to within 2 units in the last place, by a polynomial fitted on -0.5..0.5. */
INLINE vec two_to(vec x) {
    vec whole = nearest_whole(x), rest = x - whole;
    vec sum = multiply_add(rest, splat(0.00132647272f), splat(0.00967151281f));
    sum = multiply_add(sum, rest, splat(0.0555073374f));
    sum = multiply_add(sum, rest, splat(0.240222421f));
    sum = multiply_add(sum, rest, splat(0.693146978f));
    return times_two_to(multiply_add(sum, rest, splat(1)), whole);
}

#define LOG2_E 1.44269504f

/* Off by less than 2e-5, which is enough ahead of quantisation to 8 bits. e^-x is the 32nd power of a fitted cubic. */
INLINE void rough_silu(vec *values, const int count) {
    vec roots[8];
    UNROLL for (int i = 0; i < count; i++) {
        vec x = values[i], sum = multiply_add(x, splat(-5.0614845e-6f), splat(0.00048916753f));
        roots[i] = larger(splat(0), multiply_add(multiply_add(sum, x, splat(-0.031250299f)), x, splat(0.99999773f)));
    }
    UNROLL for (int squarings = 0; squarings < 4; squarings++)
        UNROLL for (int i = 0; i < count; i++) roots[i] *= roots[i];
    UNROLL for (int i = 0; i < count; i++) values[i] /= multiply_add(roots[i], roots[i], splat(1));
}

/* Abramowitz and Stegun 7.1.26, good to 1.5e-7. */
INLINE vec error_function(vec x) {
    vec t = 1.0f / add_scaled(splat(1), 0.3275911f, larger(-x, x));
    vec sum = multiply_add(t, splat(1.061405429f), splat(-1.453152027f));
    sum = multiply_add(sum, t, splat(1.421413741f));
    sum = multiply_add(sum, t, splat(-0.284496736f));
    sum = multiply_add(sum, t, splat(0.254829592f));
    vec magnitude = 1.0f - sum * t * two_to(x * x * -LOG2_E);
    return where_negative(x, -magnitude, magnitude);
}

INLINE vec clipped(vec x, float top) { return smaller(splat(top), larger(splat(0), x)); }
INLINE vec hard_sigmoid(vec x, float slope) { return clipped(add_scaled(splat(0.5f), slope, x), 1); }
INLINE vec nearest_byte(vec x) { return nearest_whole(clipped(x, 255)); }

/* x tanh(log(1 + e^x)), as one fraction. Past 20 that is 1. */
INLINE vec mish(vec x) {
    vec power = two_to(smaller(splat(20), x) * LOG2_E), part = power * (power + 2.0f);
    return x * (part / (part + 2.0f));
}

#define TO_EACH(expression) \
    UNROLL for (int i = 0; i < count; i++) { \
        vec x = values[i]; \
        values[i] = expression; \
    } \
    break

INLINE void activate_all(vec *values, const int count, int64_t activation, float parameter) {
    switch (activation) {
    case EDGE_SILU: TO_EACH(x / (1.0f + two_to(x * -LOG2_E)));
    case EDGE_LEAKY_RELU: TO_EACH(where_negative(x, x * parameter, x));
    case EDGE_RELU: TO_EACH(larger(splat(parameter), x));
    case EDGE_SIGMOID: TO_EACH(1.0f / (1.0f + two_to(x * -LOG2_E)));
    case EDGE_HARD_SWISH: TO_EACH(x * hard_sigmoid(x, 1.0f / 6));
    case EDGE_SQRT: TO_EACH(square_root(x));
    case EDGE_ERF: TO_EACH(error_function(x));
    case EDGE_MISH: TO_EACH(mish(x));
    case EDGE_TANH: TO_EACH(1.0f - 2.0f / (1.0f + two_to(x * (2 * LOG2_E))));
    case EDGE_HARD_SIGMOID: TO_EACH(hard_sigmoid(x, parameter));
    case EDGE_CLIPPED_RELU: TO_EACH(clipped(x, parameter));
    case EDGE_NEAREST_BYTE: TO_EACH(nearest_byte(x));
    case EDGE_IS_NAN: TO_EACH(where_negative(x, splat(0), where_negative(-1.0f - x, splat(0), splat(1))));
    }
}
