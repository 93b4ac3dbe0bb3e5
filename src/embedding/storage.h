/* The values of the tables that one rank holds. */
#ifndef IDM_EMBEDDING_STORAGE_H
#define IDM_EMBEDDING_STORAGE_H

#include "checkpoint/tensors.h"
#include "embedding/placement.h"
#include "store/cache.h"

/* The name of a table's weights in a checkpoint, which also keys its random streams. */
#define IDM_WEIGHTS_NAME "tables.%s.weight"

typedef struct idm_storage {
    const idm_embedding_spec *spec;
    const idm_placement *plan;
    const idm_context *device;
    int64_t *first_slice; /* by table, and last the count of slices */
    idm_shard *shards;    /* by slice; those of other ranks have no rows */
    idm_shard *copies;    /* by table: all of the weights, if it is replicated */
    idm_growing *growing; /* [table][the weights, then each state], for keyed tables */
    idm_staging staging;
    idm_cache *cache;          /* NULL unless this rank holds rows of a cached table */
    idm_cached_shard **cached; /* by table; NULL unless this rank holds it behind the cache */
} idm_storage;

/* Allocates this rank's rows, zeroed, in `memory`, which then has the status. */
void idm_storage_init(idm_storage *self, const idm_embedding_spec *spec, const idm_placement *plan,
                      const idm_context *device, idm_memory *memory);

/* Local: follows the call above, and gives the cached tables their arrays. */
IDM_NODISCARD idm_status idm_storage_add_caches(idm_storage *self, idm_error *error);

void idm_storage_release(idm_storage *self);

/* Local: makes room for so many rows of a keyed table on this rank. The shard's arrays may move,
 * even if this fails. */
IDM_NODISCARD idm_status idm_storage_grow(idm_storage *self, int64_t table, int64_t rows,
                                          idm_error *error);

/* Local: these copy rows of a shard's weights, or of that `state` of theirs, between their places
 * and host memory, where they lie end to end in their stored type. `rows` lists the shard's own
 * numbers, which a write must not repeat; if it is NULL, they run from `first`. Both calls come
 * after all queued work, wait for their end, and use a few MiB whatever the count. */
IDM_NODISCARD idm_status idm_storage_read(idm_storage *self, int64_t table, int64_t slice,
                                          int state, const int64_t *rows, int64_t first,
                                          int64_t count, void *values, idm_error *error);
IDM_NODISCARD idm_status idm_storage_write(idm_storage *self, int64_t table, int64_t slice,
                                           int state, const int64_t *rows, int64_t first,
                                           int64_t count, const void *values, idm_error *error);

/* The same on all ranks. A cached table's arrays have slots, and only some of its rows. */
IDM_INLINE bool idm_storage_is_cached(const idm_storage *self, int64_t table) {
    return self->plan[table].cache_bytes > 0;
}

/* The key of the random stream that a table has for `purpose`. */
uint64_t idm_table_key(uint64_t seed, idm_purpose purpose, const idm_table_spec *table);

IDM_INLINE int64_t idm_stored_slices(const idm_storage *self, int64_t table) {
    return self->first_slice[table + 1] - self->first_slice[table];
}

IDM_INLINE const idm_shard *idm_stored_shard(const idm_storage *self, int64_t table,
                                             int64_t slice) {
    return &self->shards[self->first_slice[table] + slice];
}

void idm_storage_draw(const idm_storage *self, uint64_t seed);

#endif
