#include "decode.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static float sigmoid(float logit) { return 1.0f / (1.0f + expf(-logit)); }

static size_t cell_count(const edge_level *level) { return (size_t)level->width * (size_t)level->height; }

/* No logit at or under this can pass. It errs low; the exact test is on the score. */
static float logit_floor(const edge_level *level, const edge_scoring *scoring) {
    double lowest = 1.0;
    /* With fmin in this loop, GCC 12.2 for Arm stops with an internal error at -O3. */
    for (int label = 0; label < level->classes; label++)
        if (scoring->thresholds[label] < lowest) lowest = scoring->thresholds[label];
    lowest *= 0.9999;
    if (scoring->are_probabilities) return lowest > 0 ? (float)lowest : -INFINITY;
    return lowest > 0 ? (float)log(lowest / (1.0 - lowest)) : -INFINITY;
}

#define CANDIDATE_FLOATS (sizeof(edge_candidate) / sizeof(float))
#define PI 3.14159265358979f

/* `extras` points at the cell's place in the first of their maps. YOLOv5 multiplies them by the objectness. */
static bool append(const edge_level *level, edge_candidates *found, edge_candidate candidate, const float *extras,
                   float objectness) {
    size_t needed = found->count + CANDIDATE_FLOATS + (size_t)level->extra_count;
    if (needed > found->capacity) {
        size_t capacity = 2 * needed + 512;
        float *items = realloc(found->items, capacity * sizeof *items);
        if (!items) return false;
        found->items = items;
        found->capacity = capacity;
    }
    memcpy(found->items + found->count, &candidate, sizeof candidate);
    found->count += CANDIDATE_FLOATS;
    for (int i = 0; i < level->extra_count; i++) found->items[found->count++] = objectness * extras[i * cell_count(level)];
    return true;
}

static const float *extras_of(const edge_level *level, int anchor, size_t cell) {
    return level->extras ? level->extras + (size_t)anchor * level->extra_count * cell_count(level) + cell : NULL;
}

/* Appends the box under the best of the classes whose score passes, or under each of them. */
static bool append_classes(const edge_level *level, const edge_scoring *scoring, const float *logits, float objectness,
                           edge_candidate box, const float *extras, edge_candidates *found) {
    size_t step = cell_count(level);
    const float *thresholds = scoring->thresholds;
    int best = 0;
    for (int label = 1; label < level->classes; label++)
        if (logits[label * step] > logits[best * step]) best = label;
    edge_candidate chosen = {.label = -1};
    for (int label = 0; label < level->classes; label++) {
        /* A class can pass in place of the best one only if its threshold is lower. */
        if (!scoring->multi_label && label != best && !(thresholds[label] < thresholds[best])) continue;
        float share = scoring->are_probabilities ? logits[label * step] : sigmoid(logits[label * step]);
        box.score = scoring->objectness_only ? objectness : objectness * share;
        box.label = (float)label;
        if (!(box.score > thresholds[label])) continue;
        if (scoring->multi_label && !append(level, found, box, extras, objectness)) return false;
        if (chosen.label < 0 || logits[label * step] > logits[(int)chosen.label * step]) chosen = box;
    }
    return scoring->multi_label || chosen.label < 0 || append(level, found, chosen, extras, objectness);
}

/* The distance from a cell's centre to one side, in cells: the mean of a softmax over the bins. */
static float side_distance(const edge_level *level, size_t cell, int side) {
    size_t step = cell_count(level);
    const float *bins = level->boxes + (size_t)side * level->bins * step + cell;
    if (level->bins == 1) return bins[0];
    float largest = bins[0], total = 0, weighted = 0;
    for (int bin = 1; bin < level->bins; bin++) largest = bins[bin * step] > largest ? bins[bin * step] : largest;
    for (int bin = 0; bin < level->bins; bin++) {
        float weight = expf(bins[bin * step] - largest);
        total += weight;
        weighted += weight * (float)bin;
    }
    return weighted / total;
}

ptrdiff_t edge_select_cells(const edge_level *level, const edge_scoring *scoring, int channels, int32_t *cells) {
    size_t count = cell_count(level);
    float floor = logit_floor(level, scoring), *best = malloc(count * sizeof *best);
    if (!best) return -1;
    memcpy(best, level->scores, count * sizeof *best);
    for (int channel = 1; channel < channels; channel++)
        scoring->kernels->raise_to(best, level->scores + channel * count, count);
    ptrdiff_t selected = 0;
    for (size_t cell = 0; cell < count; cell++)
        if (best[cell] > floor) cells[selected++] = (int32_t)cell;
    free(best);
    return selected;
}

