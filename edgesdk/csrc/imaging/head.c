#include "head.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "patches.h"

#define MOST_COUNT (1 << 24)
#define OBJECTNESS 4
#define FIRST_CLASS 5

#define REQUIRE(condition, message) \
    if (!(condition)) return message

static bool is_count(int32_t number) { return number >= 1 && number <= MOST_COUNT; }
static size_t cells_of(const edge_level_layout *level) { return (size_t)level->width * (size_t)level->height; }

/* The tensor's floats over `unit`. 0 if there is no such tensor, or if something is left over. */
static size_t units_in(const edge_head *head, int32_t tensor, size_t unit) {
    if (tensor < 0 || (size_t)tensor >= head->tensor_count || !unit) return 0;
    size_t floats = head->tensors[tensor].floats;
    return floats % unit || floats > INT32_MAX ? 0 : floats / unit;
}

static size_t patch_floats(const edge_branch *branch, size_t channels) {
    return (size_t)(branch->window * branch->window) * (channels + 1);
}

static const char *branch_fault(const edge_head *head, const edge_level_layout *level, const edge_branch *branch) {
    const size_t cells = cells_of(level), channels = units_in(head, branch->features, cells);
    REQUIRE(head->compute, "a branch has no graph");
    REQUIRE(units_in(head, branch->logits, cells), "a branch's logits do not fit its level");
    REQUIRE(channels && channels == units_in(head, branch->dense_input, cells), "a branch's features do not fit it");
    REQUIRE(units_in(head, branch->output, cells), "a branch's output does not fit its level");
    if (branch->most_cells <= 0) return NULL;
    REQUIRE(branch->window >= 1 && branch->window <= 255, "a branch's window is out of range");
    const size_t batch = units_in(head, branch->patches, patch_floats(branch, channels));
    REQUIRE(batch && units_in(head, branch->values, batch) == units_in(head, branch->output, cells),
            "a branch's patches do not fit it");
    return NULL;
}

static const char *level_fault(const edge_head *head, const edge_level_layout *level) {
    REQUIRE(level->kind >= EDGE_ANCHOR_FREE && level->kind <= EDGE_ROWS, "a level is of an unknown kind");
    REQUIRE(is_count(level->width) && is_count(level->height) && is_count(level->bins), "a level is out of range");
    const int32_t most_anchors[] = {1, EDGE_MOST_ANCHORS, 1, MOST_COUNT};
    REQUIRE(level->anchor_count >= 1 && level->anchor_count <= most_anchors[level->kind],
            "a level has too many anchors");
    REQUIRE(level->kind != EDGE_ROWS || cells_of(level) == 1, "rows do not lie on a grid");
    const size_t classes = (size_t)head->classes, places = cells_of(level) * (size_t)level->anchor_count;
    const size_t scores[] = {classes, FIRST_CLASS + classes, classes, classes};
    const size_t boxes[] = {4 * (size_t)level->bins, FIRST_CLASS + classes, FIRST_CLASS, 4};
    REQUIRE(units_in(head, level->scores, places) == scores[level->kind], "a level's scores do not fit its classes");
    REQUIRE(units_in(head, level->boxes, places) == boxes[level->kind], "a level's boxes do not fit it");
    REQUIRE(level->extra_count == head->levels[0].extra_count, "the levels differ in their extras");
    REQUIRE(!level->extra_count || level->kind < EDGE_YOLOX, "this kind of level has no extras");
    REQUIRE(level->extra_count >= 0 && units_in(head, level->extras, places) == (size_t)level->extra_count,
            "a level's extras do not fit it");
    REQUIRE(level->angle >= EDGE_UPRIGHT && level->angle <= EDGE_SIGMOID_ANGLE, "an angle is of an unknown kind");
    REQUIRE(level->angle == EDGE_UPRIGHT || level->extra_count == 1, "a level's angles are not one map");
    const char *fault = NULL;
    for (int i = 0; i < 2 && !fault && level->branches[i].output != EDGE_NONE; i++)
        fault = branch_fault(head, level, &level->branches[i]);
    return fault;
}

const char *edge_head_fault(const edge_head *head) {
    const char *fault = is_count(head->classes) ? NULL : "the number of classes is out of range";
    for (size_t i = 0; !fault && i < head->level_count; i++) fault = level_fault(head, &head->levels[i]);
    return fault;
}

/* The decoding of one level. */
typedef struct {
    const edge_head *head;
    const edge_level_layout *layout;
    const edge_scoring *scoring;
    edge_fault *fault;
} decoding;

static bool check_values(const decoding *state, edge_tensor tensor) {
    return !state->head->checks_values || state->scoring->kernels->all_finite(tensor.data, tensor.floats) ||
           edge_fail(state->fault, EDGESDK_INFERENCE_FAILED,
                     "The network's output holds NaN or infinity, so this frame was not inspected. Try precision "
                     "fp32; if it stays, the model's weights are at fault.");
}

