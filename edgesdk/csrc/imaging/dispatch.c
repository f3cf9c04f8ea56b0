#include "kernels.h"

#if defined(EDGE_X86) && defined(_MSC_VER)
#include <intrin.h>

static bool has_avx2(void) {
    int registers[4];
    __cpuid(registers, 0);
    if (registers[0] < 7) return false;
    __cpuid(registers, 1);
    bool system_saves_ymm = (registers[2] & (1 << 27)) && (_xgetbv(0) & 6) == 6;
    __cpuidex(registers, 7, 0);
    return system_saves_ymm && (registers[1] & (1 << 5));
}
#elif defined(EDGE_X86)
static bool has_avx2(void) { return __builtin_cpu_supports("avx2"); }
#endif

int edge_supported_kernels(const edge_kernels *isas[EDGE_MAX_ISAS]) {
    int count = 0;
    isas[count++] = &edge_kernels_reference;
#if defined(EDGE_X86)
    if (has_avx2()) isas[count++] = &edge_kernels_avx2;
#elif defined(EDGE_ARM)
    isas[count++] = &edge_kernels_neon; /* part of every 64-bit Arm */
#endif
    return count;
}
