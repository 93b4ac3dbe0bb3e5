/* Lets a context take its memory from the caller, such as from PyTorch's pool. */
#ifndef IDEMBED_ALLOCATOR_H
#define IDEMBED_ALLOCATOR_H

#include <stddef.h>
#include <stdint.h>

#include "idembed/status.h"

IDM_BEGIN_C

typedef enum idm_memory_kind {
    IDM_DEVICE_MEMORY, /* the GPU's memory, or ordinary memory on the CPU */
    IDM_PINNED_MEMORY  /* page-locked host memory; only a GPU's context asks for it */
} idm_memory_kind;

enum { IDM_ALLOCATION_ALIGNMENT = 256 };

/* The caller's source of memory for tables, weights and buffers. The library's small records on the
 * host still come from malloc. The callbacks run on the thread that called the library. Zero the
 * struct, and set `size` to its sizeof. */
typedef struct idm_allocator {
    size_t size;
    /* Returns at least one byte, aligned to IDM_ALLOCATION_ALIGNMENT and with any contents, or NULL
     * if there is no room. The memory is first used in the order of `stream`. */
    void *(*allocate)(void *state, idm_memory_kind kind, int64_t bytes, void *stream);
    /* The library's work on the memory has ended by then. */
    void (*release)(void *state, idm_memory_kind kind, void *memory);
    /* Optional: how much device memory `allocate` can still give, for a pool that holds more than
     * the device reports as free. */
    int64_t (*available_bytes)(void *state);
    void *state;
} idm_allocator;

IDM_END_C

#endif
