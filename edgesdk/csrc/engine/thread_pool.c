/* Each thread has its own share of a step's tasks, and then takes what is left of the others'. So nothing waits for a
 * worker that is late, asleep or lost in a fork, and the result does not depend on who did what. */
#define _POSIX_C_SOURCE 200809L
#include "thread_pool.h"

#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CACHE_LINE 64
/* Long enough to bridge the calls of one frame. Waking a worker takes far longer than a step. */
#define SPIN_SECONDS 1e-3
#define SPINS_BEFORE_YIELD 256
/* Flush denormal results and inputs to zero: they cost a hundred cycles each. Exceptions stay masked. */
#define FLOAT_MODE 0x9FC0

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t value;
} counter;

struct edge_job {
    int threads;
    size_t count, scratch_floats;
    edge_step *steps;
    counter *counters; /* for each step, the tasks taken of each thread's share, and then the tasks done */
    float *scratch;
};

typedef struct {
    edge_pool *pool;
    int number;
    pthread_t thread;
    sem_t wake;
    atomic_bool asleep;
} worker;

struct edge_pool {
    _Atomic(edge_job *) job;
    atomic_uint jobs_posted, inside;
    atomic_int callers;
    atomic_bool taken, stopping;
    pid_t process;
    int worker_count;
    worker workers[EDGE_MAX_THREADS];
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* With more threads than cores, the one that is waited for needs this core. */
static void relax(unsigned spins) {
    if (spins < SPINS_BEFORE_YIELD)
        _mm_pause();
    else
        sched_yield();
}

void edge_free_job(edge_job *job) {
    for (size_t i = 0; job->steps && i < job->count; i++) free(job->steps[i].taps);
    free(job->steps), free(job->counters), free(job->scratch), free(job);
}

edge_job *edge_new_job(const edge_record *records, size_t count, const edge_isa *isa, int threads) {
    edge_job *job = malloc(sizeof *job);
    if (!job) return NULL;
    *job = (edge_job){threads, count, 16, calloc(count, sizeof *job->steps), NULL, NULL};
    bool ok = job->steps;
    for (size_t i = 0; ok && i < count; i++) {
        job->steps[i].is = records[i];
        ok = edge_split_step(&job->steps[i], isa, threads);
        if (job->steps[i].scratch_floats > job->scratch_floats) job->scratch_floats = job->steps[i].scratch_floats;
    }
    job->scratch_floats = (size_t)edge_spaced(1, (int64_t)job->scratch_floats);
    job->counters = aligned_alloc(CACHE_LINE, count * (size_t)(threads + 1) * sizeof(counter));
    job->scratch = aligned_alloc(CACHE_LINE, (size_t)threads * job->scratch_floats * sizeof(float));
    if (ok && job->counters && job->scratch) return job;
    edge_free_job(job);
    return NULL;
}

static int64_t do_share(const edge_job *job, const edge_step *step, counter *taken, int owner, float *scratch) {
    int64_t first = edge_ceil_div(step->tasks * owner, job->threads), done = 0;
    int64_t end = edge_ceil_div(step->tasks * (owner + 1), job->threads);
    for (int64_t task; first + taken->value < end && (task = first + taken->value++) < end; done++) {
        int64_t block = step->spans_first ? task % step->blocks : task / step->spans;
        int64_t span = step->spans_first ? task / step->blocks : task % step->spans;
        step->isa->tasks[step->is.kind](step, block, span, scratch);
    }
    return done;
}

static void work(const edge_job *job, const edge_pool *pool, int me, double *seconds) {
    unsigned float_mode = _mm_getcsr();
    _mm_setcsr(FLOAT_MODE);
    float *scratch = job->scratch + (size_t)me * job->scratch_floats;
    for (size_t i = 0; i < job->count; i++) {
        if (me && me + pool->callers > job->threads) break; /* other callers need this core */
        const edge_step *step = &job->steps[i];
        counter *taken = job->counters + i * (size_t)(job->threads + 1), *done = taken + job->threads;
        if (i + 1 < job->count) __builtin_prefetch(done + 1 + me, 1);
        if (seconds) seconds[i] -= now();
        int64_t mine = 0;
        for (int turn = 0; turn < job->threads && (!turn || mine + done->value < step->tasks); turn++) {
            int owner = (me + turn) % job->threads;
            mine += do_share(job, step, taken + owner, owner, scratch);
        }
        if (mine) done->value += mine;
        for (unsigned spins = 0; done->value < step->tasks; spins++) relax(spins);
        if (seconds) seconds[i] += now();
    }
    _mm_setcsr(float_mode);
}

static void await_job(worker *self, unsigned seen) {
    edge_pool *pool = self->pool;
    double sleep_at = now() + SPIN_SECONDS;
    for (unsigned spins = 0; pool->jobs_posted == seen; spins++) {
        relax(spins);
        if (now() < sleep_at) continue;
        self->asleep = true;
        /* Whoever clears the flag first decides: if the poster did, its signal has to be taken. */
        if (pool->jobs_posted == seen || !atomic_exchange(&self->asleep, false)) sem_wait(&self->wake);
    }
}

static void *worker_main(void *argument) {
    worker *self = argument;
    edge_pool *pool = self->pool;
    for (unsigned seen = 0;;) {
        await_job(self, seen);
        seen = pool->jobs_posted;
        if (pool->stopping) return NULL;
        pool->inside++;
        edge_job *job = pool->job;
        if (job && self->number < job->threads) work(job, pool, self->number, NULL);
        pool->inside--;
    }
}

static void wake_workers(edge_pool *pool) {
    pool->jobs_posted++;
    for (int i = 0; i < pool->worker_count; i++)
        if (atomic_exchange(&pool->workers[i].asleep, false)) sem_post(&pool->workers[i].wake);
}

edge_pool *edge_new_pool(int threads) {
    edge_pool *pool = calloc(1, sizeof *pool);
    if (!pool) return NULL;
    pool->process = getpid();
    /* Workers inherit this mask, which leaves signals to the application's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pool->worker_count < threads - 1; pool->worker_count++) {
        worker *next = &pool->workers[pool->worker_count];
        next->pool = pool, next->number = pool->worker_count + 1;
        if (sem_init(&next->wake, 0, 0) || pthread_create(&next->thread, NULL, worker_main, next)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool;
}

void edge_free_pool(edge_pool *pool) {
    if (pool->process == getpid()) {
        pool->stopping = true;
        wake_workers(pool);
        for (int i = 0; i < pool->worker_count; i++) {
            pthread_join(pool->workers[i].thread, NULL);
            sem_destroy(&pool->workers[i].wake);
        }
    }
    free(pool);
}

void edge_run_job(edge_job *job, edge_pool *pool, double *seconds) {
    for (size_t i = 0; i < job->count * (size_t)(job->threads + 1); i++)
        atomic_store_explicit(&job->counters[i].value, 0, memory_order_relaxed);
    bool has_room = ++pool->callers <= pool->worker_count;
    bool has_help = has_room && pool->process == getpid() && !atomic_exchange(&pool->taken, true);
    if (has_help) {
        pool->job = job;
        wake_workers(pool);
    }
    work(job, pool, 0, seconds);
    pool->callers--;
    if (!has_help) return;
    pool->job = NULL;
    for (unsigned spins = 0; pool->inside; spins++) relax(spins);
    pool->taken = false;
}
