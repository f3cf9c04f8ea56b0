/* Plain C, with one float for a vector. It defines what the other instruction sets' vectors do, and runs only in tests. */
#include <math.h>

#include "step.h"

#define ISA reference
#define TARGET
#define LANES 1
#define MOST_VECTORS 2
#define ROWS_AT_ONCE {0, 2, 2}
#define INLINE static inline __attribute__((always_inline))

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

#include "kernels.h"
