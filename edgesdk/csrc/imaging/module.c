/* edgesdk._imaging: checks each buffer, then calls the C with the GIL released. _imaging.pyi has the signatures. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "decode.h"
#include "exposure.h"
#include "letterbox.h"
#include "masks.h"
#include "nms.h"
#include "patches.h"

#define MAX_SIDE (1 << 24)
#define MAX_BUFFERS 4

static const edge_kernels *kernels;

/* The buffers that one call holds, released together. */
typedef struct {
    Py_buffer views[MAX_BUFFERS];
    int count;
} held_buffers;

static PyObject *release(held_buffers *held, PyObject *result) {
    while (held->count) PyBuffer_Release(&held->views[--held->count]);
    return result;
}

static PyObject *refuse(held_buffers *held, const char *reason) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, reason);
    return release(held, NULL);
}

/* NULL unless the object has `ndim` axes of one of the one-letter `formats`, in native byte order. */
static Py_buffer *hold(held_buffers *held, PyObject *object, int flags, int ndim, const char *formats) {
    Py_buffer *view = &held->views[held->count];
    if (PyErr_Occurred() || PyObject_GetBuffer(object, view, flags | PyBUF_FORMAT) < 0) return NULL;
    held->count++;
    const char *format = view->format + (view->format[0] == '=');
    if (view->ndim != ndim || strlen(format) != 1 || !strchr(formats, format[0])) return NULL;
    return view;
}

static Py_buffer *hold_floats(held_buffers *held, PyObject *object, int ndim) {
    Py_buffer *view = hold(held, object, PyBUF_C_CONTIGUOUS, ndim, "f");
    return view && (uintptr_t)view->buf % sizeof(float) == 0 ? view : NULL;
}

static bool has_sane_shape(const Py_buffer *view) {
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->shape[axis] < 1 || view->shape[axis] > MAX_SIDE) return false;
    return true;
}

#define FRAME_RULE "the frame must be HxWx1, 3 or 4, of uint8 or uint16, with a shift of 0 to 8"

/* Fills in the rest of a frame whose `shift` is set. */
static bool hold_frame(held_buffers *held, PyObject *object, edge_frame *frame) {
    Py_buffer *in = hold(held, object, PyBUF_STRIDES, 3, "BH");
    if (!in || !has_sane_shape(in) || in->shape[2] == 2 || in->shape[2] > 4) return false;
    frame->data = in->buf, frame->sample_bytes = (int)in->itemsize;
    frame->height = (int)in->shape[0], frame->width = (int)in->shape[1], frame->channels = (int)in->shape[2];
    frame->row_stride = in->strides[0], frame->pixel_stride = in->strides[1], frame->channel_stride = in->strides[2];
    return frame->shift >= 0 && frame->shift <= 8;
}

static PyObject *measure_exposure(PyObject *self, PyObject *args) {
    PyObject *frame_object;
    edge_frame frame = {0};
    int reach;
    if (!PyArg_ParseTuple(args, "Oii", &frame_object, &frame.shift, &reach)) return NULL;
    held_buffers held = {0};
    if (!hold_frame(&held, frame_object, &frame)) return refuse(&held, FRAME_RULE);
    if (reach < 1) return refuse(&held, "the reach must be at least 1");
    edge_exposure is = edge_measure_exposure(&frame, reach);
    return release(&held, Py_BuildValue("ddiiiiddddd", is.brightness, is.contrast, is.darkest, is.highlight, is.is_lit,
                                        is.varies, is.sharpness, is.roughness, is.zero_rows, is.flat_rows, is.balance));
}

