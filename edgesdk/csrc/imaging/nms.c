#include "nms.h"

#include <math.h>
#include <stdlib.h>

#define GAUSSIAN_SIGMA 0.5f

/* A candidate in the queue. Its score has been decayed by the first `settled` survivors. */
typedef struct {
    float score;
    size_t index, settled;
} entry;

static float smaller(float a, float b) { return a < b ? a : b; }
static float larger(float a, float b) { return a > b ? a : b; }
static float area(const edge_candidate *box) { return (box->x2 - box->x1) * (box->y2 - box->y1); }

/* Intersection over union, or 0 for boxes that do not compete. */
static float overlap(const edge_candidate *a, const edge_candidate *b, const edge_nms *nms) {
    float width = smaller(a->x2, b->x2) - larger(a->x1, b->x1), height = smaller(a->y2, b->y2) - larger(a->y1, b->y1);
    if (!((width > 0) & (height > 0) & (nms->agnostic | (a->label == b->label)))) return 0;
    return width * height / (area(a) + area(b) - width * height);
}

static bool precedes(const entry *a, const entry *b) {
    return a->score > b->score || (a->score == b->score && a->index < b->index);
}

static void sift_down(entry *heap, size_t count, size_t at) {
    entry moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && precedes(&heap[child + 1], &heap[child])) child++;
        if (!precedes(&heap[child], &moving)) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Applies the survivors that `waiting` has not met yet. Returns whether it is still in the running. */
static bool settle(entry *waiting, const edge_candidate *box, const edge_candidate *kept, size_t kept_count,
                   const edge_nms *nms) {
    for (size_t i = waiting->settled; i < kept_count && nms->kind != EDGE_NO_NMS; i++) {
        float iou = overlap(&kept[i], box, nms);
        if (iou == 0) continue;
        if (nms->kind == EDGE_GREEDY || nms->kind == EDGE_MERGE) {
            if (iou > nms->iou) return false;
        } else if (nms->kind == EDGE_SOFT_GAUSSIAN || iou >= nms->iou) {
            waiting->score *= nms->kind == EDGE_SOFT_LINEAR ? 1 - iou : expf(-iou * iou / GAUSSIAN_SIGMA);
            if (!(waiting->score > nms->thresholds[(int)box->label])) return false;
        }
    }
    waiting->settled = kept_count;
    return true;
}

/* Moves a survivor to the score-weighted mean of the candidates that overlap it, itself among them. */
static void merge_into(edge_candidate *survivor, const edge_candidate *candidates, size_t count, const edge_nms *nms) {
    double x1 = 0, y1 = 0, x2 = 0, y2 = 0, total = 0;
    for (const edge_candidate *box = candidates; box < candidates + count; box++) {
        if (!(overlap(survivor, box, nms) > nms->iou)) continue;
        double weight = box->score;
        x1 += weight * box->x1, y1 += weight * box->y1, x2 += weight * box->x2, y2 += weight * box->y2;
        total += weight;
    }
    if (total > 0) {
        survivor->x1 = (float)(x1 / total), survivor->y1 = (float)(y1 / total);
        survivor->x2 = (float)(x2 / total), survivor->y2 = (float)(y2 / total);
    }
}

/* Scores only fall, so a candidate needs settling only once it reaches the top of the heap. Those that never do,
   the bulk of a crowded frame, cost no comparison at all. */
ptrdiff_t edge_suppress(const edge_candidate *candidates, size_t count, const edge_nms *nms, edge_candidate *kept,
                        size_t *indices, size_t room) {
    entry *heap = malloc((count + 1) * sizeof *heap);
    if (!heap) return -1;
    for (size_t i = 0; i < count; i++) heap[i] = (entry){candidates[i].score, i, 0};
    for (size_t i = count / 2; i-- > 0;) sift_down(heap, count, i);

    size_t kept_count = 0;
    for (size_t waiting = count; waiting && kept_count < room; sift_down(heap, waiting, 0)) {
        const edge_candidate *box = &candidates[heap[0].index];
        float score = heap[0].score;
        if (settle(&heap[0], box, kept, kept_count, nms)) {
            if (heap[0].score < score) continue;
            kept[kept_count] = *box;
            indices[kept_count] = heap[0].index;
            kept[kept_count++].score = score;
        }
        heap[0] = heap[--waiting];
    }
    free(heap);
    for (size_t i = 0; i < kept_count && nms->kind == EDGE_MERGE; i++) merge_into(&kept[i], candidates, count, nms);
    return (ptrdiff_t)kept_count;
}
