/* edgesdk: from a camera's frame to the boxes of its defects, with no Python.
 *
 *     edgesdk export steel.edge --to native -o steel.native
 *
 *     edgesdk_detector *detector;
 *     if (edgesdk_open("steel.native", 0, &detector)) stop(edgesdk_last_error());
 *     edgesdk_frame frame = {.pixels = p, .width = w, .height = h, .stride = w, .channels = 1, .bit_depth = 8};
 *     edgesdk_box boxes[300];
 *     int count;
 *     if (edgesdk_predict(detector, &frame, boxes, 300, &count) || count > 0) reject_the_part();
 *     edgesdk_close(detector);
 *
 * Every int that is returned is a status, and 0 is success. The library never prints, aborts or exits.
 * All text is UTF-8. */
#ifndef EDGESDK_H
#define EDGESDK_H

#include <stddef.h>
#include <stdint.h>

/* The library opens only the files that the same version of edgesdk has written. */
#define EDGESDK_VERSION "0.1.0"

#if !defined(EDGESDK_BUILDING)
#define EDGESDK_API
#elif defined(_WIN32)
#define EDGESDK_API __declspec(dllexport)
#else
#define EDGESDK_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum edgesdk_status {
    EDGESDK_OK = 0,
    EDGESDK_BAD_ARGUMENT = 1,      /* a null pointer, or a number that is out of range */
    EDGESDK_NO_MEMORY = 2,
    EDGESDK_BAD_FILE = 3,          /* it is missing or damaged, or `edgesdk export --to native` did not write it */
    EDGESDK_WRONG_VERSION = 4,     /* export the bundle again with the library's version of edgesdk */
    EDGESDK_WRONG_PROCESSOR = 5,   /* the file is for another architecture, or this processor has no AVX2 */
    EDGESDK_SELF_CHECK_FAILED = 6, /* on this computer, the model does not give its recorded outputs */
    EDGESDK_BAD_FRAME = 7,         /* the model cannot judge a frame of this size or form */
    EDGESDK_BAD_EXPOSURE = 8,      /* the frame is dark, flat, blurred, noisy or incomplete */
    EDGESDK_INFERENCE_FAILED = 9,  /* the network's output holds NaN or infinity */
    EDGESDK_TOO_MANY_BOXES = 10    /* the part has more defects than the caller's array holds */
};

typedef struct edgesdk_detector edgesdk_detector;

/* The library only reads the pixels, and only during the call. They need no alignment. */
typedef struct edgesdk_frame {
    const void *pixels; /* the top row */
    int32_t width, height;
    ptrdiff_t stride;  /* the bytes from one row to the next; negative if the bottom row comes first in memory */
    int32_t channels;  /* 1 for grey, 3 for colour, or 4, of which the last is ignored */
    int32_t bit_depth; /* 8 for bytes; 9 to 16 for samples of two bytes, which hold so many bits at their low end */
    int32_t is_rgb;    /* 0 if blue comes first, as in OpenCV and in Windows bitmaps */
} edgesdk_frame;

/* In pixels of the frame. */
typedef struct edgesdk_box {
    float x1, y1, x2, y2; /* for an oriented box, the upright box around it */
    float confidence;
    int32_t class_id;
    float center_x, center_y, width, height;
    float angle;       /* clockwise about the centre, in radians; 0 unless the model finds oriented boxes */
    int32_t truncated; /* 1 in each box of a result that the bundle's max_det has cut short */
} edgesdk_box;

typedef struct edgesdk_info {
    const char *bundle_id;
    const char *precision;       /* "fp32" or "int8" */
    const char *instruction_set; /* the one in use, such as "avx2" */
    const char *const *class_names;
    int32_t class_count;
    int32_t max_boxes; /* an array of so many holds every result */
    int32_t threads;
    int32_t is_oriented;
    double pixel_size[2]; /* in millimetres, along x and along y; 0 if the bundle has none */
} edgesdk_info;

/* Reads the file, checks it, and runs its probe. The file is not needed afterwards.
 * `threads` work on each frame, but never more than the usable cores. 0 takes one for each physical core, up to 16.
 * On failure, *detector is NULL. */
EDGESDK_API int edgesdk_open(const char *path, int threads, edgesdk_detector **detector);
/* The same from the file's bytes. It copies what it needs. */
EDGESDK_API int edgesdk_open_memory(const void *bytes, size_t size, int threads, edgesdk_detector **detector);

/* Writes the defects that count to `boxes`, best first, and their number to *count. A part is good only if the
 * status is 0 and *count is 0. With any other status, *count is -1.
 * Any number of threads may call this with one detector at the same time. */
EDGESDK_API int edgesdk_predict(edgesdk_detector *detector, const edgesdk_frame *frame, edgesdk_box *boxes,
                                int capacity, int *count);

/* Valid until the detector is closed. NULL for NULL. */
EDGESDK_API const edgesdk_info *edgesdk_describe(const edgesdk_detector *detector);

/* No other call may be using the detector. NULL is allowed. Close every detector before you unload the library. */
EDGESDK_API void edgesdk_close(edgesdk_detector *detector);

/* Why this thread's latest open or predict failed, and what to do. It is empty after a success, and never NULL.
 * The text is valid until this thread's next call. */
EDGESDK_API const char *edgesdk_last_error(void);

/* EDGESDK_VERSION, as the library was built with it. */
EDGESDK_API const char *edgesdk_version(void);

#ifdef __cplusplus
}
#endif

#endif