static PyObject *letterbox(PyObject *self, PyObject *args) {
    PyObject *frame_object, *canvas_object;
    edge_canvas canvas;
    int blue_first, shift, antialias = 0;
    if (!PyArg_ParseTuple(args, "OO(iiii)bpi|p", &frame_object, &canvas_object, &canvas.left, &canvas.top,
                          &canvas.fill_width, &canvas.fill_height, &canvas.pad, &blue_first, &shift, &antialias))
        return NULL;
    held_buffers held = {0};
    edge_frame frame = {.shift = shift, .blue_first = blue_first};
    if (!hold_frame(&held, frame_object, &frame)) return refuse(&held, FRAME_RULE);
    Py_buffer *out = hold(&held, canvas_object, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, 3, "B");
    if (!out || !has_sane_shape(out) || out->shape[0] != 3) return refuse(&held, "the canvas must be 3xHxW, of uint8");
    canvas.antialias = antialias;
    canvas.data = out->buf, canvas.height = (int)out->shape[1], canvas.width = (int)out->shape[2];
    if (canvas.left < 0 || canvas.top < 0 || canvas.fill_width < 1 || canvas.fill_height < 1 ||
        canvas.fill_width > canvas.width - canvas.left || canvas.fill_height > canvas.height - canvas.top)
        return refuse(&held, "the rectangle must lie within the canvas");
    edge_status status;
    Py_BEGIN_ALLOW_THREADS
    status = edge_letterbox(kernels, &frame, &canvas);
    Py_END_ALLOW_THREADS
    return release(&held, status == EDGE_NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == EDGE_OK));
}

/* Fills in what every head has. `scores` is channels x rows x columns. */
static Py_buffer *hold_scores(held_buffers *held, PyObject *scores_object, PyObject *thresholds_object,
                              edge_level *level, edge_scoring *scoring) {
    Py_buffer *scores = hold_floats(held, scores_object, 3), *thresholds = hold_floats(held, thresholds_object, 1);
    if (!scores || !thresholds || !has_sane_shape(scores) || !has_sane_shape(thresholds) ||
        scores->shape[1] > INT32_MAX / scores->shape[2])
        return NULL;
    level->scores = scores->buf, level->height = (int)scores->shape[1], level->width = (int)scores->shape[2];
    level->classes = (int)thresholds->shape[0];
    scoring->thresholds = thresholds->buf, scoring->kernels = kernels;
    return scores;
}

/* None is for a head that has no extras. */
static bool hold_extras(held_buffers *held, PyObject *object, int anchors, edge_level *level) {
    if (object == Py_None) return true;
    Py_buffer *maps = hold_floats(held, object, 3);
    if (!maps || !has_sane_shape(maps) || maps->shape[0] % anchors) return false;
    level->extras = maps->buf, level->extra_count = (int)maps->shape[0] / anchors;
    return maps->shape[1] == level->height && maps->shape[2] == level->width;
}

#define EXTRAS_RULE "the extras must be float32 maps of the level's size, as many for each anchor"

static PyObject *hand_over(held_buffers *held, bool ok, void *items, size_t bytes) {
    PyObject *result = ok ? PyBytes_FromStringAndSize(items, (Py_ssize_t)bytes) : PyErr_NoMemory();
    free(items);
    return release(held, result);
}

static PyObject *decode(held_buffers *held, edge_decoder decoder, const edge_level *level, const edge_scoring *scoring) {
    edge_candidates found = {0};
    bool ok;
    Py_BEGIN_ALLOW_THREADS
    ok = decoder(level, scoring, &found);
    Py_END_ALLOW_THREADS
    return hand_over(held, ok, found.items, found.count * sizeof *found.items);
}

static PyObject *decode_anchor_free(PyObject *self, PyObject *args) {
    PyObject *scores_object, *boxes_object, *thresholds, *extras = Py_None;
    edge_level level = {0};
    int multi_label;
    const char *angle = "";
    if (!PyArg_ParseTuple(args, "OOfOp|Os", &scores_object, &boxes_object, &level.stride, &thresholds, &multi_label,
                          &extras, &angle))
        return NULL;
    held_buffers held = {0};
    edge_scoring scoring = {.multi_label = multi_label};
    Py_buffer *scores = hold_scores(&held, scores_object, thresholds, &level, &scoring);
    Py_buffer *boxes = hold_floats(&held, boxes_object, 3);
    if (!scores || !boxes || !has_sane_shape(boxes) || scores->shape[0] != level.classes || boxes->shape[0] % 4 ||
        boxes->shape[1] != level.height || boxes->shape[2] != level.width)
        return refuse(&held, "scores, boxes and thresholds must be float32 arrays that agree in shape");
    level.boxes = boxes->buf, level.bins = (int)boxes->shape[0] / 4;
    if (!hold_extras(&held, extras, 1, &level)) return refuse(&held, EXTRAS_RULE);
    level.angle = !angle[0] ? EDGE_UPRIGHT : strcmp(angle, "raw") ? EDGE_SIGMOID_ANGLE : EDGE_RAW_ANGLE;
    if (angle[0] && level.extra_count != 1) return refuse(&held, "the angles must be one map");
    return decode(&held, edge_decode_anchor_free, &level, &scoring);
}

