/* Threads, time, aligned memory and the float mode, under the same names on POSIX and Windows. Atomics are C11's. */
#ifndef EDGESDK_PLATFORM_H
#define EDGESDK_PLATFORM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "../processor.h"

#define CACHE_LINE 64

typedef struct thread thread;

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <process.h>
#include <windows.h>

struct thread {
    void (*function)(void *);
    void *argument;
    HANDLE handle;
};
typedef HANDLE semaphore;

static inline unsigned __stdcall thread_entry(void *self) {
    ((thread *)self)->function(((thread *)self)->argument);
    return 0;
}
static inline bool thread_start(thread *self, void (*function)(void *), void *argument) {
    self->function = function, self->argument = argument;
    return (self->handle = (HANDLE)_beginthreadex(NULL, 0, thread_entry, self, 0, NULL)) != NULL;
}
static inline void thread_join(thread *self) { WaitForSingleObject(self->handle, INFINITE), CloseHandle(self->handle); }
static inline void thread_yield(void) { SwitchToThread(); }
static inline bool semaphore_create(semaphore *self) { return (*self = CreateSemaphoreW(NULL, 0, 1, NULL)) != NULL; }
static inline void semaphore_destroy(semaphore *self) { CloseHandle(*self); }
static inline void semaphore_post(semaphore *self) { ReleaseSemaphore(*self, 1, NULL); }
static inline void semaphore_wait(semaphore *self) { WaitForSingleObject(*self, INFINITE); }
static inline int64_t process_id(void) { return GetCurrentProcessId(); }
static inline void *allocate_aligned(size_t bytes) { return _aligned_malloc(bytes, CACHE_LINE); }
static inline void free_aligned(void *memory) { _aligned_free(memory); }
static inline double now(void) {
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count), QueryPerformanceFrequency(&rate);
    return (double)count.QuadPart / (double)rate.QuadPart;
}

#else
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

struct thread {
    void (*function)(void *);
    void *argument;
    pthread_t handle;
};
typedef sem_t semaphore;

static inline void *thread_entry(void *self) {
    ((thread *)self)->function(((thread *)self)->argument);
    return NULL;
}
static inline bool thread_start(thread *self, void (*function)(void *), void *argument) {
    self->function = function, self->argument = argument;
    /* It inherits this mask, which leaves signals to the application's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = !pthread_create(&self->handle, NULL, thread_entry, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}
static inline void thread_join(thread *self) { pthread_join(self->handle, NULL); }
static inline void thread_yield(void) { sched_yield(); }
static inline bool semaphore_create(semaphore *self) { return !sem_init(self, 0, 0); }
static inline void semaphore_destroy(semaphore *self) { sem_destroy(self); }
static inline void semaphore_post(semaphore *self) { sem_post(self); }
static inline void semaphore_wait(semaphore *self) { sem_wait(self); }
static inline int64_t process_id(void) { return getpid(); }
/* `bytes` is a multiple of the cache line. */
static inline void *allocate_aligned(size_t bytes) { return aligned_alloc(CACHE_LINE, bytes); }
static inline void free_aligned(void *memory) { free(memory); }
static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}
#endif

/* The kernels' float mode rounds to nearest, raises no exception, and takes denormal numbers as zero: they would cost
 * a hundred cycles each. */
#ifdef EDGE_X86
#include <xmmintrin.h>

#define KERNEL_FLOAT_MODE 0x9FC0
#define USUAL_FLOAT_MODE 0x1F80
static inline uint64_t get_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline void spin_pause(void) { _mm_pause(); }
/* A clock that is quicker to read than `now`. Its rate is only roughly known. */
static inline uint64_t ticks(void) { return __builtin_ia32_rdtsc(); }
static inline double ticks_per_second(void) { return 2.5e9; }
#else
#define KERNEL_FLOAT_MODE (1 << 24)
#define USUAL_FLOAT_MODE 0
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline void spin_pause(void) { __asm__ volatile("isb"); } /* `yield` takes no time on most cores */
static inline uint64_t ticks(void) {
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
}
static inline double ticks_per_second(void) {
    uint64_t rate;
    __asm__("mrs %0, cntfrq_el0" : "=r"(rate));
    return (double)rate;
}
#endif

#endif
