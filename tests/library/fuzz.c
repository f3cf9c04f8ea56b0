/* fuzz MODEL FRAME WIDTH HEIGHT FIRST END: for each seed from FIRST on, damages the file, makes its checksum right
 * again, and uses it. Prints how often each status came. The sanitizers tell the rest. */
#include <stdlib.h>
#include <string.h>

#include "../../edgesdk/csrc/library/file.h"

#define TABLES 14

static uint64_t state;

static uint32_t below(size_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * limit >> 32);
}

static size_t read_file(const char *path, void *to, size_t room) {
    FILE *file = fopen(path, "rb");
    const size_t size = fread(to, 1, room, file);
    return fclose(file), size;
}

/* Mostly to a value that is nearly right, since a wild one is easily refused. */
static void damage(uint32_t *word) {
    static const uint32_t odd[] = {0,       1,         2,        3,          255,        1 << 16,
                                   1 << 24, INT32_MAX, 1u << 31, UINT32_MAX, 0x7FC00000, 0x7FF00000};
    const uint32_t choices[] = {odd[below(12)],         *word + 1, *word - 1, *word * 2, *word / 2, below(64),
                                *word ^ 1u << below(32)};
    *word = choices[below(7)];
}

int main(int count, char **arguments) {
    static uint32_t whole[1 << 21], words[1 << 21], pixels[1 << 20];
    if (count != 7) return 100;
    const size_t size = read_file(arguments[1], whole, sizeof whole) / 4;
    read_file(arguments[2], pixels, sizeof pixels);
    const int width = atoi(arguments[3]);
    const edgesdk_frame frame = {pixels, width, atoi(arguments[4]), 3 * width, 3, 8, 0};
    /* Each part is hit as often as another, or else nearly all damage would be to weights. */
    size_t starts[1024] = {0}, parts = 1;
    for (size_t at = sizeof(edge_file_header) / 4; at < size; at += 4 + whole[at] / 4) starts[parts++] = at;
    starts[parts] = size;

    int statuses[EDGESDK_TOO_MANY_BOXES + 1] = {0};
    for (int seed = atoi(arguments[5]); seed < atoi(arguments[6]); seed++) {
        state = (uint64_t)seed * 0x9E3779B97F4A7C15u;
        memcpy(words, whole, 4 * size);
        for (int left = 1 + below(2) * below(4); left--;) {
            const size_t part = below(below(2) ? parts : TABLES);
            damage(words + starts[part] + below(starts[part + 1] - starts[part]));
        }
        const size_t kept = below(30) ? size : starts[below(parts)] + below(4);
        uint64_t sums[2] = {0};
        for (size_t at = offsetof(edge_file_header, architecture) / 4; at < kept; at++) sums[1] += sums[0] += words[at];
        memcpy((char *)words + offsetof(edge_file_header, checksum), sums, sizeof sums);

        void *exact = memcpy(malloc(4 * kept + !kept), words, 4 * kept);
        edgesdk_detector *detector;
        edgesdk_box *boxes = malloc(20 * sizeof *boxes);
        int found = 0, status = edgesdk_open_memory(exact, 4 * kept, 1, &detector);
        free(exact);
        if (!status) status = edgesdk_predict(detector, &frame, boxes, 20, &found);
        if (strstr(edgesdk_last_error(), "checksum") || !status != !*edgesdk_last_error()) return 101;
        for (int i = 0; i < found; i++)
            if (strlen(edgesdk_describe(detector)->class_names[boxes[i].class_id]) > 4 * size) return 102;
        edgesdk_close(detector), free(boxes);
        statuses[status]++;
    }
    for (int status = 0; status <= EDGESDK_TOO_MANY_BOXES; status++) printf("%d ", statuses[status]);
    return 0;
}