static PyObject *decode_anchor_based(PyObject *self, PyObject *args) {
    PyObject *scores_object, *anchors_object, *thresholds, *extras = Py_None;
    edge_level level = {0};
    int multi_label, objectness_only;
    if (!PyArg_ParseTuple(args, "OOfOpp|O", &scores_object, &anchors_object, &level.stride, &thresholds, &multi_label,
                          &objectness_only, &extras))
        return NULL;
    held_buffers held = {0};
    edge_scoring scoring = {.multi_label = multi_label, .objectness_only = objectness_only};
    Py_buffer *scores = hold_scores(&held, scores_object, thresholds, &level, &scoring);
    Py_buffer *anchors = hold_floats(&held, anchors_object, 2);
    if (!scores || !anchors || !has_sane_shape(anchors) || anchors->shape[1] != 2 ||
        scores->shape[0] != anchors->shape[0] * (5 + level.classes))
        return refuse(&held, "the map, anchors and thresholds must be float32 arrays that agree in shape");
    level.anchors = anchors->buf, level.anchor_count = (int)anchors->shape[0];
    if (!hold_extras(&held, extras, level.anchor_count, &level)) return refuse(&held, EXTRAS_RULE);
    return decode(&held, edge_decode_anchor_based, &level, &scoring);
}

static PyObject *decode_yolox(PyObject *self, PyObject *args) {
    PyObject *classes_object, *boxes_object, *thresholds;
    edge_level level = {0};
    int multi_label;
    if (!PyArg_ParseTuple(args, "OOfOp", &classes_object, &boxes_object, &level.stride, &thresholds, &multi_label))
        return NULL;
    held_buffers held = {0};
    edge_scoring scoring = {.multi_label = multi_label};
    Py_buffer *classes = hold_scores(&held, classes_object, thresholds, &level, &scoring);
    Py_buffer *boxes = hold_floats(&held, boxes_object, 3);
    if (!classes || classes->shape[0] != level.classes) return refuse(&held, "each class needs a map and a threshold");
    if (!boxes || boxes->shape[0] != 5) return refuse(&held, "the boxes must be five maps of float32");
    if (boxes->shape[1] != level.height || boxes->shape[2] != level.width) return refuse(&held, "the maps differ in size");
    level.boxes = boxes->buf;
    return decode(&held, edge_decode_yolox, &level, &scoring);
}

static PyObject *decode_rows(PyObject *self, PyObject *args) {
    PyObject *scores_object, *boxes_object, *thresholds_object;
    int are_logits, multi_label;
    if (!PyArg_ParseTuple(args, "OOpOp", &scores_object, &boxes_object, &are_logits, &thresholds_object, &multi_label))
        return NULL;
    held_buffers held = {0};
    Py_buffer *scores = hold_floats(&held, scores_object, 2), *boxes = hold_floats(&held, boxes_object, 2);
    Py_buffer *thresholds = hold_floats(&held, thresholds_object, 1);
    if (!scores || !has_sane_shape(scores)) return refuse(&held, "the scores must be a float32 matrix");
    if (!boxes || boxes->shape[0] != scores->shape[0] || boxes->shape[1] != 4) return refuse(&held, "each row needs a box");
    if (!thresholds || thresholds->shape[0] != scores->shape[1]) return refuse(&held, "each class needs a threshold");
    edge_level rows = {scores->buf, boxes->buf, .classes = (int)scores->shape[1], .width = 1, .height = 1};
    rows.anchor_count = (int)scores->shape[0];
    edge_scoring scoring = {thresholds->buf, .multi_label = multi_label, .are_probabilities = !are_logits};
    return decode(&held, edge_decode_rows, &rows, &scoring);
}

