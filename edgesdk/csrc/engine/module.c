/* edgesdk._engine: the native back end's kernels and threads. _engine.pyi has the signatures. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "loading.h"

/* A job, and the memory that its steps point into. */
typedef struct {
    edge_job *job;
    size_t steps;
    Py_buffer arena, constants;
} held_job;

static PyObject *list_isas(PyObject *self, PyObject *unused) {
    const edge_isa *isas[EDGE_MOST_ISAS];
    int count = edge_supported_isas(isas);
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        const edge_isa *isa = isas[i];
        PyObject *item = Py_BuildValue("siiiiii", isa->name, isa->lanes, isa->most_vectors, isa->sign_offset,
                                       isa->pairs_products, isa->has_dot_product, isa->multiplies_halves);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static bool is_thread_count(int threads) { return threads >= 1 && threads <= EDGE_MAX_THREADS; }

static void free_pool(PyObject *capsule) { edge_free_pool(PyCapsule_GetPointer(capsule, "pool")); }

static PyObject *new_pool(PyObject *self, PyObject *args) {
    int threads;
    if (!PyArg_ParseTuple(args, "i", &threads)) return NULL;
    if (!is_thread_count(threads)) return PyErr_Format(PyExc_ValueError, "a thread pool cannot have %d threads", threads);
    edge_pool *pool = edge_new_pool(threads);
    if (!pool) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(pool, "pool", free_pool);
    if (!capsule) edge_free_pool(pool);
    return capsule;
}

static void release(held_job *held) {
    if (held->job) edge_free_job(held->job);
    PyBuffer_Release(&held->arena), PyBuffer_Release(&held->constants);
    free(held);
}

static void free_job(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, "job")); }

/* Sets an error unless it leaves a job in `held`. */
static void bind(held_job *held, const char *table, size_t table_bytes, const edge_isa *isa, int threads) {
    held->steps = table_bytes / sizeof(edge_record);
    bool is_aligned = ((uintptr_t)held->arena.buf | (uintptr_t)held->constants.buf) % sizeof(float) == 0;
    if (!isa || !is_thread_count(threads) || !held->steps || table_bytes % sizeof(edge_record) || !is_aligned) {
        PyErr_SetString(PyExc_ValueError, "a job takes whole records, aligned memory, an instruction set and 1 to 64 threads");
        return;
    }
    edge_space spaces[3] = {
        [EDGE_ARENA] = {held->arena.buf, held->arena.len / (Py_ssize_t)sizeof(float)},
        [EDGE_CONSTANTS] = {held->constants.buf, held->constants.len / (Py_ssize_t)sizeof(float)},
    };
    size_t step;
    const char *fault;
    held->job = edge_load_job(table, held->steps, spaces, isa, threads, &step, &fault);
    if (fault)
        PyErr_Format(PyExc_ValueError, "step %zu cannot run: %s", step, fault);
    else if (!held->job)
        PyErr_NoMemory();
}

static PyObject *new_job(PyObject *self, PyObject *args) {
    const char *table, *isa;
    Py_ssize_t table_bytes;
    int threads;
    held_job *held = calloc(1, sizeof *held);
    if (!held) return PyErr_NoMemory();
    if (!PyArg_ParseTuple(args, "y#w*y*si", &table, &table_bytes, &held->arena, &held->constants, &isa, &threads)) {
        free(held);
        return NULL;
    }
    bind(held, table, (size_t)table_bytes, edge_isa_named(isa), threads);
    PyObject *capsule = held->job ? PyCapsule_New(held, "job", free_job) : NULL;
    if (!capsule) release(held);
    return capsule;
}

static PyObject *run(PyObject *self, PyObject *args) {
    PyObject *job_capsule, *pool_capsule;
    int timed = 0;
    if (!PyArg_ParseTuple(args, "OO|p", &job_capsule, &pool_capsule, &timed)) return NULL;
    held_job *held = PyCapsule_GetPointer(job_capsule, "job");
    edge_pool *pool = held ? PyCapsule_GetPointer(pool_capsule, "pool") : NULL;
    if (!pool) return NULL;
    double *seconds = timed ? calloc(held->steps, sizeof *seconds) : NULL;
    if (timed && !seconds) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    edge_run_job(held->job, pool, seconds);
    Py_END_ALLOW_THREADS
    size_t bytes = timed ? held->steps * sizeof *seconds : 0;
    PyObject *result = PyBytes_FromStringAndSize((char *)seconds, (Py_ssize_t)bytes);
    free(seconds);
    return result;
}

static PyMethodDef methods[] = {
    {"instruction_sets", list_isas, METH_NOARGS, NULL},
    {"new_pool", new_pool, METH_VARARGS, NULL},
    {"new_job", new_job, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "edgesdk._engine", .m_methods = methods};

PyMODINIT_FUNC PyInit__engine(void) { return PyModule_Create(&module); }
