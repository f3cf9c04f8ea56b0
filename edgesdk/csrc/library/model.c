#include "model.h"

#include <stdlib.h>
#include <string.h>

#include "../imaging/nms.h"

#define MOST_SIDE 8192
#define TEXTS_BEFORE_NAMES 2

#define REQUIRE(condition, message) \
    if (!(condition)) return message

enum { SETTINGS, TEXTS, THRESHOLDS, LEAST_SIZES, POINTS, ZONES, LIMITS, LEVELS, TENSORS, GRAPHS, PROBES, TABLES };

/* Sets the pointer to a section, and gives the number of its whole rows. */
#define TABLE(pointer, section) ((pointer) = sections[section].data, sections[section].bytes / sizeof *(pointer))

static const char *find_tables(edge_model *model) {
    edge_section *sections = model->contents.sections;
    REQUIRE(model->contents.count >= TABLES, "a table is missing");
    REQUIRE(TABLE(model->settings, SETTINGS) == 1, "its settings have another size");
    model->classes = TABLE(model->thresholds, THRESHOLDS);
    REQUIRE(model->classes == TABLE(model->least_sizes, LEAST_SIZES), "its least sizes do not fit its classes");
    model->zones.count = TABLE(model->zones.sizes, ZONES);
    const size_t points = TABLE(model->zones.points, POINTS);
    REQUIRE(edge_zones_fit(&model->zones, points), "its zones are not polygons");
    model->limit_count = TABLE(model->limits, LIMITS), model->level_count = TABLE(model->levels, LEVELS);
    model->tensor_count = TABLE(model->tensors, TENSORS), model->graph_count = TABLE(model->graphs, GRAPHS);
    model->probe_count = TABLE(model->probes, PROBES);
    REQUIRE(model->level_count && model->graph_count && model->probe_count >= model->graph_count,
            "a table is too short");
    REQUIRE(model->contents.count == TABLES + 2 * (model->graph_count + model->probe_count), "a section is missing");
    model->programs = sections + TABLES, model->probe_data = model->programs + 2 * model->graph_count;
    return NULL;
}

static const char *check_tensors(const edge_model *model) {
    for (const edge_place_of_tensor *is = model->tensors; is < model->tensors + model->tensor_count; is++)
        REQUIRE(is->graph < model->graph_count &&
                    (uint64_t)is->offset + is->floats <= model->graphs[is->graph].arena_floats,
                "a tensor lies outside its arena");
    for (size_t i = 0; i < model->graph_count; i++) {
        REQUIRE(model->graphs[i].input < model->tensor_count, "a graph has no input");
        REQUIRE(model->programs[2 * i].bytes >= sizeof(edge_record), "a graph has no steps");
    }
    for (size_t i = 0; i < model->probe_count; i++) {
        const edge_section input = model->probe_data[2 * i], recorded = model->probe_data[2 * i + 1];
        REQUIRE(model->probes[i].graph < model->graph_count, "a probe has no graph");
        REQUIRE(input.bytes / sizeof(float) == model->tensors[model->graphs[model->probes[i].graph].input].floats,
                "a probe does not fit its graph");
        const edge_sample *samples = recorded.data;
        REQUIRE(recorded.bytes >= sizeof *samples, "a probe is empty");
        for (const edge_sample *is = samples; is < samples + recorded.bytes / sizeof *is; is++)
            REQUIRE(is->tensor < model->tensor_count && is->place < model->tensors[is->tensor].floats,
                    "a probe reaches outside a tensor");
    }
    return NULL;
}

static const char *check_settings(edge_model *model) {
    const edge_settings *is = model->settings;
    const int32_t *canvas = is->framing.geometry.canvas;
    REQUIRE(edge_is_framing(&is->framing) && canvas[0] <= MOST_SIDE && canvas[1] <= MOST_SIDE,
            "its sizes are out of range");
    REQUIRE(3 * (size_t)canvas[0] * (size_t)canvas[1] <= sizeof(float) * model->tensors[model->graphs[0].input].floats,
            "its input has another size");
    REQUIRE(is->nms >= EDGE_GREEDY && is->nms <= EDGE_NO_NMS && is->iou >= 0 && is->iou <= 1 && is->max_det >= 1,
            "its NMS is out of range");
    REQUIRE(is->pad >= 0 && is->pad <= UINT8_MAX, "its padding is not a grey value");
    model->is_oriented = model->levels[0].angle != EDGE_UPRIGHT;
    REQUIRE(model->levels[0].extra_count == model->is_oriented, "its head has masks");
    model->has_rules = model->zones.count;
    for (size_t i = 0; i < model->classes; i++) {
        REQUIRE(model->thresholds[i] >= 0 && model->thresholds[i] <= 1, "a threshold is out of range");
        model->has_rules |= model->least_sizes[i] != 0;
    }
    return NULL;
}

static bool find_texts(edge_model *model, edge_fault *fault) {
    const char *text = model->contents.sections[TEXTS].data, *end = text + model->contents.sections[TEXTS].bytes;
    if (!(model->texts = calloc(TEXTS_BEFORE_NAMES + model->classes, sizeof *model->texts)))
        return edge_no_memory(fault);
    for (size_t i = 0; i < TEXTS_BEFORE_NAMES + model->classes; i++, text++)
        if (!(text = memchr(model->texts[i] = text, 0, (size_t)(end - text))))
            return edge_damaged(fault, "a name is missing");
    return true;
}

bool edge_read_model(edge_source source, edge_model *model, edge_fault *fault) {
    if (!edge_read_contents(source, &model->contents, fault)) return false;
    const char *reason;
    if ((reason = find_tables(model)) || (reason = check_tensors(model)) || (reason = check_settings(model)))
        return edge_damaged(fault, reason);
    return find_texts(model, fault);
}

void edge_free_model(edge_model *model) { free(model->texts), edge_free_contents(&model->contents); }
