/* Each kernel does whole vectors and leaves the rest to the reference. */
#include "kernels.h"

#ifdef EDGE_X86
#include <immintrin.h>

#if defined(__GNUC__) || defined(__clang__)
#define AVX2 __attribute__((target("avx2")))
#else
#define AVX2
#endif

AVX2 static inline __m256i load(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }

/* The hardware cannot foresee the rows that a resize skips. The address may lie anywhere: it is never read. */
AVX2 static inline void prefetch(const uint8_t *from, ptrdiff_t ahead) {
    _mm_prefetch((const char *)((uintptr_t)from + (uintptr_t)ahead), _MM_HINT_T0);
}

AVX2 static inline __m256i join(__m128i low, __m128i high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
}

/* Eight pairs of samples, widened to 16 bits, to eight blended values of 32 bits. */
AVX2 static inline __m256i blend_pairs(__m256i pairs, const int16_t *weights) {
    return _mm256_srai_epi32(_mm256_madd_epi16(pairs, load(weights)), EDGE_ROW_SHIFT);
}

AVX2 static inline void store_sixteen(__m256i first, __m256i second, int16_t *out) {
    _mm256_storeu_si256((__m256i *)out, _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xD8));
}

AVX2 static inline __m256i spread(const uint8_t *from) {
    return _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)from));
}

/* The eight bytes at each of the offsets 0, 1, 4 and 5. Broadcasts and blends spare the shuffle unit. */
AVX2 static inline __m256i load_four(const uint8_t *row, const int32_t *offsets) {
    return _mm256_blend_epi32(_mm256_blend_epi32(spread(row + offsets[0]), spread(row + offsets[1]), 0x0C),
                              _mm256_blend_epi32(spread(row + offsets[4]), spread(row + offsets[5]), 0xC0), 0xF0);
}

/* Gathers the first three channels of eight columns as pairs of neighbours, widened to 16 bits. */
AVX2 static inline void gather_pairs(const uint8_t *row, const int32_t *offsets, int pixel_bytes, __m256i pairs[3]) {
    char n = (char)pixel_bytes;
    __m256i by_channel = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, n, 8, 8 + n, 1, 1 + n, 9, 9 + n, 2, 2 + n, 10, 10 + n, -1, -1, -1, -1));
    __m256i even = _mm256_shuffle_epi8(load_four(row, offsets), by_channel);
    __m256i odd = _mm256_shuffle_epi8(load_four(row, offsets + 2), by_channel);
    __m256i first_two = _mm256_unpacklo_epi32(even, odd), zero = _mm256_setzero_si256();
    pairs[0] = _mm256_unpacklo_epi8(first_two, zero);
    pairs[1] = _mm256_unpackhi_epi8(first_two, zero);
    pairs[2] = _mm256_unpacklo_epi8(_mm256_unpackhi_epi32(even, odd), zero);
}

/* Where four columns lie within 16 bytes, one shuffle picks their pairs out. */
AVX2 static inline __m256i pick_grey_pairs(const uint8_t *row, const int32_t *offsets) {
    __m256i windows = join(_mm_loadu_si128((const __m128i *)(row + offsets[0])),
                           _mm_loadu_si128((const __m128i *)(row + offsets[4])));
    __m256i at = _mm256_sub_epi32(load(offsets), _mm256_shuffle_epi32(load(offsets), 0));
    __m256i twice = _mm256_or_si256(at, _mm256_slli_epi32(at, 16));
    return _mm256_shuffle_epi8(windows, _mm256_add_epi32(twice, _mm256_set1_epi32((int)0x80018000u)));
}

/* Whole blocks of 16 columns end here, for loads of this many bytes. */
static int vector_end(const edge_columns *plan, int first, int load_bytes) {
    int end = plan->count;
    while (end > first && plan->offsets[end - 1] + load_bytes > plan->row_bytes) end--;
    return first + (end - first) / 16 * 16;
}

AVX2 static void resample_grey(const uint8_t *row, const edge_columns *columns, int first, int16_t *out) {
    const edge_columns plan = *columns;
    int end = vector_end(&plan, first, 16);
    bool is_close = plan.row_bytes <= 4 * plan.count;
    for (int i = first; i < end; i += 16) {
        const int32_t *offsets = plan.offsets + i;
        __m256i left[3], right[3];
        prefetch(row + offsets[0], plan.ahead);
        if (is_close) {
            left[0] = pick_grey_pairs(row, offsets), right[0] = pick_grey_pairs(row, offsets + 8);
        } else {
            gather_pairs(row, offsets, 1, left);
            gather_pairs(row, offsets + 8, 1, right);
        }
        const int16_t *weights = plan.weights + 2 * i;
        store_sixteen(blend_pairs(left[0], weights), blend_pairs(right[0], weights + 16), out + i);
    }
    _mm256_zeroupper();
    edge_kernels_reference.resample_grey(row, columns, end, out);
}

