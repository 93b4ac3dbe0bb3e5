/* Host arrays counted in int64_t. Release them with free(). */
#ifndef IDM_BASE_ALLOC_H
#define IDM_BASE_ALLOC_H

#include <stdlib.h>

#include "base/integers.h"

/* Zeroed; NULL means failure even for no elements. */
static inline void *idm_calloc(int64_t count, size_t size) {
    return calloc((size_t)idm_max(count, 1), size);
}

/* The capacity to grow to: with room to spare, so that sizes which wander stop allocating. */
static inline int64_t idm_with_headroom(int64_t needed) {
    return idm_size_add(needed, needed / 2 + 256);
}

#endif
