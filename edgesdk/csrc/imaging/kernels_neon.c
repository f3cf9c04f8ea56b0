/* Each kernel does whole vectors and leaves the rest to the reference. */
#include "kernels.h"

#ifdef EDGE_ARM
#include <arm_neon.h>

static inline void store_blended(uint8x8_t left, uint8x8_t right, const int16_t *weight_pairs, int16_t *out) {
    uint16x8x2_t weights = vld2q_u16((const uint16_t *)weight_pairs);
    uint16x8_t a = vmovl_u8(left), b = vmovl_u8(right);
    uint32x4_t low = vmlal_u16(vmull_u16(vget_low_u16(a), vget_low_u16(weights.val[0])), vget_low_u16(b),
                               vget_low_u16(weights.val[1]));
    uint32x4_t high = vmlal_high_u16(vmull_high_u16(a, weights.val[0]), b, weights.val[1]);
    vst1q_s16(out, vreinterpretq_s16_u16(
                       vcombine_u16(vshrn_n_u32(low, EDGE_ROW_SHIFT), vshrn_n_u32(high, EDGE_ROW_SHIFT))));
}

/* Loads eight bytes for each of eight columns into one table, and blends `channels` planes out of it. */
static inline int resample(const uint8_t *row, const edge_columns *columns, int first, int channels, int16_t *out) {
    static const uint8_t column_starts[8] = {0, 8, 16, 24, 32, 40, 48, 56};
    const edge_columns plan = *columns;
    int i = first;
    for (; i + 8 <= plan.count && plan.offsets[i + 7] + 8 <= plan.row_bytes; i += 8) {
        const int32_t *offsets = plan.offsets + i;
        uint8x16x4_t table;
        for (int k = 0; k < 4; k++)
            table.val[k] = vcombine_u8(vld1_u8(row + offsets[2 * k]), vld1_u8(row + offsets[2 * k + 1]));
        for (int channel = 0; channel < channels; channel++) {
            uint8x8_t left = vadd_u8(vld1_u8(column_starts), vdup_n_u8((uint8_t)channel));
            uint8x8_t right = vadd_u8(left, vdup_n_u8((uint8_t)plan.pixel_bytes));
            uint8x16_t samples = vqtbl4q_u8(table, vcombine_u8(left, right));
            store_blended(vget_low_u8(samples), vget_high_u8(samples), plan.weights + 2 * i,
                          out + channel * plan.count + i);
        }
    }
    return i;
}

static void resample_grey(const uint8_t *row, const edge_columns *columns, int first, int16_t *out) {
    edge_kernels_reference.resample_grey(row, columns, resample(row, columns, first, 1, out), out);
}

static void resample_colour(const uint8_t *row, const edge_columns *columns, int first, int16_t *out) {
    edge_kernels_reference.resample_colour(row, columns, resample(row, columns, first, 3, out), out);
}

/* NEON's high multiply doubles the product, hence the shift. */
static inline int16x8_t multiply_high(const int16_t *values, int16_t weight) {
    return vshrq_n_s16(vqdmulhq_n_s16(vld1q_s16(values), weight), 1);
}

static void blend_rows(const int16_t *upper, const int16_t *lower, int16_t upper_weight, int16_t lower_weight,
                       int count, uint8_t *out) {
    int i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x8_t sums = vaddq_s16(multiply_high(upper + i, upper_weight), multiply_high(lower + i, lower_weight));
        vst1_u8(out + i, vqrshrun_n_s16(sums, 2));
    }
    edge_kernels_reference.blend_rows(upper + i, lower + i, upper_weight, lower_weight, count - i, out + i);
}

static void split_colours(const uint8_t *row, int pixel_bytes, int first, int count, uint8_t *const planes[3]) {
    for (; pixel_bytes == 3 && first + 16 <= count; first += 16) {
        uint8x16x3_t pixels = vld3q_u8(row + 3 * first);
        for (int channel = 0; channel < 3; channel++) vst1q_u8(planes[channel] + first, pixels.val[channel]);
    }
    for (; pixel_bytes == 4 && first + 16 <= count; first += 16) {
        uint8x16x4_t pixels = vld4q_u8(row + 4 * first);
        for (int channel = 0; channel < 3; channel++) vst1q_u8(planes[channel] + first, pixels.val[channel]);
    }
    edge_kernels_reference.split_colours(row, pixel_bytes, first, count, planes);
}

static uint16_t narrow_samples(const uint8_t *samples, size_t count, int shift, uint8_t *out) {
    uint16x8_t seen = vdupq_n_u16(0);
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        uint16x8_t wide = vreinterpretq_u16_u8(vld1q_u8(samples + 2 * i));
        seen = vorrq_u16(seen, wide);
        vst1_u8(out + i, vmovn_u16(vshlq_u16(wide, vdupq_n_s16((int16_t)-shift))));
    }
    uint16_t lanes[8];
    vst1q_u16(lanes, seen);
    uint16_t bits = edge_kernels_reference.narrow_samples(samples + 2 * i, count - i, shift, out + i);
    for (int lane = 0; lane < 8; lane++) bits |= lanes[lane];
    return bits;
}

static void raise_to(float *best, const float *values, size_t count) {
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        float32x4_t value = vld1q_f32(values + i), so_far = vld1q_f32(best + i);
        vst1q_f32(best + i, vbslq_f32(vcgtq_f32(value, so_far), value, so_far));
    }
    edge_kernels_reference.raise_to(best + i, values + i, count - i);
}

static bool all_finite(const float *values, size_t count) {
    uint32x4_t exponent = vdupq_n_u32(0x7F800000), bad = vdupq_n_u32(0);
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        bad = vorrq_u32(bad, vceqq_u32(vandq_u32(vreinterpretq_u32_f32(vld1q_f32(values + i)), exponent), exponent));
    return !vmaxvq_u32(bad) && edge_kernels_reference.all_finite(values + i, count - i);
}

const edge_kernels edge_kernels_neon = {
    "neon", resample_grey, resample_colour, blend_rows, split_colours, narrow_samples, raise_to, all_finite,
};
#endif
