#include "step.h"

#ifdef EDGE_X86
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vl,fma,prfchw")))
#define LANES 16
#define MOST_VECTORS 5
/* The sums, a row of weights and one input must fit 32 registers. */
#define ROWS_AT_ONCE {0, 8, 8, 8, 6, 5}
#define SIGN_OFFSET 0
#define PAIRS_PRODUCTS
#define MULTIPLIES_HALVES 1
#define HALVES_BY_DOT_PRODUCT 1

typedef float vec __attribute__((vector_size(64)));

INLINE vec splat(float value) { return _mm512_set1_ps(value); }
INLINE vec load(const float *from) { return _mm512_loadu_ps(from); }
INLINE void store(float *to, vec value) { _mm512_storeu_ps(to, value); }
INLINE __mmask16 first_lanes(int64_t count) { return (__mmask16)((1u << count) - 1); }
INLINE vec load_few(const float *from, int64_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), from); }
INLINE void store_few(float *to, vec value, int64_t count) { _mm512_mask_storeu_ps(to, first_lanes(count), value); }
INLINE vec multiply_add(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec smaller(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec square_root(vec value) { return _mm512_sqrt_ps(value); }
INLINE vec nearest_whole(vec value) { return _mm512_roundscale_ps(value, _MM_FROUND_NO_EXC); }
INLINE vec times_two_to(vec value, vec power) { return _mm512_scalef_ps(value, power); }
INLINE vec where_negative(vec test, vec yes, vec no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(test, splat(0), _CMP_LT_OQ), no, yes);
}
INLINE vec load_quantised(const uint8_t *from, int64_t count) {
    __m128i bytes = count >= LANES ? _mm_loadu_si128((const __m128i *)from) : _mm_maskz_loadu_epi8(first_lanes(count), from);
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes));
}
INLINE void store_quantised(uint8_t *to, vec value, int64_t count) {
    __m128i bytes = _mm512_cvtusepi32_epi8(_mm512_cvtps_epu32(larger(value, splat(0))));
    if (count >= LANES)
        _mm_storeu_si128((__m128i *)to, bytes);
    else
        _mm_mask_storeu_epi8(to, first_lanes(count), bytes);
}
/* In assembly, VNNI needs no second copy of every kernel under another target. */
INLINE vec add_byte_products(vec sum, vec inputs, vec weights, bool by_dot_product) {
    if (by_dot_product) {
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
        return sum;
    }
    __m512i pairs = _mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights);
    return (vec)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}
INLINE vec larger_bytes(vec a, vec b) { return (vec)_mm512_max_epu8((__m512i)a, (__m512i)b); }
INLINE vec load_as_halves(const float *from, int64_t count) {
    __m256 words = count >= LANES / 2 ? _mm256_loadu_ps(from) : _mm256_maskz_loadu_ps(first_lanes(count), from);
    return (vec)_mm512_cvtepu8_epi16((__m256i)words);
}
INLINE vec add_half_products(vec sum, vec inputs, vec weights) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
    return sum;
}
INLINE vec from_integers(vec bits) { return _mm512_cvtepi32_ps((__m512i)bits); }
INLINE float sum_of_lanes(vec value) { return _mm512_reduce_add_ps(value); }
INLINE float square_root_of_one(float value) { return _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(value))); }

#include "kernels.h"

const edge_isa edge_isa_avx512 = DESCRIBE_ISA("avx512", false, false, &edge_isa_avx2);
const edge_isa edge_isa_avx512_vnni = DESCRIBE_ISA("avx512-vnni", true, false, &edge_isa_avx2);
const edge_isa edge_isa_zen4 = DESCRIBE_ISA("zen4", true, true, &edge_isa_avx2);
#endif