/* The box with its centre turned about a point. Its sides stay upright. */
static edge_candidate turned_about(edge_candidate box, float x, float y, float angle) {
    float across = (box.x1 + box.x2) / 2 - x, down = (box.y1 + box.y2) / 2 - y;
    float right = across * cosf(angle) - down * sinf(angle) - across;
    float lower = across * sinf(angle) + down * cosf(angle) - down;
    return (edge_candidate){box.x1 + right, box.y1 + lower, box.x2 + right, box.y2 + lower, 0, 0};
}

bool edge_decode_anchor_free(const edge_level *level, const edge_scoring *scoring, edge_candidates *found) {
    int32_t *cells = malloc(cell_count(level) * sizeof *cells);
    ptrdiff_t selected = cells ? edge_select_cells(level, scoring, level->classes, cells) : -1;
    bool ok = selected >= 0;
    for (ptrdiff_t i = 0; ok && i < selected; i++) {
        size_t cell = (size_t)cells[i];
        float x = (float)(cells[i] % level->width) + 0.5f, y = (float)(cells[i] / level->width) + 0.5f;
        edge_candidate box = {
            .x1 = (x - side_distance(level, cell, 0)) * level->stride,
            .y1 = (y - side_distance(level, cell, 1)) * level->stride,
            .x2 = (x + side_distance(level, cell, 2)) * level->stride,
            .y2 = (y + side_distance(level, cell, 3)) * level->stride,
        };
        const float *extras = extras_of(level, 0, cell);
        float angle;
        if (level->angle != EDGE_UPRIGHT) {
            angle = level->angle == EDGE_RAW_ANGLE ? *extras : (sigmoid(*extras) - 0.25f) * PI;
            box = turned_about(box, x * level->stride, y * level->stride, angle);
            extras = &angle;
        }
        ok = append_classes(level, scoring, level->scores + cell, 1.0f, box, extras, found);
    }
    free(cells);
    return ok;
}

bool edge_decode_anchor_based(const edge_level *level, const edge_scoring *scoring, edge_candidates *found) {
    size_t step = cell_count(level);
    float floor = logit_floor(level, scoring);
    for (int anchor = 0; anchor < level->anchor_count; anchor++) {
        const float *map = level->scores + (size_t)anchor * (5 + level->classes) * step;
        for (size_t cell = 0; cell < step; cell++) {
            const float *logits = map + cell;
            if (!(logits[4 * step] > floor)) continue; /* no score exceeds its objectness */
            float x = (2 * sigmoid(logits[0]) - 0.5f + (float)(cell % level->width)) * level->stride;
            float y = (2 * sigmoid(logits[step]) - 0.5f + (float)(cell / level->width)) * level->stride;
            float across = sigmoid(logits[2 * step]), down = sigmoid(logits[3 * step]);
            float half_width = 2 * across * across * level->anchors[2 * anchor];
            float half_height = 2 * down * down * level->anchors[2 * anchor + 1];
            edge_candidate box = {x - half_width, y - half_height, x + half_width, y + half_height, 0, 0};
            const float objectness = sigmoid(logits[4 * step]), *extras = extras_of(level, anchor, cell);
            if (!append_classes(level, scoring, logits + 5 * step, objectness, box, extras, found)) return false;
        }
    }
    return true;
}

bool edge_decode_yolox(const edge_level *level, const edge_scoring *scoring, edge_candidates *found) {
    size_t step = cell_count(level);
    float floor = logit_floor(level, scoring);
    for (size_t cell = 0; cell < step; cell++) {
        const float *raw = level->boxes + cell;
        if (!(raw[4 * step] > floor)) continue;
        float x = (raw[0] + (float)(cell % level->width)) * level->stride;
        float y = (raw[step] + (float)(cell / level->width)) * level->stride;
        float half_width = expf(raw[2 * step]) * level->stride / 2, half_height = expf(raw[3 * step]) * level->stride / 2;
        edge_candidate box = {x - half_width, y - half_height, x + half_width, y + half_height, 0, 0};
        if (!append_classes(level, scoring, level->scores + cell, sigmoid(raw[4 * step]), box, NULL, found)) return false;
    }
    return true;
}

bool edge_decode_rows(const edge_level *rows, const edge_scoring *scoring, edge_candidates *found) {
    float floor = logit_floor(rows, scoring);
    for (size_t row = 0; row < (size_t)rows->anchor_count; row++) {
        const float *scores = rows->scores + row * (size_t)rows->classes, *corners = rows->boxes + 4 * row;
        int passing = 0;
        for (int label = 0; label < rows->classes; label++) passing += scores[label] > floor;
        edge_candidate box = {corners[0], corners[1], corners[2], corners[3], 0, 0};
        if (passing && !append_classes(rows, scoring, scores, 1.0f, box, NULL, found)) return false;
    }
    return true;
}
