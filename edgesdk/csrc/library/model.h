/* What the sections of a file mean. converters/exporters/native.py writes these structures. */
#ifndef EDGESDK_MODEL_H
#define EDGESDK_MODEL_H

#include "../imaging/exposure.h"
#include "../imaging/head.h"
#include "../imaging/placement.h"
#include "file.h"

typedef struct {
    edge_framing framing;
    double pixel_size[2];
    int32_t pad, antialias, multi_label, objectness_only, maps_nominally, nms, agnostic, max_det;
    double iou;
} edge_settings;

/* It lies in the arena of a graph. */
typedef struct {
    uint32_t graph, offset, floats;
    uint32_t unordered_columns; /* not 0 for rows whose order may change with rounding */
} edge_place_of_tensor;

/* The first takes the frame. */
typedef struct {
    uint32_t arena_floats, input; /* the latter is a place among the tensors */
} edge_graph;

typedef struct {
    uint32_t graph;
    float tolerance;
} edge_probe;

/* One value that a probe must give. Those of one tensor follow each other. */
typedef struct {
    uint32_t tensor, place;
    float value;
} edge_sample;

/* It points into its contents. */
typedef struct {
    edge_contents contents;
    const edge_settings *settings;
    const char **texts; /* the bundle's id, the precision, and the name of each class */
    const float *thresholds;
    const double *least_sizes;
    edge_zones zones;
    const edge_limit *limits;
    const edge_level_layout *levels;
    const edge_place_of_tensor *tensors;
    const edge_graph *graphs;
    const edge_probe *probes;
    size_t classes, limit_count, level_count, tensor_count, graph_count, probe_count;
    edge_section *programs;   /* for each graph, its steps and its constants */
    edge_section *probe_data; /* for each probe, its input and its samples */
    bool is_oriented, has_rules;
} edge_model;

/* Fills a model that was zero, and holds every number in it to its buffers, but for the steps and the levels, which a
 * workspace checks. Free it even if this fails. */
bool edge_read_model(edge_source source, edge_model *model, edge_fault *fault);
void edge_free_model(edge_model *model);

#endif
