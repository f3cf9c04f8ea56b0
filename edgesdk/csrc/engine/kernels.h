/* The kernels, written once over a vector type. Each isa_*.c defines that type and then includes this file. */
#include <math.h>
#include <string.h>

#define UNROLL _Pragma("GCC unroll 32")
#define APART TARGET static __attribute__((noinline))
#define MOST_ROWS 8
#ifndef MULTIPLIES_HALVES
#define MULTIPLIES_HALVES 0
#endif
#ifndef HALVES_BY_DOT_PRODUCT
#define HALVES_BY_DOT_PRODUCT 0
#endif

/* `count` is how many floats are left, so that only the last vector of a row is cut short. */
INLINE vec load_up_to(const float *from, int64_t count) { return count >= LANES ? load(from) : load_few(from, count); }
INLINE void store_up_to(float *to, vec value, int64_t count) {
    if (count >= LANES)
        store(to, value);
    else
        store_few(to, value, count);
}

/* From channel `c` on, of the pixel that starts here. */
INLINE vec load_channels(const float *pixel, int64_t c, int64_t count, bool is_packed) {
    return is_packed ? load_quantised((const uint8_t *)pixel + c, count) : load_up_to(pixel + c, count);
}

/* An address to prefetch. It may lie outside every buffer: it is never read. */
INLINE const float *beyond(const float *from, int64_t floats) {
    return (const float *)((uintptr_t)from + (uintptr_t)floats * sizeof *from);
}

/* An activation is a long chain of dependent steps, so several go side by side. */
#define SIDE_BY_SIDE 4
/* Kernels gather this many groups of pixels for each call. */
#define GROUPS_PER_EPILOGUE 4

/* Sums for a rectangle of the output: `width` floats a pixel. Where there are several rows, it is a tile. */
typedef struct {
    const float *sums;
    int64_t width, first_channel, first_pixel, rows, columns;
} pending;

#include "activation.h"
#include "elementwise.h"
#include "picking.h"
#include "quantised_epilogue.h"
#include "epilogue.h"
#include "product.h"
/* These build on the above. */
#ifdef PAIRS_PRODUCTS
#include "pairs.h"
#endif
#if MULTIPLIES_HALVES
#include "whole_winograd.h"
#endif
#include "convolution.h"
#include "stem.h"
#include "depthwise.h"
#include "winograd.h"

#define DESCRIBE_ISA(name, has_dot_product, pairs_products, narrow) \
    {name, has_dot_product, pairs_products, MULTIPLIES_HALVES && has_dot_product == HALVES_BY_DOT_PRODUCT, narrow, \
     LANES, MOST_VECTORS, SIGN_OFFSET, ROWS_AT_ONCE, \
     {widen, map, reduce, softmax, top, gather, sample, depthwise, convolve, winograd, convolve_pixels}}
