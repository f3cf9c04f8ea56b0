/* Each thread has its own share of a step's tasks, and then takes what is left of the others'. So nothing waits for a
 * helper that is late, asleep or lost in a fork, and the result does not depend on who did what. */
#define _POSIX_C_SOURCE 200809L
#include "crew.h"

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
/* Long enough to bridge the calls of one frame. Waking a helper takes far longer than a step. */
#define LINGER_SECONDS 1e-3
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
    edge_crew *crew;
    int number;
    pthread_t thread;
    sem_t alarm;
    atomic_bool asleep;
} helper;

struct edge_crew {
    _Atomic(edge_job *) job;
    atomic_uint jobs_posted, inside;
    atomic_int callers;
    atomic_bool taken, dismissed;
    pid_t process;
    int helper_count;
    helper helpers[EDGE_MAX_THREADS];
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

edge_job *edge_new_job(const edge_record *records, size_t count, const edge_level *level, int threads) {
    edge_job *job = malloc(sizeof *job);
    if (!job) return NULL;
    *job = (edge_job){threads, count, 16, calloc(count, sizeof *job->steps), NULL, NULL};
    bool ok = job->steps;
    for (size_t i = 0; ok && i < count; i++) {
        job->steps[i].is = records[i];
        ok = edge_split_step(&job->steps[i], level, threads);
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
        step->level->tasks[step->is.kind](step, block, span, scratch);
    }
    return done;
}

static void work(const edge_job *job, const edge_crew *crew, int me, double *seconds) {
    unsigned float_mode = _mm_getcsr();
    _mm_setcsr(FLOAT_MODE);
    float *scratch = job->scratch + (size_t)me * job->scratch_floats;
    for (size_t i = 0; i < job->count; i++) {
        if (me && me + crew->callers > job->threads) break; /* other callers need this core */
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

static void await_job(helper *self, unsigned seen) {
    edge_crew *crew = self->crew;
    double bedtime = now() + LINGER_SECONDS;
    for (unsigned spins = 0; crew->jobs_posted == seen; spins++) {
        relax(spins);
        if (now() < bedtime) continue;
        self->asleep = true;
        /* Whoever clears the flag first decides: if the poster did, its signal has to be taken. */
        if (crew->jobs_posted == seen || !atomic_exchange(&self->asleep, false)) sem_wait(&self->alarm);
    }
}

static void *serve(void *argument) {
    helper *self = argument;
    edge_crew *crew = self->crew;
    for (unsigned seen = 0;;) {
        await_job(self, seen);
        seen = crew->jobs_posted;
        if (crew->dismissed) return NULL;
        crew->inside++;
        edge_job *job = crew->job;
        if (job && self->number < job->threads) work(job, crew, self->number, NULL);
        crew->inside--;
    }
}

static void call_helpers(edge_crew *crew) {
    crew->jobs_posted++;
    for (int i = 0; i < crew->helper_count; i++)
        if (atomic_exchange(&crew->helpers[i].asleep, false)) sem_post(&crew->helpers[i].alarm);
}

edge_crew *edge_new_crew(int threads) {
    edge_crew *crew = calloc(1, sizeof *crew);
    if (!crew) return NULL;
    crew->process = getpid();
    /* Helpers inherit this mask, which leaves signals to the application's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; crew->helper_count < threads - 1; crew->helper_count++) {
        helper *next = &crew->helpers[crew->helper_count];
        next->crew = crew, next->number = crew->helper_count + 1;
        if (sem_init(&next->alarm, 0, 0) || pthread_create(&next->thread, NULL, serve, next)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return crew;
}

void edge_free_crew(edge_crew *crew) {
    if (crew->process == getpid()) {
        crew->dismissed = true;
        call_helpers(crew);
        for (int i = 0; i < crew->helper_count; i++) {
            pthread_join(crew->helpers[i].thread, NULL);
            sem_destroy(&crew->helpers[i].alarm);
        }
    }
    free(crew);
}

void edge_run_job(edge_job *job, edge_crew *crew, double *seconds) {
    for (size_t i = 0; i < job->count * (size_t)(job->threads + 1); i++)
        atomic_store_explicit(&job->counters[i].value, 0, memory_order_relaxed);
    bool has_room = ++crew->callers <= crew->helper_count;
    bool has_help = has_room && crew->process == getpid() && !atomic_exchange(&crew->taken, true);
    if (has_help) {
        crew->job = job;
        call_helpers(crew);
    }
    work(job, crew, 0, seconds);
    crew->callers--;
    if (!has_help) return;
    crew->job = NULL;
    for (unsigned spins = 0; crew->inside; spins++) relax(spins);
    crew->taken = false;
}
