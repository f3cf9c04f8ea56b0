/* What this processor can do, and its system allows. */
#ifndef EDGESDK_PROCESSOR_H
#define EDGESDK_PROCESSOR_H

#include <stdbool.h>

#if defined(__x86_64__) || defined(_M_X64)
#define EDGE_X86 1

#ifdef _MSC_VER
#include <intrin.h>
static inline void edge_cpuid(int leaf, int part, unsigned out[4]) { __cpuidex((int *)out, leaf, part); }
static inline unsigned edge_saved_registers(void) { return (unsigned)_xgetbv(0); }
#else
#include <cpuid.h>
static inline void edge_cpuid(int leaf, int part, unsigned out[4]) {
    __cpuid_count(leaf, part, out[0], out[1], out[2], out[3]);
}
static inline unsigned edge_saved_registers(void) {
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

/* AVX2 counts only with FMA, and AVX-512 only with its BW and VL parts. */
typedef struct {
    bool avx2, avx_vnni, avx512, avx512_vnni, is_amd;
} edge_abilities;

static inline bool edge_has_bits(unsigned value, unsigned bits) { return (value & bits) == bits; }

static inline edge_abilities edge_processor(void) {
    enum { EAX, EBX, ECX };
    const unsigned fma = 1u << 12, saves_registers = 1u << 27, ymm = 0x06, zmm = 0xE6;
    unsigned highest[4], basic[4], extended[4], further[4];
    edge_cpuid(0, 0, highest), edge_cpuid(1, 0, basic), edge_cpuid(7, 0, extended), edge_cpuid(7, 1, further);
    edge_abilities has = {.is_amd = highest[EBX] == 0x68747541}; /* "AuthenticAMD" starts so */
    if (highest[EAX] < 7 || !edge_has_bits(basic[ECX], fma | saves_registers)) return has;
    has.avx2 = edge_has_bits(edge_saved_registers(), ymm) && edge_has_bits(extended[EBX], 1u << 5);
    has.avx_vnni = has.avx2 && extended[EAX] >= 1 && edge_has_bits(further[EAX], 1u << 4);
    has.avx512 = edge_has_bits(edge_saved_registers(), zmm) && edge_has_bits(extended[EBX], 1u << 16 | 3u << 30);
    has.avx512_vnni = has.avx512 && edge_has_bits(extended[ECX], 1u << 11);
    return has;
}

#elif defined(__aarch64__) || defined(_M_ARM64)
#define EDGE_ARM 1

#ifdef __linux__
#include <sys/auxv.h>
static inline bool edge_has_dot_product(void) { return getauxval(AT_HWCAP) >> 20 & 1; } /* HWCAP_ASIMDDP */
#else
static inline bool edge_has_dot_product(void) { return false; }
#endif
#endif

#endif
