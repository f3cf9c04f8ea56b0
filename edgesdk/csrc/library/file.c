#include "file.h"

#include <stdlib.h>
#include <string.h>

#include "../engine/loading.h"
#include "system.h"

#define MAGIC "EDGESDK\n"
#define ISA_VARIABLE "EDGESDK_NATIVE_LEVEL"
/* So much is summed while it is still in the cache. */
#define PIECE (1 << 18)

#ifdef EDGE_X86
#define ARCHITECTURE "x86_64"
#else
#define ARCHITECTURE "aarch64"
#endif

typedef struct {
    edge_source source;
    uint64_t sums[2];
    char *spare; /* for a piece that is not kept */
} reader;

/* Eight words at a time, so that the compiler makes vectors of them. */
static void add_words(uint64_t sums[2], const char *bytes, size_t count) {
    uint64_t plain[8] = {0}, running[8] = {0};
    const size_t whole = count / 8 * 8;
    uint32_t words[8];
    for (size_t at = 0; at < whole; at += 8) {
        memcpy(words, bytes + 4 * at, sizeof words);
        for (int lane = 0; lane < 8; lane++) running[lane] += plain[lane] += words[lane];
    }
    sums[1] += whole * sums[0];
    for (uint64_t lane = 0; lane < 8; lane++) sums[0] += plain[lane], sums[1] += 8 * running[lane] - lane * plain[lane];
    for (size_t at = whole; at < count; at++) memcpy(words, bytes + 4 * at, 4), sums[1] += sums[0] += words[0];
}

/* With no `to`, the bytes only go into the checksum. */
static bool take(reader *state, void *to, uint64_t bytes) {
    edge_source *source = &state->source;
    if (bytes > source->bytes) return false;
    source->bytes -= bytes;
    for (size_t done = 0, size; done < bytes; done += size) {
        size = bytes - done < PIECE ? bytes - done : PIECE;
        char *piece = to ? (char *)to + done : state->spare;
        if (!source->file)
            memcpy(piece, source->memory, size), source->memory += size;
        else if (fread(piece, 1, size, source->file) != size)
            return false;
        add_words(state->sums, piece, size / 4);
    }
    return true;
}

/* Text from a file that may be damaged. */
static const char *printable(char *text, size_t room) {
    text[room - 1] = 0;
    for (char *at = text; *at; at++)
        if (*at < ' ' || *at > '~') *at = '?';
    return text;
}

/* The bit of this processor's instruction set. 0 leaves a fault. */
static uint64_t choose_isa(edge_file_header *header, const edge_isa **isa, edge_fault *fault) {
    const char *wanted = getenv(ISA_VARIABLE);
    if (strcmp(printable(header->architecture, sizeof header->architecture), ARCHITECTURE))
        return edge_fail(fault, EDGESDK_WRONG_PROCESSOR,
                         "The model's file is for %s, and this processor is " ARCHITECTURE ". Export the bundle with "
                         "--arch " ARCHITECTURE ".", header->architecture);
    if (!(*isa = edge_isa_named(wanted)))
        return edge_fail(fault, EDGESDK_WRONG_PROCESSOR, ISA_VARIABLE " is %.32s, which this processor does not run.",
                         wanted);
    for (int i = 0; i < EDGE_FILE_ISAS; i++)
        if (!strncmp(header->isas[i], (*isa)->name, sizeof header->isas[i])) return 1u << i;
    if (*isa == &edge_isa_reference)
        return edge_fail(fault, EDGESDK_WRONG_PROCESSOR, "On x86-64, the library needs a processor with AVX2 and FMA.");
    return edge_fail(fault, EDGESDK_WRONG_PROCESSOR, "The model's file has no program for %s.", (*isa)->name);
}

static bool read_all(reader *state, edge_contents *contents, edge_fault *fault) {
    edge_file_header header;
    const size_t unsummed = offsetof(edge_file_header, architecture);
    if (!take(state, &header, unsummed) || memcmp(header.magic, MAGIC, sizeof header.magic))
        return edge_fail(fault, EDGESDK_BAD_FILE,
                         "This is not a model for the library. Write one with `edgesdk export BUNDLE --to native`.");
    if (header.format != EDGE_FILE_FORMAT || strcmp(printable(header.version, sizeof header.version), EDGESDK_VERSION))
        return edge_fail(fault, EDGESDK_WRONG_VERSION,
                         "The model's file is from edgesdk %s (format %u), and this library is " EDGESDK_VERSION
                         " (format %d). Export the bundle again with the library's version.",
                         printable(header.version, sizeof header.version), (unsigned)header.format, EDGE_FILE_FORMAT);
    state->sums[0] = state->sums[1] = 0;
    if (!take(state, (char *)&header + unsummed, sizeof header - unsummed))
        return edge_damaged(fault, "it ends too early");
    /* Damage is told first, since it may be what makes the file seem to be for another processor. */
    const uint64_t ours = choose_isa(&header, &contents->isa, fault);
    for (edge_section_header next; state->source.bytes;) {
        if (!take(state, &next, sizeof next) || next.bytes > state->source.bytes || next.bytes % 4)
            return edge_damaged(fault, "it ends too early");
        void *kept = NULL;
        if (next.isas & ours) {
            if (contents->count == EDGE_MOST_SECTIONS) return edge_damaged(fault, "it has too many sections");
            if (!(kept = edge_allocate(next.bytes))) return edge_no_memory(fault);
            contents->sections[contents->count++] = (edge_section){kept, next.bytes};
        }
        if (!take(state, kept, next.bytes)) return edge_damaged(fault, "it cannot be read to its end");
    }
    if (memcmp(state->sums, header.checksum, sizeof state->sums)) return edge_damaged(fault, "its checksum is wrong");
    return ours;
}

bool edge_read_contents(edge_source source, edge_contents *contents, edge_fault *fault) {
    reader state = {source, {0}, malloc(PIECE)};
    const bool ok = state.spare ? read_all(&state, contents, fault) : edge_no_memory(fault);
    free(state.spare);
    return ok;
}

void edge_free_contents(edge_contents *contents) {
    while (contents->count) edge_free(contents->sections[--contents->count].data);
}
