#include "step.h"

#ifdef EDGE_ARM
#include <arm_neon.h>

#define TARGET
#define LANES 4
#define MOST_VECTORS 4
/* The sums, a row of weights and one input must fit 32 registers. */
#define ROWS_AT_ONCE {0, 8, 8, 7, 5}
/* The dot product takes two signed bytes. */
#define SIGN_OFFSET 128

typedef float32x4_t vec;
typedef uint32_t word __attribute__((may_alias));

INLINE vec splat(float value) { return vdupq_n_f32(value); }
INLINE vec load(const float *from) { return vld1q_f32(from); }
INLINE void store(float *to, vec value) { vst1q_f32(to, value); }
INLINE vec load_few(const float *from, int64_t count) {
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
INLINE void store_few(float *to, vec value, int64_t count) {
    if (count > 0) to[0] = value[0];
    if (count > 1) to[1] = value[1];
    if (count > 2) to[2] = value[2];
}
INLINE vec multiply_add(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
/* These give NaN if either is NaN. */
INLINE vec larger(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec smaller(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec square_root(vec value) { return vsqrtq_f32(value); }
INLINE vec nearest_whole(vec value) { return vrndnq_f32(value); }
INLINE vec times_two_to(vec value, vec power) {
    power = smaller(splat(128), larger(splat(-127), power)); /* which become infinity and zero */
    return value * vreinterpretq_f32_s32(vshlq_n_s32(vaddq_s32(vcvtq_s32_f32(power), vdupq_n_s32(127)), 23));
}
INLINE vec where_negative(vec test, vec yes, vec no) { return vbslq_f32(vcltzq_f32(test), yes, no); }
INLINE vec load_quantised(const uint8_t *from, int64_t count) {
    uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(*(const word *)from ^ 0x80808080u));
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
}
INLINE void store_quantised(uint8_t *to, vec value, int64_t count) {
    uint16x4_t halves = vqmovun_s32(vcvtnq_s32_f32(value));
    *(word *)to = vget_lane_u32(vreinterpret_u32_u8(vqmovn_u16(vcombine_u16(halves, halves))), 0) ^ 0x80808080u;
}
/* In assembly, the dot product needs no second copy of every kernel under another target. SDOT is given by its
 * encoding, since Clang 14 knows its name only in such a target. */
__asm__(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".equ .Lnumber_v\\n, \\n\n"
        ".endr");
INLINE vec add_byte_products(vec sum, vec inputs, vec weights, bool by_dot_product) {
    if (by_dot_product) {
        __asm__(".inst 0x4e809400 + .Lnumber_%0 + (.Lnumber_%1 << 5) + (.Lnumber_%2 << 16)"
                : "+w"(sum)
                : "w"(inputs), "w"(weights));
        return sum;
    }
    int8x16_t a = vreinterpretq_s8_f32(inputs), b = vreinterpretq_s8_f32(weights);
    int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return vreinterpretq_f32_s32(vpadalq_s16(vreinterpretq_s32_f32(sum), pairs));
}
INLINE vec larger_bytes(vec a, vec b) {
    return vreinterpretq_f32_s8(vmaxq_s8(vreinterpretq_s8_f32(a), vreinterpretq_s8_f32(b)));
}
INLINE vec from_integers(vec bits) { return vcvtq_f32_s32(vreinterpretq_s32_f32(bits)); }

#include "kernels.h"

const edge_isa edge_isa_neon = DESCRIBE_ISA("neon", false, false, NULL);
const edge_isa edge_isa_neon_dot = DESCRIBE_ISA("neon-dot", true, false, NULL);
#endif
