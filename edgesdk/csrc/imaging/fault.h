/* Why a frame was not inspected. Python raises it as an error, and the C library returns it as a status. */
#ifndef EDGESDK_FAULT_H
#define EDGESDK_FAULT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#include "../library/include/edgesdk.h"

typedef struct {
    int status;
    char message[1024];
} edge_fault;

/* Always false, so that a check can return it. */
#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
static inline bool edge_fail(edge_fault *fault, int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->message, sizeof fault->message, format, arguments);
    va_end(arguments);
    fault->status = status;
    return false;
}

static inline bool edge_no_memory(edge_fault *fault) {
    return edge_fail(fault, EDGESDK_NO_MEMORY, "There is not enough memory.");
}

#endif
