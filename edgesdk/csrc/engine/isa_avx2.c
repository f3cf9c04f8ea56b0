#include "step.h"

#ifdef EDGE_X86
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define MOST_VECTORS 2
/* The sums, a row of weights and one input must fit 16 registers. */
#define ROWS_AT_ONCE {0, 8, 6}
#define SIGN_OFFSET 0
#define MULTIPLIES_HALVES 1

typedef float vec __attribute__((vector_size(32)));
typedef int32_t word __attribute__((may_alias));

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
INLINE vec load_quantised(const uint8_t *from, int64_t count) {
    __m128i bytes = count >= LANES ? _mm_loadl_epi64((const __m128i *)from) : _mm_cvtsi32_si128(*(const word *)from);
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
}
INLINE void store_quantised(uint8_t *to, vec value, int64_t count) {
    __m256i whole = _mm256_cvtps_epi32(smaller(splat(255), value));
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    __m128i bytes = _mm_packus_epi16(halves, halves);
    if (count >= LANES)
        _mm_storel_epi64((__m128i *)to, bytes);
    else
        *(word *)to = _mm_cvtsi128_si32(bytes);
}
/* In assembly, VNNI needs no second copy of every kernel under another target. */
INLINE vec add_byte_products(vec sum, vec inputs, vec weights, bool by_dot_product) {
#if EDGE_BUILDS_AVX_VNNI
    if (by_dot_product) {
        __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(inputs), "x"(weights));
        return sum;
    }
#endif
    __m256i pairs = _mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights);
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
INLINE vec larger_bytes(vec a, vec b) { return (vec)_mm256_max_epu8((__m256i)a, (__m256i)b); }
/* The bytes of up to half a vector of words, as 16-bit integers. */
INLINE vec load_as_halves(const float *from, int64_t count) {
    if (count == 2) return (vec)_mm256_cvtepu8_epi16(_mm_loadl_epi64((const __m128i *)from));
    __m128 words = count >= LANES / 2 ? _mm_loadu_ps(from) : _mm256_castps256_ps128(load_few(from, count));
    return (vec)_mm256_cvtepu8_epi16((__m128i)words);
}
/* Each lane of the inputs and of the weights is two signed 16-bit integers. */
INLINE vec add_half_products(vec sum, vec inputs, vec weights) {
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)inputs, (__m256i)weights));
}
INLINE vec from_integers(vec bits) { return _mm256_cvtepi32_ps((__m256i)bits); }

#include "kernels.h"

const edge_isa edge_isa_avx2 = DESCRIBE_ISA("avx2", false, false, NULL);
const edge_isa edge_isa_avx2_vnni = DESCRIBE_ISA("avx2-vnni", true, false, NULL);
#endif
