/* The kernels, written once over a vector type. Each isa_*.c defines that type and then includes this file. */
#include <math.h>
#include <string.h>

#define UNROLL _Pragma("GCC unroll 32")
#define APART TARGET static __attribute__((noinline))
#define MOST_ROWS 8

/* `count` is how many floats are left, so that only the last vector of a row is cut short. */
INLINE vec load_up_to(const float *from, int64_t count) { return count >= LANES ? load(from) : load_few(from, count); }
INLINE void store_up_to(float *to, vec value, int64_t count) {
    if (count >= LANES)
        store(to, value);
    else
        store_few(to, value, count);
}

/* An address to prefetch. It may lie outside every buffer: it is never read. */
INLINE const float *beyond(const float *from, int64_t floats) {
    return (const float *)((uintptr_t)from + (uintptr_t)floats * sizeof *from);
}

#include "activation.h"
#include "elementwise.h"
#include "finish.h"
#include "product.h"
/* These build on the above. */
#include "convolution.h"
#include "stem.h"
#include "window.h"
#include "winograd.h"

#define DEFINE_ISA(name) \
    const edge_isa edge_isa_##name = { \
        #name, LANES, MOST_VECTORS, ROWS_AT_ONCE, \
        {widen, map, reduce, softmax, slide_window, convolve, winograd, convolve_pixels}}
#define EXPANDED(macro, argument) macro(argument)
EXPANDED(DEFINE_ISA, ISA);
