#define _GNU_SOURCE
#include "system.h"

#include <errno.h>

#include "../engine/platform.h"

#ifdef _WIN32
#include <io.h>

FILE *edge_open_file(const char *path, uint64_t *bytes) {
    /* A path that is not UTF-8 is in the program's own code page, as one from `main` is. */
    const UINT page = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0) ? CP_UTF8 : CP_ACP;
    const int length = MultiByteToWideChar(page, 0, path, -1, NULL, 0);
    wchar_t *wide = calloc((size_t)length + 1, sizeof *wide);
    errno = ENOENT;
    FILE *file = wide && *path && MultiByteToWideChar(page, 0, path, -1, wide, length) ? _wfopen(wide, L"rbN") : NULL;
    free(wide);
    if (file) *bytes = (uint64_t)_filelengthi64(_fileno(file));
    return file;
}

void *edge_allocate(size_t bytes) { return allocate_aligned(bytes + !bytes); }

edge_cores edge_count_cores(void) {
    DWORD_PTR allowed = 0, all;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) || !allowed) allowed = 1;
    edge_cores cores = {__builtin_popcountll(allowed), 0};
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD bytes = sizeof parts;
    if (!GetLogicalProcessorInformation(parts, &bytes)) bytes = 0;
    for (size_t i = 0; i < bytes / sizeof *parts; i++)
        cores.physical += parts[i].Relationship == RelationProcessorCore && (parts[i].ProcessorMask & allowed);
    if (!cores.physical) cores.physical = cores.usable;
    return cores;
}

#else
#include <sys/mman.h>
#include <sys/stat.h>

#define HUGE_PAGE (2 << 20)

FILE *edge_open_file(const char *path, uint64_t *bytes) {
    struct stat facts;
    if (stat(path, &facts)) return NULL;
    errno = S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
    FILE *file = S_ISREG(facts.st_mode) ? fopen(path, "rbe") : NULL;
    if (file && !fstat(fileno(file), &facts)) *bytes = (uint64_t)facts.st_size; /* it may have been replaced since */
    return file;
}

/* With small pages, weights take twice as long to load. */
void *edge_allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? CACHE_LINE : HUGE_PAGE, bytes + !bytes)) return NULL;
    if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

/* The first or the second number of a file; -1 if there is none. */
static long number_in(const char *path, int place) {
    long numbers[2];
    FILE *file = fopen(path, "re");
    const int count = file ? fscanf(file, "%ld %ld", numbers, numbers + 1) : 0;
    if (file) fclose(file);
    return place < count ? numbers[place] : -1;
}

edge_cores edge_count_cores(void) {
    cpu_set_t allowed, first_threads;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return (edge_cores){1, 1};
    CPU_ZERO(&first_threads);
    for (int number = 0; number < CPU_SETSIZE; number++) {
        if (!CPU_ISSET(number, &allowed)) continue;
        char path[96];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", number);
        const long first = number_in(path, 0);
        CPU_SET(first < 0 || first >= CPU_SETSIZE ? number : first, &first_threads);
    }
    edge_cores cores = {CPU_COUNT(&allowed), CPU_COUNT(&first_threads)};
    /* A container's quota, in version 2 of control groups or in version 1. */
    long quota = number_in("/sys/fs/cgroup/cpu.max", 0), period = number_in("/sys/fs/cgroup/cpu.max", 1);
    if (quota < 0) {
        quota = number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
        period = number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
    }
    if (quota > 0 && period > 0 && quota / period < cores.usable)
        cores.usable = quota < period ? 1 : (int)(quota / period);
    return cores;
}
#endif

void edge_free(void *memory) { free_aligned(memory); }
