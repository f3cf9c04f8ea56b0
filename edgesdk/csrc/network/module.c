/* edgesdk._network: the native back end's kernels and threads. _network.pyi has the signatures. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "crew.h"

/* A job, and the memory that its steps point into. */
typedef struct {
    edge_job *job;
    size_t steps;
    Py_buffer arena, constants;
} held_job;

/* The reference first and the fastest last. Returns how many. */
static int supported_levels(const edge_level *levels[3]) {
    int count = 0;
    levels[count++] = &edge_level_reference;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) levels[count++] = &edge_level_avx2;
    if (__builtin_cpu_supports("avx512f")) levels[count++] = &edge_level_avx512;
    return count;
}

static PyObject *list_levels(PyObject *self, PyObject *unused) {
    const edge_level *levels[3];
    int count = supported_levels(levels);
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *item = Py_BuildValue("sii", levels[i]->name, levels[i]->lanes, levels[i]->most_vectors);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static const edge_level *level_named(const char *name) {
    const edge_level *levels[3];
    for (int i = supported_levels(levels); i-- > 0;)
        if (!strcmp(levels[i]->name, name)) return levels[i];
    return NULL;
}

static bool is_thread_count(int threads) { return threads >= 1 && threads <= EDGE_MAX_THREADS; }

static void free_crew(PyObject *capsule) { edge_free_crew(PyCapsule_GetPointer(capsule, "crew")); }

static PyObject *new_crew(PyObject *self, PyObject *args) {
    int threads;
    if (!PyArg_ParseTuple(args, "i", &threads)) return NULL;
    if (!is_thread_count(threads)) return PyErr_Format(PyExc_ValueError, "a crew cannot have %d threads", threads);
    edge_crew *crew = edge_new_crew(threads);
    if (!crew) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(crew, "crew", free_crew);
    if (!capsule) edge_free_crew(crew);
    return capsule;
}

static void release(held_job *held) {
    if (held->job) edge_free_job(held->job);
    PyBuffer_Release(&held->arena), PyBuffer_Release(&held->constants);
    free(held);
}

static void free_job(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, "job")); }

/* Sets an error unless it leaves a job in `held`. */
static void bind(held_job *held, const char *table, size_t table_bytes, const edge_level *level, int threads) {
    held->steps = table_bytes / sizeof(edge_record);
    bool is_aligned = ((uintptr_t)held->arena.buf | (uintptr_t)held->constants.buf) % sizeof(float) == 0;
    if (!level || !is_thread_count(threads) || !held->steps || table_bytes % sizeof(edge_record) || !is_aligned) {
        PyErr_SetString(PyExc_ValueError, "a job takes whole records, aligned memory, a level and 1 to 64 threads");
        return;
    }
    edge_space spaces[3] = {
        [EDGE_ARENA] = {held->arena.buf, held->arena.len / (Py_ssize_t)sizeof(float)},
        [EDGE_CONSTANTS] = {held->constants.buf, held->constants.len / (Py_ssize_t)sizeof(float)},
    };
    edge_record *records = malloc(table_bytes);
    if (records) {
        memcpy(records, table, table_bytes);
        size_t good = 0;
        while (good < held->steps && edge_bind_step(&records[good], spaces, level)) good++;
        if (good == held->steps)
            held->job = edge_new_job(records, held->steps, level, threads);
        else
            PyErr_Format(PyExc_ValueError, "step %zu does not fit its buffers", good);
    }
    if (!held->job && !PyErr_Occurred()) PyErr_NoMemory();
    free(records);
}

static PyObject *new_job(PyObject *self, PyObject *args) {
    const char *table, *level;
    Py_ssize_t table_bytes;
    int threads;
    held_job *held = calloc(1, sizeof *held);
    if (!held) return PyErr_NoMemory();
    if (!PyArg_ParseTuple(args, "y#w*y*si", &table, &table_bytes, &held->arena, &held->constants, &level, &threads)) {
        free(held);
        return NULL;
    }
    bind(held, table, (size_t)table_bytes, level_named(level), threads);
    PyObject *capsule = held->job ? PyCapsule_New(held, "job", free_job) : NULL;
    if (!capsule) release(held);
    return capsule;
}

static PyObject *run(PyObject *self, PyObject *args) {
    PyObject *job_capsule, *crew_capsule;
    int timed = 0;
    if (!PyArg_ParseTuple(args, "OO|p", &job_capsule, &crew_capsule, &timed)) return NULL;
    held_job *held = PyCapsule_GetPointer(job_capsule, "job");
    edge_crew *crew = held ? PyCapsule_GetPointer(crew_capsule, "crew") : NULL;
    if (!crew) return NULL;
    double *seconds = timed ? calloc(held->steps, sizeof *seconds) : NULL;
    if (timed && !seconds) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    edge_run_job(held->job, crew, seconds);
    Py_END_ALLOW_THREADS
    size_t bytes = timed ? held->steps * sizeof *seconds : 0;
    PyObject *result = PyBytes_FromStringAndSize((char *)seconds, (Py_ssize_t)bytes);
    free(seconds);
    return result;
}

static PyMethodDef methods[] = {
    {"levels", list_levels, METH_NOARGS, NULL},
    {"new_crew", new_crew, METH_VARARGS, NULL},
    {"new_job", new_job, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "edgesdk._network", .m_methods = methods};

PyMODINIT_FUNC PyInit__network(void) { return PyModule_Create(&module); }
