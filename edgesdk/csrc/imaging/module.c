/* edgesdk._imaging: checks each buffer, then calls the C with the GIL released. _imaging.pyi has the signatures. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "exposure.h"
#include "head.h"
#include "letterbox.h"
#include "masks.h"
#include "nms.h"
#include "patches.h"
#include "placement.h"

#define MAX_SIDE (1 << 24)
#define MAX_TENSORS 96
#define MAX_BUFFERS (MAX_TENSORS + 2)
#define ANY_AXES (-1)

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

static PyObject *raise_fault(held_buffers *held, const edge_fault *fault) {
    static const char *const names[] = {[EDGESDK_BAD_FRAME] = "FrameError", [EDGESDK_BAD_EXPOSURE] = "ExposureError",
                                        [EDGESDK_INFERENCE_FAILED] = "InferenceError"};
    if (fault->status == EDGESDK_NO_MEMORY) return release(held, PyErr_NoMemory());
    PyObject *errors = PyImport_ImportModule("edgesdk.errors");
    PyObject *kind = errors ? PyObject_GetAttrString(errors, names[fault->status]) : NULL;
    if (kind) PyErr_SetString(kind, fault->message);
    Py_XDECREF(errors), Py_XDECREF(kind);
    return release(held, NULL);
}

/* NULL unless the object has `ndim` axes of one of the one-letter `formats`, in native byte order. */
static Py_buffer *hold(held_buffers *held, PyObject *object, int flags, int ndim, const char *formats) {
    Py_buffer *view = &held->views[held->count];
    if (PyErr_Occurred() || PyObject_GetBuffer(object, view, flags | PyBUF_FORMAT) < 0) return NULL;
    held->count++;
    const char *format = view->format + (view->format[0] == '=');
    if ((ndim != ANY_AXES && view->ndim != ndim) || strlen(format) != 1 || !strchr(formats, format[0])) return NULL;
    return view;
}

static Py_buffer *hold_floats(held_buffers *held, PyObject *object, int ndim) {
    Py_buffer *view = hold(held, object, PyBUF_C_CONTIGUOUS, ndim, "f");
    return view && (uintptr_t)view->buf % sizeof(float) == 0 ? view : NULL;
}

/* Bytes that are C structures of this size. On failure it sets an error, so later calls to `hold` fail too. */
static const void *hold_records(held_buffers *held, PyObject *object, size_t size, size_t *count) {
    Py_buffer *view = hold(held, object, PyBUF_C_CONTIGUOUS, 1, "B");
    bool fits = view && (size_t)view->len % size == 0 && (uintptr_t)view->buf % sizeof(double) == 0;
    if (!fits && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "the bytes must be whole, aligned structures");
    *count = fits ? (size_t)view->len / size : 0;
    return fits ? view->buf : NULL;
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
    double scale;
    if (!PyArg_ParseTuple(args, "Oid", &frame_object, &frame.shift, &scale)) return NULL;
    held_buffers held = {0};
    if (!hold_frame(&held, frame_object, &frame)) return refuse(&held, FRAME_RULE);
    edge_exposure is = edge_measure_exposure(&frame, scale);
    return release(&held, Py_BuildValue("ddiiiiddddd", is.brightness, is.contrast, is.darkest, is.highlight, is.is_lit,
                                        is.varies, is.sharpness, is.roughness, is.zero_rows, is.flat_rows, is.balance));
}

static PyObject *check_picture(PyObject *self, PyObject *args) {
    PyObject *frame_object, *limits_object;
    edge_frame frame = {0};
    double scale;
    if (!PyArg_ParseTuple(args, "OidO", &frame_object, &frame.shift, &scale, &limits_object)) return NULL;
    held_buffers held = {0};
    size_t count;
    const edge_limit *limits = hold_records(&held, limits_object, sizeof *limits, &count);
    if (!hold_frame(&held, frame_object, &frame)) return refuse(&held, FRAME_RULE);
    edge_fault fault;
    if (!edge_check_picture(&frame, scale, limits, count, &fault)) return raise_fault(&held, &fault);
    return release(&held, Py_BuildValue(""));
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
    if (!edge_fits_canvas(&canvas)) return refuse(&held, "the rectangle must lie within the canvas");
    edge_status status;
    Py_BEGIN_ALLOW_THREADS
    status = edge_letterbox(kernels, &frame, &canvas);
    Py_END_ALLOW_THREADS
    return release(&held, status == EDGE_NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == EDGE_OK));
}

