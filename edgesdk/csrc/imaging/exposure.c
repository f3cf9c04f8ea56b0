#include "exposure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SAMPLES_A_SIDE 64
#define MOST_SUM (3 * 255)
#define LIT 16

/* Odd, so as not to land on one phase of a sensor's or a product's pattern. */
static int step_over(int side) { return (side + SAMPLES_A_SIDE - 1) / SAMPLES_A_SIDE | 1; }

static inline int lesser(int first, int second) { return first < second ? first : second; }

static inline int grey_value(const edge_frame *frame, const uint8_t *at) {
    if (frame->sample_bytes == 1) return *at;
    uint16_t sample;
    memcpy(&sample, at, sizeof sample);
    return lesser(sample >> frame->shift, 255);
}

static inline int channel_sum(const edge_frame *frame, const uint8_t *at) {
    if (frame->channels == 1) return 3 * grey_value(frame, at);
    ptrdiff_t next = frame->channel_stride;
    return grey_value(frame, at) + grey_value(frame, at + next) + grey_value(frame, at + 2 * next);
}

/* Whether any pixel's sum lies outside a range. It looks at all of them, since the grid may miss a small defect. */
static bool any_outside(const edge_frame *frame, int low, int high) {
    for (int y = 0; y < frame->height; y++)
        for (int x = 0; x < frame->width; x++) {
            int sum = channel_sum(frame, frame->data + y * frame->row_stride + x * frame->pixel_stride);
            if (sum < low || sum > high) return true;
        }
    return false;
}

typedef struct {
    int counts[MOST_SUM + 1], row_sums[SAMPLES_A_SIDE], column_sums[SAMPLES_A_SIDE];
    int rows, columns, flat_rows;
    int64_t first_differences, squared_second_differences;
} tally;

static void take_samples(edge_frame frame, int reach, tally *seen) {
    int across = step_over(frame.width), down = step_over(frame.height);
    ptrdiff_t left[SAMPLES_A_SIDE], right[SAMPLES_A_SIDE], green = frame.channels == 1 ? 0 : frame.channel_stride;
    int columns = 0;
    for (int x = across / 2; x < frame.width; x += across, columns++) {
        left[columns] = -lesser(reach, x) * frame.pixel_stride;
        right[columns] = lesser(reach, frame.width - 1 - x) * frame.pixel_stride;
    }
    seen->columns = columns;
    for (int y = down / 2; y < frame.height; y += down) {
        const uint8_t *at = frame.data + y * frame.row_stride + across / 2 * frame.pixel_stride;
        ptrdiff_t above = -lesser(reach, y) * frame.row_stride;
        ptrdiff_t below = lesser(reach, frame.height - 1 - y) * frame.row_stride;
        int first = channel_sum(&frame, at), unlike = 0, total = 0, differences = 0, squares = 0;
        for (int column = 0; column < columns; column++) {
            const uint8_t *pixel = at + column * across * frame.pixel_stride, *middle = pixel + green;
            int sum = channel_sum(&frame, pixel), own = grey_value(&frame, middle);
            int next = grey_value(&frame, middle + right[column]);
            int sideways = 2 * own - next - grey_value(&frame, middle + left[column]);
            int upwards = 2 * own - grey_value(&frame, middle + above) - grey_value(&frame, middle + below);
            seen->counts[sum]++, seen->column_sums[column] += sum;
            total += sum, unlike |= sum ^ first;
            differences += abs(own - next), squares += sideways * sideways + upwards * upwards;
        }
        seen->row_sums[seen->rows++] = total, seen->flat_rows += !unlike;
        seen->first_differences += differences, seen->squared_second_differences += squares;
    }
}

/* The darker half over the brighter one. */
static double balance_of(const int *sums, int count) {
    double first = 0, second = 0;
    for (int at = 0; at < (count + 1) / 2; at++) first += sums[at], second += sums[count - 1 - at];
    return (fmin(first, second) + 1) / (fmax(first, second) + 1);
}

static int longest_run_of_zeros(const int *sums, int count) {
    int longest = 0;
    for (int at = 0, run = 0; at < count; at++) {
        run = sums[at] ? 0 : run + 1;
        if (run > longest) longest = run;
    }
    return longest;
}

edge_exposure edge_measure_exposure(const edge_frame *frame, double scale) {
    tally seen = {0};
    take_samples(*frame, (int)fmin(fmax(nearbyint(1 / scale), 1), INT32_MAX), &seen);
    int darkest = 0, brightest = MOST_SUM;
    while (!seen.counts[darkest]) darkest++;
    while (!seen.counts[brightest]) brightest--;
    int64_t total = seen.rows * seen.columns, sum = 0, squares = 0;
    for (int64_t value = darkest; value <= brightest; value++)
        sum += seen.counts[value] * value, squares += seen.counts[value] * value * value;
    int highlight = brightest;
    for (int64_t above = seen.counts[highlight]; 100 * above <= total;) above += seen.counts[--highlight];
    return (edge_exposure){
        .brightness = (double)sum / (double)(3 * total),
        .contrast = sqrt((double)(total * squares - sum * sum)) / (double)(3 * total),
        .darkest = darkest / 3,
        .highlight = (highlight + 2) / 3,
        .is_lit = brightest >= 3 * LIT || any_outside(frame, 0, 3 * LIT - 1),
        .varies = brightest > darkest || any_outside(frame, darkest, darkest),
        .sharpness = sqrt((double)seen.squared_second_differences / (double)(2 * total)),
        .roughness = (double)seen.first_differences / (double)total,
        .zero_rows = (double)longest_run_of_zeros(seen.row_sums, seen.rows) / seen.rows,
        .flat_rows = (double)seen.flat_rows / seen.rows,
        .balance = fmin(balance_of(seen.row_sums, seen.rows), balance_of(seen.column_sums, seen.columns)),
    };
}

bool edge_check_picture(const edge_frame *frame, double scale, const edge_limit *limits, size_t count,
                        edge_fault *fault) {
    size_t first = 0;
    while (first < count &&
           (frame->width * scale < limits[first].least[0] || frame->height * scale < limits[first].least[1]))
        first++;
    if (first == count) return true;
    const edge_exposure is = edge_measure_exposure(frame, scale);
    const double figures[] = {is.brightness, is.contrast,  is.darkest,   is.highlight, is.is_lit, is.varies,
                              is.sharpness,  is.roughness, is.zero_rows, is.flat_rows, is.balance};
    for (size_t i = first; i < count && limits[i].set == limits[first].set; i++) {
        const edge_limit *limit = &limits[i];
        const double figure = limit->figure < sizeof figures / sizeof *figures ? figures[limit->figure] : NAN;
        if (limit->lowest <= figure && figure <= limit->highest) continue;
        char depth[64] = "";
        if (frame->shift && !strncmp(limit->fault, "is too dark", sizeof limit->fault))
            snprintf(depth, sizeof depth, ", and whether it really holds %d bits (--bit-depth)", 8 + frame->shift);
        return edge_fail(fault, EDGESDK_BAD_EXPOSURE,
                         "This frame %.32s, so it was not inspected. Its brightness is %.1f, its contrast %.1f and its "
                         "sharpness %.1f. Check %.64s%s. If such frames are normal, add some of them to --data and run "
                         "`edgesdk convert` or `edgesdk configure` again, or pass check_exposure=False "
                         "(--no-check-exposure).",
                         limit->fault, is.brightness, is.contrast, is.sharpness, limit->cause, depth);
    }
    return true;
}
