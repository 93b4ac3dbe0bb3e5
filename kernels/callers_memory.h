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

/* Memory from an allocator grows only by a copy, so it grows by a quarter if there is room. */
static inline bool idm_extend_by_copy(idm_backend *backend, idm_growing *array, int64_t bytes) {
    if (bytes <= array->bytes) return true;
    int64_t taken = idm_max(bytes, array->bytes + array->bytes / 4);
    void *larger = backend->ops->allocate(backend, taken);
    if (!larger && taken > bytes) larger = backend->ops->allocate(backend, taken = bytes);
    if (!larger) return false;
    backend->ops->copy(backend, larger, array->data, array->bytes);
    backend->ops->release(backend, array->data);
    array->data = larger;
    array->bytes = taken;
    return true;
}

static inline IDM_NODISCARD idm_status idm_check_callers_memory(const idm_backend *backend,
                                                                idm_error *error) {
    if (!backend->got_misaligned_memory) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "the allocator returned memory that is not aligned to %d bytes",
                    IDM_ALLOCATION_ALIGNMENT);
}

#endif
