/* Each thread has its own share of a step's tasks, and then takes what is left of the others'. So nothing waits for a
 * worker that is late, asleep or lost in a fork, and the result does not depend on who did what. */
#define _POSIX_C_SOURCE 200809L
#include "thread_pool.h"

#include "platform.h"

/* Long enough to bridge the calls of one frame. Waking a worker takes far longer than a step. */
#define SPIN_SECONDS 1e-3
/* This often, between two tasks, a worker offers its core to other programs. Otherwise the system would take the core
 * in the middle of a task, and the whole frame would wait. */
#define TURN_SECONDS 2e-4
/* After so many, the thread that is waited for may need this core. The caller holds on to its core for longer. */
#define WORKER_SPINS 256
#define CALLER_SPINS 4096

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t value;
} counter;

struct edge_job {
    int threads;
    size_t count, scratch_floats;
    edge_step *steps;
    counter *counters; /* for each step, the tasks taken of each thread's share, and then the tasks done */
    float *scratch;
    char apart[CACHE_LINE];  /* workers read the above all the time */
    _Atomic size_t current; /* the step that the caller has reached */
};

typedef struct {
    edge_pool *pool;
    int number;
    thread thread;
    semaphore wake;
    atomic_bool asleep;
} worker;

struct edge_pool {
    _Atomic(edge_job *) job;
    atomic_uint jobs_posted, inside;
    atomic_int callers;
    atomic_bool taken, stopping;
    int64_t process;
    int worker_count;
    worker workers[EDGE_MAX_THREADS];
};

static void relax(unsigned spins, unsigned patience) {
    if (spins < patience)
        spin_pause();
    else
        thread_yield();
}

void edge_free_job(edge_job *job) {
    for (size_t i = 0; job->steps && i < job->count; i++) free(job->steps[i].taps);
    free(job->steps), free_aligned(job->counters), free_aligned(job->scratch), free(job);
}

edge_job *edge_new_job(const edge_record *records, size_t count, const edge_isa *isa, int threads) {
    edge_job *job = malloc(sizeof *job);
    if (!job) return NULL;
    *job = (edge_job){threads, count, 16, calloc(count, sizeof *job->steps), NULL, NULL, {0}, 0};
    bool ok = job->steps;
    for (size_t i = 0; ok && i < count; i++) {
        job->steps[i].is = records[i];
        ok = edge_split_step(&job->steps[i], isa, threads);
        if (job->steps[i].scratch_floats > job->scratch_floats) job->scratch_floats = job->steps[i].scratch_floats;
    }
    job->scratch_floats = (size_t)edge_spaced(1, (int64_t)job->scratch_floats);
    job->counters = allocate_aligned(count * (size_t)(threads + 1) * sizeof(counter));
    job->scratch = allocate_aligned((size_t)threads * job->scratch_floats * sizeof(float));
    if (ok && job->counters && job->scratch) return job;
    edge_free_job(job);
    return NULL;
}

static counter *counters_of(const edge_job *job, size_t step) { return job->counters + step * (size_t)(job->threads + 1); }

static bool is_done(const edge_job *job, size_t step) {
    return counters_of(job, step)[job->threads].value == job->steps[step].tasks;
}

/* Does tasks until none is left to take, or until that tick if it is not 0. False if the time is up. */
static bool do_tasks(const edge_job *job, size_t index, int me, uint64_t until) {
    const edge_step *step = &job->steps[index];
    counter *taken = counters_of(job, index), *done = taken + job->threads;
    float *scratch = job->scratch + (size_t)me * job->scratch_floats;
    if (index + 1 < job->count) __builtin_prefetch(done + 1 + me, 1);
    int64_t mine = 0;
    bool has_time = true;
    for (int turn = 0; has_time && turn < job->threads && (!turn || mine + done->value < step->tasks); turn++) {
        const int owner = (me + turn) % job->threads;
        const int64_t first = edge_ceil_div(step->tasks * owner, job->threads);
        const int64_t end = edge_ceil_div(step->tasks * (owner + 1), job->threads);
        for (int64_t task; has_time && first + taken[owner].value < end && (task = first + taken[owner].value++) < end;) {
            int64_t block = step->spans_first ? task % step->blocks : task / step->spans;
            int64_t span = step->spans_first ? task / step->blocks : task % step->spans;
            step->isa->tasks[step->is.kind](step, block, span, scratch);
            mine++, has_time = !until || ticks() < until;
        }
    }
    if (mine) done->value += mine;
    return has_time;
}