AVX2 static void resample_colour(const uint8_t *row, const edge_columns *columns, int first, int16_t *out) {
    const edge_columns plan = *columns;
    int end = vector_end(&plan, first, 8);
    for (int i = first; i < end; i += 16) {
        const int32_t *offsets = plan.offsets + i;
        const int16_t *weights = plan.weights + 2 * i;
        __m256i left[3], right[3];
        for (int column = 0; column < 16; column += 6) prefetch(row + offsets[column], plan.ahead);
        gather_pairs(row, offsets, plan.pixel_bytes, left);
        gather_pairs(row, offsets + 8, plan.pixel_bytes, right);
        for (int channel = 0; channel < 3; channel++)
            store_sixteen(blend_pairs(left[channel], weights), blend_pairs(right[channel], weights + 16),
                          out + (ptrdiff_t)channel * plan.count + i);
    }
    _mm256_zeroupper();
    edge_kernels_reference.resample_colour(row, columns, end, out);
}

AVX2 static void blend_rows(const int16_t *upper, const int16_t *lower, int16_t upper_weight, int16_t lower_weight,
                            int count, uint8_t *out) {
    int i = 0;
    for (; count - i >= 32; i += 32) {
        __m256i halves[2];
        for (int half = 0; half < 2; half++) {
            __m256i above = _mm256_mulhi_epi16(load(upper + i + 16 * half), _mm256_set1_epi16(upper_weight));
            __m256i below = _mm256_mulhi_epi16(load(lower + i + 16 * half), _mm256_set1_epi16(lower_weight));
            halves[half] = _mm256_mulhrs_epi16(_mm256_add_epi16(above, below), _mm256_set1_epi16(1 << 13)); /* /4 */
        }
        __m256i pixels = _mm256_permute4x64_epi64(_mm256_packus_epi16(halves[0], halves[1]), 0xD8);
        _mm256_storeu_si256((__m256i *)(out + i), pixels);
    }
    _mm256_zeroupper();
    edge_kernels_reference.blend_rows(upper + i, lower + i, upper_weight, lower_weight, count - i, out + i);
}

AVX2 static void split_colours(const uint8_t *row, int pixel_bytes, int first, int count, uint8_t *const planes[3]) {
    const char n = (char)pixel_bytes;
    const __m256i by_channel = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        0, n, 2 * n, 3 * n, 1, n + 1, 2 * n + 1, 3 * n + 1, 2, n + 2, 2 * n + 2, 3 * n + 2, -1, -1, -1, -1));
    for (; first + 34 <= count; first += 32) { /* the last load reaches into two more pixels */
        __m256i fours[4];
        for (int k = 0; k < 4; k++) {
            const __m128i *from = (const __m128i *)(row + (first + 4 * k) * n); /* 16 pixels on is n of these */
            fours[k] = _mm256_shuffle_epi8(join(_mm_loadu_si128(from), _mm_loadu_si128(from + n)), by_channel);
        }
        __m256i left = _mm256_unpacklo_epi32(fours[0], fours[1]), right = _mm256_unpacklo_epi32(fours[2], fours[3]);
        _mm256_storeu_si256((__m256i *)(planes[0] + first), _mm256_unpacklo_epi64(left, right));
        _mm256_storeu_si256((__m256i *)(planes[1] + first), _mm256_unpackhi_epi64(left, right));
        left = _mm256_unpackhi_epi32(fours[0], fours[1]), right = _mm256_unpackhi_epi32(fours[2], fours[3]);
        _mm256_storeu_si256((__m256i *)(planes[2] + first), _mm256_unpacklo_epi64(left, right));
    }
    _mm256_zeroupper();
    edge_kernels_reference.split_colours(row, pixel_bytes, first, count, planes);
}

AVX2 static uint16_t narrow_samples(const uint8_t *samples, size_t count, int shift, uint8_t *out) {
    __m256i seen = _mm256_setzero_si256();
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i wide = load(samples + 2 * i);
        __m256i low = _mm256_and_si256(_mm256_srl_epi16(wide, _mm_cvtsi32_si128(shift)), _mm256_set1_epi16(0xFF));
        seen = _mm256_or_si256(seen, wide);
        _mm_storeu_si128((__m128i *)(out + i),
                         _mm_packus_epi16(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
    }
    uint16_t lanes[16];
    _mm256_storeu_si256((__m256i *)lanes, seen);
    _mm256_zeroupper();
    uint16_t bits = edge_kernels_reference.narrow_samples(samples + 2 * i, count - i, shift, out + i);
    for (int lane = 0; lane < 16; lane++) bits |= lanes[lane];
    return bits;
}

AVX2 static void raise_to(float *best, const float *values, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(best + i, _mm256_max_ps(_mm256_loadu_ps(values + i), _mm256_loadu_ps(best + i)));
    _mm256_zeroupper();
    edge_kernels_reference.raise_to(best + i, values + i, count - i);
}

AVX2 static bool all_finite(const float *values, size_t count) {
    __m256i exponent = _mm256_set1_epi32(0x7F800000), bad = _mm256_setzero_si256();
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        bad = _mm256_or_si256(bad, _mm256_cmpeq_epi32(_mm256_and_si256(load(values + i), exponent), exponent));
    bool finite = _mm256_testz_si256(bad, bad);
    _mm256_zeroupper();
    return finite && edge_kernels_reference.all_finite(values + i, count - i);
}

const edge_kernels edge_kernels_avx2 = {
    "avx2", resample_grey, resample_colour, blend_rows, split_colours, narrow_samples, raise_to, all_finite,
};
#endif
