#include "kernels.h"

int edge_supported_kernels(const edge_kernels *isas[EDGE_MAX_ISAS]) {
    int count = 0;
    isas[count++] = &edge_kernels_reference;
#if defined(EDGE_X86)
    if (edge_processor().avx2) isas[count++] = &edge_kernels_avx2;
#elif defined(EDGE_ARM)
    isas[count++] = &edge_kernels_neon; /* part of every 64-bit Arm */
#endif
    return count;
}
