#include "exposure.h"

#include <math.h>
#include <string.h>

#define SAMPLES_A_SIDE 64
#define MOST_SUM (3 * 255)

/* Odd, so as not to land on one phase of a sensor's or a product's pattern. */
static int step_over(int side) { return (side + SAMPLES_A_SIDE - 1) / SAMPLES_A_SIDE | 1; }

static inline int grey_level(const edge_frame *frame, const uint8_t *at) {
    if (frame->sample_bytes == 1) return *at;
    uint16_t sample;
    memcpy(&sample, at, sizeof sample);
    return sample >> frame->shift > 255 ? 255 : sample >> frame->shift;
}

edge_exposure edge_measure_exposure(const edge_frame *frame) {
    int counts[MOST_SUM + 1] = {0}, across = step_over(frame->width), down = step_over(frame->height);
    ptrdiff_t next = frame->channel_stride;
    for (int y = down / 2; y < frame->height; y += down)
        for (int x = across / 2; x < frame->width; x += across) {
            const uint8_t *at = frame->data + y * frame->row_stride + x * frame->pixel_stride;
            int first = grey_level(frame, at);
            counts[frame->channels == 1 ? 3 * first
                                        : first + grey_level(frame, at + next) + grey_level(frame, at + 2 * next)]++;
        }
    int64_t total = 0, sum = 0, squares = 0;
    for (int64_t level = 0; level <= MOST_SUM; level++)
        total += counts[level], sum += counts[level] * level, squares += counts[level] * level * level;
    int darkest = 0, highlight = MOST_SUM;
    while (!counts[darkest]) darkest++;
    for (int64_t above = counts[highlight]; 100 * above <= total;) above += counts[--highlight];
    double deviation = sqrt((double)(total * squares - sum * sum));
    return (edge_exposure){(double)sum / (double)(3 * total), deviation / (double)(3 * total), darkest / 3,
                           (highlight + 2) / 3};
}
