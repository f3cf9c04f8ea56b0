#include "nms.h"

#include <math.h>
#include <stdlib.h>

#define GAUSSIAN_SIGMA 0.5f
/* Past this Bhattacharyya distance, ProbIoU is under 1e-7. */
#define FAR_APART 16

/* A candidate in the queue. Its score has been decayed by the first `settled` rivals. */
typedef struct {
    float score;
    size_t index, settled;
} entry;

typedef struct {
    double x, y, xx, yy, xy;
} gaussian;

typedef struct {
    const edge_candidate *candidates;
    const gaussian *gaussians; /* NULL for upright boxes */
    const edge_nms *nms;
    size_t *rivals, rival_count; /* the candidates that may suppress later ones */
} contest;

static float smaller(float a, float b) { return a < b ? a : b; }
static float larger(float a, float b) { return a > b ? a : b; }
static float area(const edge_candidate *box) { return (box->x2 - box->x1) * (box->y2 - box->y1); }

static gaussian gaussian_of(const edge_candidate *box, float angle) {
    double width = box->x2 - box->x1, height = box->y2 - box->y1, c = cos(angle), s = sin(angle);
    double along = width * width / 12, across = height * height / 12;
    return (gaussian){box->x1 + width / 2, box->y1 + height / 2, along * c * c + across * s * s,
                      along * s * s + across * c * c, (along - across) * c * s};
}

static double determinant(const gaussian *g) { return g->xx * g->yy - g->xy * g->xy; }

static float gaussian_overlap(const gaussian *a, const gaussian *b) {
    gaussian sum = {a->x - b->x, a->y - b->y, a->xx + b->xx, a->yy + b->yy, a->xy + b->xy};
    double apart = (sum.xx * sum.y * sum.y + sum.yy * sum.x * sum.x - 2 * sum.xy * sum.x * sum.y) / 4;
    double both = determinant(&sum), each = determinant(a) * determinant(b);
    if (!(each > 0 && apart < FAR_APART * both)) return 0;
    double distance = apart / both + log(both / (4 * sqrt(each))) / 2;
    return distance > 0 ? (float)(1 - sqrt(1 - exp(-distance))) : 1;
}

float edge_oriented_overlap(const edge_candidate *a, float a_angle, const edge_candidate *b, float b_angle) {
    gaussian first = gaussian_of(a, a_angle), second = gaussian_of(b, b_angle);
    return gaussian_overlap(&first, &second);
}

/* Intersection over union, or ProbIoU; 0 for boxes that do not compete. */
static float overlap(const contest *among, size_t first, size_t second) {
    const edge_candidate *a = &among->candidates[first], *b = &among->candidates[second];
    bool compete = among->nms->agnostic | (a->label == b->label);
    if (among->gaussians) return compete ? gaussian_overlap(&among->gaussians[first], &among->gaussians[second]) : 0;
    float width = smaller(a->x2, b->x2) - larger(a->x1, b->x1), height = smaller(a->y2, b->y2) - larger(a->y1, b->y1);
    if (!((width > 0) & (height > 0) & compete)) return 0;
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

/* Applies the rivals that `waiting` has not met yet. Returns whether it is still in the running. */
static bool settle(entry *waiting, const contest *among) {
    const edge_nms *nms = among->nms;
    for (size_t i = waiting->settled; i < among->rival_count && nms->kind != EDGE_NO_NMS; i++) {
        float iou = overlap(among, among->rivals[i], waiting->index);
        if (iou == 0) continue;
        if (nms->kind != EDGE_SOFT_LINEAR && nms->kind != EDGE_SOFT_GAUSSIAN) {
            if (iou > nms->iou) return false;
        } else if (nms->kind == EDGE_SOFT_GAUSSIAN || iou >= nms->iou) {
            waiting->score *= nms->kind == EDGE_SOFT_LINEAR ? 1 - iou : expf(-iou * iou / GAUSSIAN_SIGMA);
            if (!(waiting->score > nms->thresholds[(int)among->candidates[waiting->index].label])) return false;
        }
    }
    waiting->settled = among->rival_count;
    return true;
}

/* Moves a survivor to the score-weighted mean of the candidates that overlap it, itself among them. */
static void merge_into(edge_candidate *survivor, size_t index, const contest *among, size_t count) {
    double x1 = 0, y1 = 0, x2 = 0, y2 = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(overlap(among, index, i) > among->nms->iou)) continue;
        const edge_candidate *box = &among->candidates[i];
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
    size_t *rivals = malloc((count + 1) * sizeof *rivals);
    gaussian *gaussians = nms->angles ? malloc((count + 1) * sizeof *gaussians) : NULL;
    if (!heap || !rivals || (nms->angles && !gaussians)) {
        free(heap), free(rivals), free(gaussians);
        return -1;
    }
    for (size_t i = 0; i < count && gaussians; i++) gaussians[i] = gaussian_of(&candidates[i], nms->angles[i]);
    for (size_t i = 0; i < count; i++) heap[i] = (entry){candidates[i].score, i, 0};
    for (size_t i = count / 2; i-- > 0;) sift_down(heap, count, i);

    contest among = {candidates, gaussians, nms, rivals, 0};
    size_t kept_count = 0;
    for (size_t waiting = count; waiting && kept_count < room; sift_down(heap, waiting, 0)) {
        float score = heap[0].score;
        bool survives = settle(&heap[0], &among);
        if (survives && heap[0].score < score) continue;
        if (survives) {
            kept[kept_count] = candidates[heap[0].index];
            indices[kept_count] = heap[0].index;
            kept[kept_count++].score = score;
        }
        if (survives || nms->kind == EDGE_FAST) rivals[among.rival_count++] = heap[0].index;
        heap[0] = heap[--waiting];
    }
    for (size_t i = 0; i < kept_count && nms->kind == EDGE_MERGE; i++) merge_into(&kept[i], indices[i], &among, count);
    free(heap), free(rivals), free(gaussians);
    return (ptrdiff_t)kept_count;
}