static PyObject *select_cells(PyObject *self, PyObject *args) {
    PyObject *scores_object, *thresholds;
    if (!PyArg_ParseTuple(args, "OO", &scores_object, &thresholds)) return NULL;
    held_buffers held = {0};
    edge_level level = {0};
    edge_scoring scoring = {0};
    Py_buffer *scores = hold_scores(&held, scores_object, thresholds, &level, &scoring);
    if (!scores) return refuse(&held, "scores and thresholds must be float32 arrays");
    int32_t *cells = malloc((size_t)level.height * (size_t)level.width * sizeof *cells);
    ptrdiff_t count = -1;
    Py_BEGIN_ALLOW_THREADS
    if (cells) count = edge_select_cells(&level, &scoring, (int)scores->shape[0], cells);
    Py_END_ALLOW_THREADS
    return hand_over(&held, count >= 0, cells, (size_t)count * sizeof *cells);
}

static PyObject *gather_patches(PyObject *self, PyObject *args) {
    PyObject *features_object, *cells_object, *rows_object;
    int window;
    if (!PyArg_ParseTuple(args, "OOiO", &features_object, &cells_object, &window, &rows_object)) return NULL;
    held_buffers held = {0};
    Py_buffer *map = hold_floats(&held, features_object, 3), *rows = hold_floats(&held, rows_object, 2);
    Py_buffer *list = hold(&held, cells_object, PyBUF_C_CONTIGUOUS, 1, "il");
    if (!map || !rows || !list || !has_sane_shape(map) || rows->readonly || list->itemsize != sizeof(int32_t) ||
        (uintptr_t)list->buf % sizeof(int32_t) || window < 1 || window > 255 || list->shape[0] > rows->shape[0] ||
        rows->shape[1] != (map->shape[2] + 1) * window * window)
        return refuse(&held, "the rows must be a writable float32 array with room for each int32 cell's window");
    const int32_t *cells = list->buf;
    for (Py_ssize_t i = 0; i < list->shape[0]; i++)
        if (cells[i] < 0 || cells[i] >= map->shape[0] * map->shape[1]) return refuse(&held, "a cell is off the map");
    edge_features features = {map->buf, (int)map->shape[0], (int)map->shape[1], (int)map->shape[2]};
    Py_BEGIN_ALLOW_THREADS
    edge_gather_patches(&features, cells, (size_t)list->shape[0], window, rows->buf);
    Py_END_ALLOW_THREADS
    return release(&held, Py_BuildValue(""));
}

/* -1 for a name that is not one. */
static int nms_kind_named(const char *name) {
    static const char *const names[] = {
        [EDGE_GREEDY] = "greedy", [EDGE_SOFT_LINEAR] = "soft-linear", [EDGE_SOFT_GAUSSIAN] = "soft-gaussian",
        [EDGE_FAST] = "fast", [EDGE_MERGE] = "merge", [EDGE_NO_NMS] = "none",
    };
    int kind = EDGE_NO_NMS;
    while (kind >= 0 && strcmp(names[kind], name)) kind--;
    return kind;
}

