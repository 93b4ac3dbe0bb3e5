/* Many allocations that are released together. An empty arena is a NULL pointer. */
#ifndef IDM_CONFIG_ARENA_H
#define IDM_CONFIG_ARENA_H

#include <stddef.h>
#include <stdint.h>

typedef struct idm_arena idm_arena;

/* Zeroed; NULL without memory. */
void *idm_arena_alloc(idm_arena **arena, int64_t count, size_t size);

/* NULL without memory. */
char *idm_arena_format(idm_arena **arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void idm_arena_destroy(idm_arena *arena);

#endif
