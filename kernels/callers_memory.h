/* How both backends take memory from the allocator of a context's caller. */
#ifndef IDM_KERNELS_CALLERS_MEMORY_H
#define IDM_KERNELS_CALLERS_MEMORY_H

#include "base/error.h"
#include "kernels/backend.h"

/* Kernels load whole vectors, so misaligned memory is given back and counts as a refusal. */
static inline void *idm_take_callers_memory(idm_backend *backend, idm_memory_kind kind,
                                            int64_t bytes) {
    const idm_allocator *allocator = backend->allocator;
    void *memory = allocator->allocate(allocator->state, kind, idm_max(bytes, 1), backend->stream);
    if ((uintptr_t)memory % IDM_ALLOCATION_ALIGNMENT == 0) return memory;
    allocator->release(allocator->state, kind, memory);
    backend->got_misaligned_memory = true;
    return NULL;
}

static inline IDM_NODISCARD idm_status idm_check_callers_memory(const idm_backend *backend,
                                                                idm_error *error) {
    if (!backend->got_misaligned_memory) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "the allocator returned memory that is not aligned to %d bytes",
                    IDM_ALLOCATION_ALIGNMENT);
}

#endif