static PyObject *suppress(PyObject *self, PyObject *args) {
    PyObject *candidates_object, *thresholds_object, *angles_object = Py_None;
    const char *name;
    int agnostic;
    float iou;
    Py_ssize_t room;
    if (!PyArg_ParseTuple(args, "OsfOpn|O", &candidates_object, &name, &iou, &thresholds_object, &agnostic, &room,
                          &angles_object))
        return NULL;
    held_buffers held = {0};
    Py_buffer *rows = hold_floats(&held, candidates_object, 2), *thresholds = hold_floats(&held, thresholds_object, 1);
    int kind = nms_kind_named(name);
    if (!rows || rows->shape[1] != 6) return refuse(&held, "the candidates must be Nx6, of float32");
    if (!thresholds) return refuse(&held, "the thresholds must be a float32 vector");
    if (kind < 0) return refuse(&held, "there is no such kind of NMS");
    if (room < 0) return refuse(&held, "the room must not be negative");
    const edge_candidate *candidates = rows->buf;
    Py_ssize_t count = rows->shape[0];
    for (Py_ssize_t i = 0; i < count; i++)
        if (!(candidates[i].label >= 0 && (double)candidates[i].label < (double)thresholds->shape[0]))
            return refuse(&held, "a candidate's class has no threshold");
    if (room > count) room = count;
    edge_nms nms = {(edge_nms_kind)kind, iou, thresholds->buf, agnostic, NULL};
    if (angles_object != Py_None) {
        Py_buffer *angles = hold_floats(&held, angles_object, 1);
        if (!angles || angles->shape[0] != count) return refuse(&held, "each candidate needs a float32 angle");
        nms.angles = angles->buf;
    }
    edge_candidate *kept = malloc(((size_t)room + 1) * sizeof *kept);
    size_t *indices = malloc(((size_t)room + 1) * sizeof *indices);
    ptrdiff_t kept_count = -1;
    Py_BEGIN_ALLOW_THREADS
    if (kept && indices) kept_count = edge_suppress(candidates, (size_t)count, &nms, kept, indices, (size_t)room);
    Py_END_ALLOW_THREADS
    PyObject *result = kept_count < 0 ? PyErr_NoMemory()
                                      : Py_BuildValue("y#y#", kept, kept_count * (Py_ssize_t)sizeof *kept, indices,
                                                      kept_count * (Py_ssize_t)sizeof *indices);
    free(kept), free(indices);
    return release(&held, result);
}

/* From a row of centre, size and angle. */
static edge_candidate before_turning(const float *box) {
    return (edge_candidate){box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2, 0, 0};
}

static PyObject *oriented_overlaps(PyObject *self, PyObject *args) {
    PyObject *first_object, *second_object;
    if (!PyArg_ParseTuple(args, "OO", &first_object, &second_object)) return NULL;
    held_buffers held = {0};
    Py_buffer *first = hold_floats(&held, first_object, 2), *second = hold_floats(&held, second_object, 2);
    if (!first || !second || first->shape[1] != 5 || second->shape[1] != 5)
        return refuse(&held, "the boxes must be Nx5, of float32");
    size_t rows = (size_t)first->shape[0], columns = (size_t)second->shape[0];
    float *overlaps = calloc(rows + 1, (columns + 1) * sizeof *overlaps);
    for (size_t i = 0; overlaps && i < rows * columns; i++) {
        const float *a = (float *)first->buf + 5 * (i / columns), *b = (float *)second->buf + 5 * (i % columns);
        edge_candidate one = before_turning(a), other = before_turning(b);
        overlaps[i] = edge_oriented_overlap(&one, a[4], &other, b[4]);
    }
    return hand_over(&held, overlaps, overlaps, rows * columns * sizeof *overlaps);
}

/* Completes an axis. Returns the rule that it breaks, or NULL. */
static const char *mask_axis_fault(edge_mask_axis *axis, Py_ssize_t prototypes, Py_ssize_t pixels) {
    axis->prototypes = (int)prototypes, axis->count = (int)pixels;
    if (axis->factor < 1 || axis->factor > 64) return "the factor must be from 1 to 64";
    if (axis->start < 0 || axis->length < 1) return "the frame's part of the prototypes must not be empty";
    if (axis->length > axis->prototypes * axis->factor - axis->start) return "that part must lie on the prototypes";
    if (axis->first < 0 || axis->frame < 1 || axis->count > axis->frame - axis->first)
        return "the pixels must lie in the frame";
    return NULL;
}