/* Makes the branch's output right at these cells. */
static bool compute_branch(const decoding *state, const edge_branch *branch, const int32_t *cells, size_t count) {
    const edge_head *head = state->head;
    const edge_level_layout *level = state->layout;
    const edge_tensor features = head->tensors[branch->features], output = head->tensors[branch->output];
    if ((int64_t)count > branch->most_cells) {
        float *input = head->tensors[branch->dense_input].data;
        if (input != features.data) memmove(input, features.data, features.floats * sizeof *input);
        return head->compute(head->context, branch->output) && check_values(state, output);
    }
    const size_t all = cells_of(level), channels = output.floats / all;
    /* Where the objectness is computed with the rest, only the cells that are written now may pass. */
    const bool has_objectness = level->kind == EDGE_ANCHOR_BASED && branch->output == level->scores;
    for (size_t map = OBJECTNESS; has_objectness && map < channels; map += FIRST_CLASS + head->classes)
        for (size_t cell = 0; cell < all; cell++) output.data[map * all + cell] = -INFINITY;

    const edge_features map = {features.data, level->height, level->width, (int)(features.floats / all)};
    const edge_tensor patches = head->tensors[branch->patches], values = head->tensors[branch->values];
    for (size_t done = 0, batch = values.floats / channels; done < count; done += batch) {
        const size_t taken = count - done < batch ? count - done : batch; /* later rows are left from other frames */
        edge_gather_patches(&map, cells + done, taken, branch->window, patches.data);
        if (!head->compute(head->context, branch->values)) return false;
        if (!check_values(state, (edge_tensor){values.data, taken * channels})) return false;
        for (size_t i = 0; i < taken; i++)
            for (size_t channel = 0; channel < channels; channel++)
                output.data[channel * all + (size_t)cells[done + i]] = values.data[i * channels + channel];
    }
    return true;
}

/* Returns how many cells pass, or -1 for a fault. */
static ptrdiff_t compute_branches(const decoding *state, edge_level level) {
    const edge_branch *branches = state->layout->branches;
    const edge_tensor logits = state->head->tensors[branches[0].logits];
    const size_t all = cells_of(state->layout);
    if (branches[0].logits != state->layout->scores && !check_values(state, logits)) return -1;
    int32_t *cells = malloc(all * sizeof *cells);
    level.scores = logits.data;
    ptrdiff_t count = cells ? edge_select_cells(&level, state->scoring, (int)(logits.floats / all), cells) : -1;
    if (count < 0) edge_no_memory(state->fault);
    for (int i = 0; i < 2 && count > 0 && branches[i].output != EDGE_NONE; i++)
        if (!compute_branch(state, &branches[i], cells, (size_t)count)) count = -1;
    free(cells);
    return count;
}

static bool decode_level(const decoding *state, edge_candidates *found) {
    static edge_decoder *const decoders[] = {edge_decode_anchor_free, edge_decode_anchor_based, edge_decode_yolox,
                                             edge_decode_rows};
    const edge_level_layout *is = state->layout;
    const edge_tensor *tensors = state->head->tensors;
    /* Features count only through what is computed from them, which is checked then. */
    const int32_t outputs[] = {is->scores, is->boxes == is->scores ? EDGE_NONE : is->boxes,
                               is->extra_count ? is->extras : EDGE_NONE};
    for (int i = 0; i < 3; i++) {
        bool is_ready = outputs[i] != is->branches[0].output && outputs[i] != is->branches[1].output;
        if (outputs[i] != EDGE_NONE && is_ready && !check_values(state, tensors[outputs[i]])) return false;
    }
    const edge_level level = {
        .scores = tensors[is->scores].data, .boxes = tensors[is->boxes].data, .anchors = (const float *)is->anchors,
        .anchor_count = is->anchor_count, .bins = is->bins, .classes = state->head->classes, .width = is->width,
        .height = is->height, .stride = is->stride, .extras = is->extra_count ? tensors[is->extras].data : NULL,
        .extra_count = is->extra_count, .angle = (edge_angle_kind)is->angle,
    };
    ptrdiff_t passing = is->branches[0].output == EDGE_NONE ? 1 : compute_branches(state, level);
    if (passing <= 0) return passing == 0;
    return decoders[is->kind](&level, state->scoring, found) || edge_no_memory(state->fault);
}

bool edge_decode_head(const edge_head *head, const edge_scoring *scoring, edge_candidates *found, edge_fault *fault) {
    for (size_t i = 0; i < head->level_count; i++) {
        edge_scoring own = *scoring;
        own.are_probabilities = head->levels[i].are_probabilities;
        own.objectness_only &= head->levels[i].kind == EDGE_ANCHOR_BASED;
        if (!decode_level(&(decoding){head, &head->levels[i], &own, fault}, found)) return false;
    }
    return true;
}