/* One turn of a worker. False once the job has nothing more for it. */
static bool help(const edge_job *job, const edge_pool *pool, int me) {
    const uint64_t until = ticks() + (uint64_t)(TURN_SECONDS * ticks_per_second());
    for (size_t i = job->current; i < job->count; i++) {
        if (me >= job->threads || me + pool->callers > job->threads) return false; /* other callers need this core */
        if (!do_tasks(job, i, me, until)) return true;
        for (unsigned spins = 0; !is_done(job, i); spins++) {
            if (spins == WORKER_SPINS) return true;
            spin_pause();
        }
    }
    return false;
}

static void await_job(worker *self, unsigned seen) {
    edge_pool *pool = self->pool;
    double sleep_at = now() + SPIN_SECONDS;
    for (unsigned spins = 0; pool->jobs_posted == seen; spins++) {
        relax(spins, WORKER_SPINS);
        if (now() < sleep_at) continue;
        self->asleep = true;
        /* Whoever clears the flag first decides: if the poster did, its signal has to be taken. */
        if (pool->jobs_posted == seen || !atomic_exchange(&self->asleep, false)) semaphore_wait(&self->wake);
    }
}

static void worker_main(void *argument) {
    worker *self = argument;
    edge_pool *pool = self->pool;
    set_float_mode(KERNEL_FLOAT_MODE);
    for (unsigned seen = 0;;) {
        await_job(self, seen);
        seen = pool->jobs_posted;
        if (pool->stopping) return;
        /* It gives up its core only while it is outside the job, so that the caller can finish without it. */
        for (bool goes_on = true; goes_on;) {
            pool->inside++;
            edge_job *job = pool->job;
            goes_on = job && help(job, pool, self->number);
            pool->inside--;
            if (goes_on) thread_yield();
        }
    }
}

static void wake_workers(edge_pool *pool) {
    pool->jobs_posted++;
    for (int i = 0; i < pool->worker_count; i++)
        if (atomic_exchange(&pool->workers[i].asleep, false)) semaphore_post(&pool->workers[i].wake);
}

edge_pool *edge_new_pool(int threads) {
    edge_pool *pool = calloc(1, sizeof *pool);
    if (!pool) return NULL;
    pool->process = process_id();
    for (; pool->worker_count < threads - 1; pool->worker_count++) {
        worker *next = &pool->workers[pool->worker_count];
        next->pool = pool, next->number = pool->worker_count + 1;
        if (!semaphore_create(&next->wake)) break;
        if (thread_start(&next->thread, worker_main, next)) continue;
        semaphore_destroy(&next->wake);
        break;
    }
    return pool;
}

void edge_free_pool(edge_pool *pool) {
    if (pool->process == process_id()) {
        pool->stopping = true;
        wake_workers(pool);
        for (int i = 0; i < pool->worker_count; i++) {
            thread_join(&pool->workers[i].thread);
            semaphore_destroy(&pool->workers[i].wake);
        }
    }
    free(pool);
}

void edge_run_job(edge_job *job, edge_pool *pool, double *seconds) {
    for (size_t i = 0; i < job->count * (size_t)(job->threads + 1); i++)
        atomic_store_explicit(&job->counters[i].value, 0, memory_order_relaxed);
    job->current = 0;
    bool has_room = ++pool->callers <= pool->worker_count;
    bool has_help = has_room && pool->process == process_id() && !atomic_exchange(&pool->taken, true);
    if (has_help) {
        pool->job = job;
        wake_workers(pool);
    }
    const uint64_t float_mode = get_float_mode();
    set_float_mode(KERNEL_FLOAT_MODE);
    for (size_t i = 0; i < job->count; atomic_store_explicit(&job->current, ++i, memory_order_release)) {
        if (seconds) seconds[i] -= now();
        do_tasks(job, i, 0, 0);
        for (unsigned spins = 0; !is_done(job, i); spins++) relax(spins, CALLER_SPINS);
        if (seconds) seconds[i] += now();
    }
    set_float_mode(float_mode);
    pool->callers--;
    if (!has_help) return;
    pool->job = NULL;
    for (unsigned spins = 0; pool->inside; spins++) relax(spins, CALLER_SPINS);
    pool->taken = false;
}
