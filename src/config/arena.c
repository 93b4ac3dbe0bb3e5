#include "config/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/integers.h"

struct idm_arena {
    idm_arena *earlier;
    max_align_t contents[];
};

void *idm_arena_alloc(idm_arena **arena, int64_t count, size_t size) {
    const int64_t bytes = idm_size_add(idm_size_mul(count, (int64_t)size), IDM_SIZE_OF(idm_arena));
    idm_arena *block = calloc(1, (size_t)bytes);
    if (!block) return NULL;
    block->earlier = *arena;
    *arena = block;
    return block->contents;
}

char *idm_arena_format(idm_arena **arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : idm_arena_alloc(arena, (int64_t)length + 1, 1);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void idm_arena_destroy(idm_arena *arena) {
    while (arena) {
        idm_arena *earlier = arena->earlier;
        free(arena);
        arena = earlier;
    }
}
