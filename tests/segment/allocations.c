#include "tests/segment/allocations.h"

#include <stdatomic.h>
#include <sys/types.h>

static _Atomic int64_t allocations;

int64_t allocations_so_far(void) { return allocations; }

#define COUNTED(result, name, parameters, arguments)                                               \
    result __real_##name parameters;                                                               \
    result __wrap_##name parameters {                                                              \
        allocations++;                                                                             \
        return __real_##name arguments;                                                            \
    }

COUNTED(void *, malloc, (size_t bytes), (bytes))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t bytes), (old, bytes))
COUNTED(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
COUNTED(int, posix_memalign, (void **out, size_t alignment, size_t bytes), (out, alignment, bytes))
COUNTED(void *, mmap, (void *at, size_t bytes, int protection, int flags, int file, off_t offset),
        (at, bytes, protection, flags, file, offset))
