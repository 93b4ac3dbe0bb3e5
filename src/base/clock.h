#ifndef IDM_BASE_CLOCK_H
#define IDM_BASE_CLOCK_H

#include <time.h>

/* Seconds from an arbitrary start; never goes back. */
static inline double idm_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
