/* Several callers share one pool, each with a job of its own, while workers fall asleep and wake. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "thread_pool.h"

enum { SIDE = 192, FLOATS = SIDE * SIDE, STEPS = 6, THREADS = 4, CALLERS = 3, RUNS = 60 };

static edge_view matrix(int64_t offset, bool is_turned) {
    return (edge_view){EDGE_ARENA, offset, {1, 1, 1, SIDE, SIDE}, {0, 0, 0, is_turned ? 1 : SIDE, is_turned ? SIDE : 1},
                       0, NULL};
}

/* Each step transposes the result of the one before, so every task reads what other threads wrote. */
static void *call(void *pool) {
    float *arena = calloc(2 * FLOATS, sizeof *arena);
    edge_space spaces[3] = {[EDGE_ARENA] = {arena, 2 * FLOATS}};
    edge_record records[STEPS];
    for (int i = 0; i < STEPS; i++) {
        records[i] = (edge_record){.kind = EDGE_MAP, .in = matrix(i % 2 * FLOATS, true),
                                   .out = matrix((i + 1) % 2 * FLOATS, false)};
        if (edge_bind_step(&records[i], spaces, &edge_isa_reference)) abort();
    }
    edge_job *job = edge_new_job(records, STEPS, &edge_isa_reference, THREADS);
    for (int run = 0; run < RUNS; run++) {
        for (int i = 0; i < FLOATS; i++) arena[i] = (float)(i + run);
        edge_run_job(job, pool, NULL);
        for (int i = 0; i < FLOATS; i++)
            if (arena[i] != (float)(i + run)) abort();
        nanosleep(&(struct timespec){0, run % 4 * 1000000}, NULL);
    }
    edge_free_job(job), free(arena);
    return NULL;
}

int main(void) {
    for (int callers = 1; callers <= CALLERS; callers++) {
        edge_pool *pool = edge_new_pool(THREADS);
        pthread_t threads[CALLERS];
        for (int i = 0; i < callers; i++) pthread_create(&threads[i], NULL, call, pool);
        for (int i = 0; i < callers; i++) pthread_join(threads[i], NULL);
        edge_free_pool(pool);
    }
    puts("no race");
}
