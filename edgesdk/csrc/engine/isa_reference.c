/* Plain C, with one float for a vector. It defines what the other instruction sets' vectors do, and runs only in tests. */
#include <math.h>
#include <string.h>

#include "step.h"

#define TARGET
#define LANES 1
#define MOST_VECTORS 2
#define ROWS_AT_ONCE {0, 2, 2}
#define SIGN_OFFSET 0

typedef float vec;

INLINE vec splat(float value) { return value; }
INLINE vec load(const float *from) { return *from; }
INLINE void store(float *to, vec value) { *to = value; }
/* Fewer than a whole vector. The other lanes read as zero, and are not written. */
INLINE vec load_few(const float *from, int64_t count) { return count ? *from : 0; }
INLINE void store_few(float *to, vec value, int64_t count) {
    if (count) *to = value;
}
INLINE vec multiply_add(vec a, vec b, vec c) { return fmaf(a, b, c); }
/* Both give `b` if either is NaN. */
INLINE vec larger(vec a, vec b) { return a > b ? a : b; }
INLINE vec smaller(vec a, vec b) { return a < b ? a : b; }
INLINE vec square_root(vec value) { return sqrtf(value); }
INLINE vec nearest_whole(vec value) { return nearbyintf(value); }
INLINE vec times_two_to(vec value, vec power) { return value * exp2f(power); }
INLINE vec where_negative(vec test, vec yes, vec no) { return test < 0 ? yes : no; }
/* Bytes as floats, and back to the nearest byte. `count` is a multiple of four, unless it fills the vector. */
INLINE vec load_quantised(const uint8_t *from, int64_t count) { return *from; }
INLINE void store_quantised(uint8_t *to, vec value, int64_t count) {
    *to = (uint8_t)nearest_whole(smaller(larger(value, 0), 255));
}
/* The bits of each lane are a 32-bit integer, four unsigned bytes and four signed bytes from -64 to 64. */
INLINE vec add_byte_products(vec sum, vec inputs, vec weights, bool by_dot_product) {
    uint32_t total;
    uint8_t bytes[4];
    int8_t factors[4];
    memcpy(&total, &sum, 4), memcpy(bytes, &inputs, 4), memcpy(factors, &weights, 4);
    for (int i = 0; i < 4; i++) total += (uint32_t)(bytes[i] * factors[i]);
    memcpy(&sum, &total, 4);
    return sum;
}
/* Of each two stored bytes, the one that stands for more. */
INLINE vec larger_bytes(vec a, vec b) {
    uint8_t first[4], second[4];
    memcpy(first, &a, 4), memcpy(second, &b, 4);
    for (int i = 0; i < 4; i++) first[i] = first[i] > second[i] ? first[i] : second[i];
    memcpy(&a, first, 4);
    return a;
}
INLINE vec from_integers(vec bits) {
    int32_t whole;
    memcpy(&whole, &bits, 4);
    return (float)whole;
}

#include "kernels.h"

const edge_isa edge_isa_reference = DESCRIBE_ISA("reference", false, false, NULL);
