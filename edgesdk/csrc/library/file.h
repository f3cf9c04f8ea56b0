/* The file of `edgesdk export --to native`, which converters/exporters/native_file.py writes: a header, and then
 * sections. Each section is for some of the instruction sets, and a reader keeps those for its own. */
#ifndef EDGESDK_FILE_H
#define EDGESDK_FILE_H

#include "../engine/step.h"
#include "../imaging/fault.h"

#define EDGE_FILE_FORMAT 1
#define EDGE_FILE_ISAS 8
#define EDGE_MOST_SECTIONS 256

/* The first three fields stay as they are in every version. */
typedef struct {
    char magic[8], version[20];
    uint32_t format;
    uint64_t checksum[2]; /* over the 32-bit words after it: their sum, and the sum of its values along the way */
    char architecture[16], isas[EDGE_FILE_ISAS][16];
} edge_file_header;

typedef struct {
    uint64_t bytes; /* that follow, in whole words */
    uint64_t isas;  /* a bit for each place in the header's list */
} edge_section_header;

typedef struct {
    void *data;
    size_t bytes;
} edge_section;

typedef struct {
    const edge_isa *isa;
    size_t count;
    edge_section sections[EDGE_MOST_SECTIONS];
} edge_contents;

/* A file, or else memory. */
typedef struct {
    FILE *file;
    const char *memory;
    uint64_t bytes; /* that are left */
} edge_source;

/* Fills contents that were zero. Free them even if it fails. */
bool edge_read_contents(edge_source source, edge_contents *contents, edge_fault *fault);
void edge_free_contents(edge_contents *contents);

static inline bool edge_damaged(edge_fault *fault, const char *reason) {
    return edge_fail(fault, EDGESDK_BAD_FILE, "The model's file is damaged: %s. Copy it or export it again.", reason);
}

#endif