static PyObject *assemble_mask(PyObject *self, PyObject *args) {
    PyObject *prototypes_object, *coefficients_object, *pixels_object;
    edge_mask mask;
    edge_mask_axis *x = &mask.across, *y = &mask.down;
    int by_probability;
    if (!PyArg_ParseTuple(args, "OO(iiiiiff)(iiiiiff)pO", &prototypes_object, &coefficients_object, &x->factor,
                          &x->start, &x->length, &x->frame, &x->first, &x->kept_from, &x->kept_before, &y->factor,
                          &y->start, &y->length, &y->frame, &y->first, &y->kept_from, &y->kept_before, &by_probability,
                          &pixels_object))
        return NULL;
    held_buffers held = {0};
    Py_buffer *maps = hold_floats(&held, prototypes_object, 3), *weights = hold_floats(&held, coefficients_object, 1);
    Py_buffer *pixels = hold(&held, pixels_object, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE, 2, "B");
    if (!maps || !has_sane_shape(maps)) return refuse(&held, "the prototypes must be maps of float32");
    if (!weights || weights->shape[0] != maps->shape[0]) return refuse(&held, "each prototype needs a coefficient");
    if (!pixels || !has_sane_shape(pixels)) return refuse(&held, "the pixels must be a writable matrix of uint8");
    const char *fault = mask_axis_fault(x, maps->shape[2], pixels->shape[1]);
    if (fault || (fault = mask_axis_fault(y, maps->shape[1], pixels->shape[0]))) return refuse(&held, fault);
    mask.prototypes = maps->buf, mask.coefficients = weights->buf, mask.channels = (int)maps->shape[0];
    mask.by_probability = by_probability;
    ptrdiff_t area;
    Py_BEGIN_ALLOW_THREADS
    area = edge_assemble_mask(&mask, pixels->buf);
    Py_END_ALLOW_THREADS
    return release(&held, area < 0 ? PyErr_NoMemory() : PyLong_FromSsize_t(area));
}

static PyObject *all_finite(PyObject *self, PyObject *values_object) {
    held_buffers held = {0};
    Py_buffer *values = hold_floats(&held, values_object, 1);
    if (!values) return refuse(&held, "the values must be a float32 vector");
    bool finite;
    Py_BEGIN_ALLOW_THREADS
    finite = kernels->all_finite(values->buf, (size_t)values->shape[0]);
    Py_END_ALLOW_THREADS
    return release(&held, PyBool_FromLong(finite));
}

static PyObject *instruction_sets(PyObject *self, PyObject *unused) {
    const edge_kernels *isas[EDGE_MAX_ISAS];
    return edge_supported_kernels(isas) == 1 ? Py_BuildValue("(s)", isas[0]->name)
                                               : Py_BuildValue("(ss)", isas[0]->name, isas[1]->name);
}

static PyObject *use_instruction_set(PyObject *self, PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
    const edge_kernels *isas[EDGE_MAX_ISAS];
    for (int i = edge_supported_kernels(isas); i-- > 0;) {
        if (strcmp(isas[i]->name, name)) continue;
        kernels = isas[i];
        return Py_BuildValue("");
    }
    return PyErr_Format(PyExc_ValueError, "this processor has no instruction set %s", name);
}

static PyMethodDef methods[] = {
    {"measure_exposure", measure_exposure, METH_VARARGS, NULL},
    {"letterbox", letterbox, METH_VARARGS, NULL},
    {"decode_anchor_free", decode_anchor_free, METH_VARARGS, NULL},
    {"decode_anchor_based", decode_anchor_based, METH_VARARGS, NULL},
    {"decode_yolox", decode_yolox, METH_VARARGS, NULL},
    {"decode_rows", decode_rows, METH_VARARGS, NULL},
    {"select_cells", select_cells, METH_VARARGS, NULL},
    {"gather_patches", gather_patches, METH_VARARGS, NULL},
    {"suppress", suppress, METH_VARARGS, NULL},
    {"oriented_overlaps", oriented_overlaps, METH_VARARGS, NULL},
    {"assemble_mask", assemble_mask, METH_VARARGS, NULL},
    {"all_finite", all_finite, METH_O, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {"use_instruction_set", use_instruction_set, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "edgesdk._imaging", .m_methods = methods};

PyMODINIT_FUNC PyInit__imaging(void) {
    const edge_kernels *isas[EDGE_MAX_ISAS];
    kernels = isas[edge_supported_kernels(isas) - 1];
    return PyModule_Create(&module);
}
