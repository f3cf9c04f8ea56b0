#include <immintrin.h>

#include "step.h"

#define ISA avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define MOST_VECTORS 2
/* The sums, a row of weights and one input must fit 16 registers. */
#define ROWS_AT_ONCE {0, 8, 6}
#define INLINE TARGET static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(32)));

INLINE vec splat(float value) { return _mm256_set1_ps(value); }
INLINE vec load(const float *from) { return _mm256_loadu_ps(from); }
INLINE void store(float *to, vec value) { _mm256_storeu_ps(to, value); }
INLINE vec load_few(const float *from, int64_t count) {
    __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), lanes));
}
/* A masked store takes dozens of cycles on Zen 2 and 3. */
INLINE void store_few(float *to, vec value, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(value);
    if (count & 4) _mm_storeu_ps(to, rest), to += 4, rest = _mm256_extractf128_ps(value, 1);
    if (count & 2) to[0] = rest[0], to[1] = rest[1], to += 2, rest = _mm_movehl_ps(rest, rest);
    if (count & 1) to[0] = rest[0];
}
INLINE vec multiply_add(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec smaller(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec square_root(vec value) { return _mm256_sqrt_ps(value); }
INLINE vec nearest_whole(vec value) { return _mm256_round_ps(value, _MM_FROUND_NO_EXC); }
INLINE vec times_two_to(vec value, vec power) {
    power = smaller(splat(128), larger(splat(-127), power)); /* which become infinity and zero */
    __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(power), _mm256_set1_epi32(127));
    return value * _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}
INLINE vec where_negative(vec test, vec yes, vec no) {
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(test, splat(0), _CMP_LT_OQ));
}

#include "kernels.h"
