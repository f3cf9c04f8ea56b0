/* inspect MODEL FRAME WIDTH HEIGHT: prints the boxes of a raw BGR frame, which several threads must all find. */
#define _POSIX_C_SOURCE 200809L
#include <edgesdk.h>
#include <stdio.h>
#include <string.h>

#include "../../edgesdk/csrc/engine/platform.h"

#define CALLERS 4
#define ROOM 300

static edgesdk_detector *detector;
static edgesdk_frame frame = {.channels = 3, .bit_depth = 8};
static edgesdk_box expected[ROOM];
static int expected_count;
static atomic_int faults;

/* Good frames take turns with refused ones, whose message is each thread's own. */
static void call(void *channels) {
    edgesdk_frame bad = frame;
    char words[32];
    snprintf(words, sizeof words, "%d channels", bad.channels = (int)(intptr_t)channels);
    for (int turn = 0; turn < 3; turn++) {
        edgesdk_box boxes[ROOM];
        int count;
        faults += edgesdk_predict(detector, &frame, boxes, ROOM, &count) || *edgesdk_last_error() ||
                  count != expected_count || memcmp(boxes, expected, (size_t)count * sizeof *boxes);
        faults += edgesdk_predict(detector, &bad, boxes, ROOM, &count) != EDGESDK_BAD_FRAME || count != -1;
        thread_yield();
        faults += !strstr(edgesdk_last_error(), words);
    }
}

int main(int count, char **arguments) {
    static char pixels[1 << 22];
    FILE *file = count == 5 ? fopen(arguments[2], "rb") : NULL;
    if (!file || !fread(pixels, 1, sizeof pixels, file) || fclose(file)) return 100;
    frame.pixels = pixels, frame.width = atoi(arguments[3]), frame.height = atoi(arguments[4]),
    frame.stride = 3 * frame.width;
    int status = edgesdk_open(arguments[1], 2, &detector);
    if (status || (status = edgesdk_predict(detector, &frame, expected, ROOM, &expected_count))) {
        puts(edgesdk_last_error());
        return edgesdk_close(detector), status;
    }
    thread threads[CALLERS];
    for (intptr_t i = 0; i < CALLERS; i++)
        if (!thread_start(&threads[i], call, (void *)(5 + i))) return 101;
    for (int i = 0; i < CALLERS; i++) thread_join(&threads[i]);
    puts(edgesdk_describe(detector)->instruction_set);
    for (const edgesdk_box *box = expected; box < expected + expected_count; box++)
        printf("%.9g %.9g %.9g %.9g %.9g %d\n", box->x1, box->y1, box->x2, box->y2, box->confidence, box->class_id);
    edgesdk_close(detector);
    return faults ? 102 : 0;
}
