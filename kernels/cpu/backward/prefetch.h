#ifndef IDM_KERNELS_CPU_BACKWARD_PREFETCH_H
#define IDM_KERNELS_CPU_BACKWARD_PREFETCH_H

#include "kernels/cpu/cpu.h"

/* Prefetches a row, or enough of a long one for the CPU to follow the rest by itself. */
IDM_INLINE void idm_prefetch_start(const void *row, int64_t bytes) {
    enum { ENOUGH = 16 * IDM_LINE };
    bytes = idm_min(idm_loaded_bytes(bytes), ENOUGH);
    for (int64_t at = 0; at < bytes; at += IDM_LINE) idm_prefetch_line((const char *)row + at);
    idm_prefetch_line((const char *)row + bytes - 1);
}

#endif