static PyObject *hand_over(held_buffers *held, bool ok, void *items, size_t bytes) {
    PyObject *result = ok ? PyBytes_FromStringAndSize(items, (Py_ssize_t)bytes) : PyErr_NoMemory();
    free(items);
    return release(held, result);
}

/* Calls Python from code that runs without the GIL. */
typedef struct {
    PyObject *function;
    PyThreadState *thread;
} callback;

static bool call_back(void *context, int tensor) {
    callback *python = context;
    PyEval_RestoreThread(python->thread);
    PyObject *result = PyObject_CallFunction(python->function, "i", tensor);
    Py_XDECREF(result);
    python->thread = PyEval_SaveThread();
    return result != NULL;
}

static bool hold_tensors(held_buffers *held, PyObject *list, edge_tensor *tensors) {
    Py_ssize_t count = PyList_Size(list);
    for (Py_ssize_t i = 0; i < count && count <= MAX_TENSORS; i++) {
        Py_buffer *view = hold_floats(held, PyList_GetItem(list, i), ANY_AXES);
        if (!view) return false;
        tensors[i] = (edge_tensor){view->buf, (size_t)view->len / sizeof(float)};
    }
    return count <= MAX_TENSORS;
}

static PyObject *decode_head(PyObject *self, PyObject *args) {
    PyObject *levels_object, *list, *thresholds_object;
    int multi_label, objectness_only;
    callback python = {Py_None, NULL};
    if (!PyArg_ParseTuple(args, "OO!Opp|O", &levels_object, &PyList_Type, &list, &thresholds_object, &multi_label,
                          &objectness_only, &python.function))
        return NULL;
    held_buffers held = {0};
    edge_tensor tensors[MAX_TENSORS];
    const bool is_sparse = python.function != Py_None;
    edge_head head = {.tensors = tensors, .tensor_count = (size_t)PyList_Size(list), .checks_values = is_sparse,
                      .compute = is_sparse ? call_back : NULL, .context = &python};
    head.levels = hold_records(&held, levels_object, sizeof *head.levels, &head.level_count);
    Py_buffer *thresholds = hold_floats(&held, thresholds_object, 1);
    if (!thresholds || !has_sane_shape(thresholds) || !hold_tensors(&held, list, tensors))
        return refuse(&held, "the thresholds and at most 96 tensors must be contiguous float32 arrays");
    head.classes = (int)thresholds->shape[0];
    const char *rule = edge_head_fault(&head);
    if (rule) return refuse(&held, rule);
    const edge_scoring scoring = {thresholds->buf, multi_label, objectness_only, false, kernels};
    edge_candidates found = {0};
    edge_fault fault;
    python.thread = PyEval_SaveThread();
    bool ok = edge_decode_head(&head, &scoring, &found, &fault);
    PyEval_RestoreThread(python.thread);
    if (ok) return hand_over(&held, true, found.items, found.count * sizeof *found.items);
    free(found.items);
    return PyErr_Occurred() ? release(&held, NULL) : raise_fault(&held, &fault);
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

static PyObject *suppress(PyObject *self, PyObject *args) {
    PyObject *candidates_object, *thresholds_object, *angles_object = Py_None;
    int kind, agnostic;
    float iou;
    Py_ssize_t room;
    if (!PyArg_ParseTuple(args, "OifOpn|O", &candidates_object, &kind, &iou, &thresholds_object, &agnostic, &room,
                          &angles_object))
        return NULL;
    held_buffers held = {0};
    Py_buffer *rows = hold_floats(&held, candidates_object, 2), *thresholds = hold_floats(&held, thresholds_object, 1);
    if (!rows || rows->shape[1] != 6) return refuse(&held, "the candidates must be Nx6, of float32");
    if (!thresholds) return refuse(&held, "the thresholds must be a float32 vector");
    if (kind < EDGE_GREEDY || kind > EDGE_NO_NMS) return refuse(&held, "there is no such kind of NMS");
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

static const char *const resize_names[] = {[EDGE_LETTERBOX] = "letterbox", [EDGE_TOP_LEFT] = "top-left",
                                           [EDGE_STRETCH] = "stretch"};

/* For "O&". */
static int read_placement(PyObject *tuple, void *address) {
    edge_placement *is = address;
    const char *resize;
    if (!PyArg_Parse(tuple, "((ii)(ii)dsd)", is->frame, is->frame + 1, is->canvas, is->canvas + 1, &is->scale, &resize,
                     &is->aspect))
        return 0;
    for (is->resize = EDGE_LETTERBOX; is->resize <= EDGE_STRETCH; is->resize++)
        if (!strcmp(resize, resize_names[is->resize])) return 1;
    PyErr_SetString(PyExc_ValueError, "there is no such resize");
    return 0;
}

static PyObject *placement_tuple(const edge_placement *is) {
    return Py_BuildValue("(ii)(ii)dsd", is->frame[0], is->frame[1], is->canvas[0], is->canvas[1], is->scale,
                         resize_names[is->resize], is->aspect);
}

static PyObject *rectangle(PyObject *self, PyObject *args) {
    edge_placement placement;
    int sides[4];
    if (!read_placement(args, &placement)) return NULL;
    edge_rectangle(&placement, sides);
    return Py_BuildValue("iiii", sides[0], sides[1], sides[2], sides[3]);
}

static PyObject *to_frame(PyObject *self, PyObject *args) {
    PyObject *boxes_object;
    edge_placement placement;
    int nominal;
    if (!PyArg_ParseTuple(args, "O&Op", read_placement, &placement, &boxes_object, &nominal)) return NULL;
    held_buffers held = {0};
    Py_buffer *boxes = hold_floats(&held, boxes_object, 2);
    if (!boxes || boxes->readonly || boxes->shape[1] < 4 || boxes->shape[1] > 5)
        return refuse(&held, "the boxes must be Nx4 or Nx5, of float32, and writable");
    const edge_mapping mapping = edge_mapping_of(&placement, nominal);
    for (Py_ssize_t i = 0, columns = boxes->shape[1]; i < boxes->shape[0]; i++)
        (columns == 4 ? edge_box_to_frame : edge_turned_box_to_frame)(&mapping, (float *)boxes->buf + i * columns);
    return release(&held, Py_BuildValue(""));
}

static PyObject *place(PyObject *self, PyObject *args) {
    int frame[2], like[2];
    edge_geometry is;
    if (!PyArg_ParseTuple(args, "(ii)(ii)(iiii)", frame, frame + 1, like, like + 1, is.canvas, is.canvas + 1, &is.imgsz,
                          &is.resize))
        return NULL;
    held_buffers held = {0};
    if (is.resize < EDGE_LETTERBOX || is.resize > EDGE_STRETCH) return refuse(&held, "there is no such resize");
    edge_placement placement;
    edge_fault fault;
    return edge_place(frame, like, &is, &placement, &fault) ? placement_tuple(&placement) : raise_fault(&held, &fault);
}

#define ZONES_RULE "the zones must be whole polygons"

static bool hold_zones(held_buffers *held, PyObject *points, PyObject *sizes, edge_zones *zones) {
    size_t point_count;
    zones->points = hold_records(held, points, sizeof *zones->points, &point_count);
    zones->sizes = hold_records(held, sizes, sizeof *zones->sizes, &zones->count);
    return !PyErr_Occurred() && edge_zones_fit(zones, point_count);
}

static PyObject *view_frame(PyObject *self, PyObject *args) {
    PyObject *framing_object, *points, *sizes;
    int size[2], is_tiled;
    if (!PyArg_ParseTuple(args, "O(OO)(ii)p", &framing_object, &points, &sizes, size, size + 1, &is_tiled)) return NULL;
    held_buffers held = {0};
    size_t count;
    const edge_framing *framing = hold_records(&held, framing_object, sizeof *framing, &count);
    edge_zones zones;
    if (!hold_zones(&held, points, sizes, &zones)) return refuse(&held, ZONES_RULE);
    if (count != 1 || !edge_is_framing(framing)) return refuse(&held, "the framing is out of range");
    edge_frame_view view = {0};
    edge_fault fault;
    if (!edge_find_region(framing, &zones, size, &view, &fault) ||
        !(is_tiled || edge_place_region(framing, size, &view, &fault)))
        return raise_fault(&held, &fault);
    const int *region = view.region;
    return release(&held, Py_BuildValue("(iiii)dN", region[0], region[1], region[2], region[3], view.scale,
                                        placement_tuple(&view.placement)));
}

static PyObject *check_zones_meet(PyObject *self, PyObject *args) {
    PyObject *points, *sizes;
    int region[4];
    if (!PyArg_ParseTuple(args, "(OO)(iiii)", &points, &sizes, region, region + 1, region + 2, region + 3)) return NULL;
    held_buffers held = {0};
    edge_zones zones;
    edge_fault fault;
    if (!hold_zones(&held, points, sizes, &zones)) return refuse(&held, ZONES_RULE);
    return edge_check_zones_meet(&zones, region, &fault) ? release(&held, Py_BuildValue(""))
                                                         : raise_fault(&held, &fault);
}

static PyObject *in_zones(PyObject *self, PyObject *args) {
    PyObject *points, *sizes, *shares_object;
    if (!PyArg_ParseTuple(args, "(OO)O", &points, &sizes, &shares_object)) return NULL;
    held_buffers held = {0};
    edge_zones zones;
    size_t count;
    if (!hold_zones(&held, points, sizes, &zones) || !zones.count) return refuse(&held, ZONES_RULE);
    const double *shares = hold_records(&held, shares_object, zones.count * sizeof *shares, &count);
    if (!shares) return release(&held, NULL);
    bool *answers = malloc(count + 1);
    for (size_t i = 0; answers && i < count; i++) answers[i] = edge_is_in_zones(&zones, NULL, shares + i * zones.count);
    return hand_over(&held, answers, answers, count);
}

static PyObject *large_enough(PyObject *self, PyObject *args) {
    float sides[3];
    double pixel_size[2], least;
    if (!PyArg_ParseTuple(args, "(fff)(dd)d", sides, sides + 1, sides + 2, pixel_size, pixel_size + 1, &least))
        return NULL;
    return PyBool_FromLong(edge_is_large_enough(sides, pixel_size, least));
}

static PyObject *share_within(PyObject *self, PyObject *args) {
    PyObject *corners_object, *polygon_object;
    if (!PyArg_ParseTuple(args, "OO", &corners_object, &polygon_object)) return NULL;
    held_buffers held = {0};
    size_t count;
    const edge_point *polygon = hold_records(&held, polygon_object, sizeof *polygon, &count);
    Py_buffer *four = hold_floats(&held, corners_object, 2);
    if (!four || four->shape[0] != 4 || four->shape[1] != 2)
        return refuse(&held, "the corners must be 4x2, of float32");
    return release(&held, PyFloat_FromDouble(edge_share_within(four->buf, polygon, count)));
}

static PyObject *corners(PyObject *self, PyObject *args) {
    PyObject *boxes_object;
    if (!PyArg_ParseTuple(args, "O", &boxes_object)) return NULL;
    held_buffers held = {0};
    Py_buffer *boxes = hold_floats(&held, boxes_object, 2);
    if (!boxes || boxes->shape[1] != 5) return refuse(&held, "the boxes must be Nx5, of float32");
    size_t count = (size_t)boxes->shape[0];
    float *all = calloc(count + 1, 8 * sizeof *all);
    for (size_t i = 0; all && i < count; i++) edge_corners((float *)boxes->buf + 5 * i, all + 8 * i);
    return hand_over(&held, all, all, count * 8 * sizeof *all);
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
    {"check_picture", check_picture, METH_VARARGS, NULL},
    {"decode_head", decode_head, METH_VARARGS, NULL},
    {"place", place, METH_VARARGS, NULL},
    {"view_frame", view_frame, METH_VARARGS, NULL},
    {"rectangle", rectangle, METH_VARARGS, NULL},
    {"to_frame", to_frame, METH_VARARGS, NULL},
    {"corners", corners, METH_VARARGS, NULL},
    {"share_within", share_within, METH_VARARGS, NULL},
    {"large_enough", large_enough, METH_VARARGS, NULL},
    {"in_zones", in_zones, METH_VARARGS, NULL},
    {"check_zones_meet", check_zones_meet, METH_VARARGS, NULL},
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
    PyObject *created = PyModule_Create(&module), *least = PyFloat_FromDouble(EDGE_LEAST_RELATIVE_SCALE);
    if (created && PyModule_AddObjectRef(created, "LEAST_RELATIVE_SCALE", least) < 0) Py_CLEAR(created);
    Py_XDECREF(least);
    return created;
}
