#include "loading.h"

#include <stdlib.h>
#include <string.h>

int edge_supported_isas(const edge_isa *isas[EDGE_MOST_ISAS]) {
    int count = 0;
    isas[count++] = &edge_isa_reference;
#ifdef EDGE_X86
    const edge_abilities has = edge_processor();
    if (has.avx2) isas[count++] = &edge_isa_avx2;
    if (has.avx_vnni && EDGE_BUILDS_AVX_VNNI) isas[count++] = &edge_isa_avx2_vnni;
    if (has.avx512) isas[count++] = &edge_isa_avx512;
    if (has.avx512_vnni) isas[count++] = &edge_isa_avx512_vnni;
    if (has.avx512_vnni && has.is_amd) isas[count++] = &edge_isa_zen4;
#else
    isas[count++] = &edge_isa_neon;
    if (edge_has_dot_product()) isas[count++] = &edge_isa_neon_dot;
#endif
    return count;
}

const edge_isa *edge_isa_named(const char *name) {
    const edge_isa *isas[EDGE_MOST_ISAS];
    for (int i = edge_supported_isas(isas); i-- > 0;)
        if (!name || !*name || !strcmp(isas[i]->name, name)) return isas[i];
    return NULL;
}

edge_job *edge_load_job(const void *table, size_t count, const edge_space spaces[3], const edge_isa *isa, int threads,
                        size_t *step, const char **fault) {
    *fault = NULL;
    edge_record *records = malloc(count * sizeof *records);
    if (!records) return NULL;
    memcpy(records, table, count * sizeof *records);
    for (*step = 0; *step < count && !(*fault = edge_bind_step(&records[*step], spaces, isa));) ++*step;
    edge_job *job = *fault ? NULL : edge_new_job(records, count, isa, threads);
    free(records);
    return job;
}
