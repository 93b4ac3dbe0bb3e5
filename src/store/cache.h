/* One rank's cache for shards that do not fit on its device. It turns rows into slots.
 *
 * The host keeps the directory for every backend. A fetch brings in the rows that a lookup names,
 * on the routing stream, and they stay until its update. A row that has never changed is stored
 * nowhere, and is drawn when it is needed. A shard gets more slots than its budget only if the
 * lookups in flight need them. All calls are local. */
#ifndef IDM_STORE_CACHE_H
#define IDM_STORE_CACHE_H

#include "store/staging.h"

typedef struct idm_cache idm_cache;
typedef struct idm_cached_shard idm_cached_shard;

/* Rows that no slot holds go to a file in `directory`. Without one, a GPU's go to host memory for
 * as long as that lasts. `staging` must outlive the cache. */
IDM_NODISCARD idm_status idm_cache_create(idm_staging *staging, const char *directory,
                                          idm_cache **out, idm_error *error);
void idm_cache_destroy(idm_cache *cache);

/* Puts `shard`, which has no arrays yet, behind the cache. Its arrays then have slots in place of
 * rows, and take `budget` bytes, with `row_bytes` in the weights and each state. Shards that
 * have a zero row are keyed: they start small, pool their budgets, and keep row 0 in slot 0. The
 * slots' names are the caller's to write. */
IDM_NODISCARD idm_status idm_cache_add(idm_cache *cache, idm_shard *shard, const int64_t *row_bytes,
                                       int64_t budget, idm_cached_shard **out, idm_error *error);

/* Gives a keyed shard so many rows. They start as zeros. */
IDM_NODISCARD idm_status idm_cached_grow(idm_cached_shard *self, int64_t rows, idm_error *error);

/* Before any other use: the rows start with these weights, and not with zeros. */
void idm_cached_draw(idm_cached_shard *self, uint64_t key, float center, float bound);

/* One array's values of some rows, end to end in host memory. */
typedef struct idm_row_values {
    int array;           /* 0 for the weights, and then each state */
    const int64_t *rows; /* NULL for the rows from `first` on */
    int64_t first, count;
    char *values;
} idm_row_values;

/* Reads the values, or `writes` them to distinct rows, wherever each row is. */
IDM_NODISCARD idm_status idm_cached_access(idm_cached_shard *self, const idm_row_values *values,
                                           bool writes, idm_error *error);

/* Keeps a training lookup's rows in their slots. Start it zeroed. */
typedef struct idm_lease {
    struct idm_lease *next;
    uint32_t since; /* the number of its fetch, or 0 */
} idm_lease;

/* The rows that a lookup names, in host memory. Entry i names rows[i] of shards[ids[i].shard], or
 * if that is NULL, of a shard that is whole on the device, where the row is its own slot. */
typedef struct idm_wanted_rows {
    int64_t count;
    const idm_named_id *ids;
    const int64_t *rows;
    idm_cached_shard *const *shards;
    int64_t *slots; /* written */
} idm_wanted_rows;

/* Fetches `count` lists for one lookup. With a lease, the rows stay until it ends, and count as
 * changed. Without, they stay for the work that the backend gets before the next fetch.
 * After a failure, no row has lost its value. */
IDM_NODISCARD idm_status idm_cache_fetch(idm_cache *cache, const idm_wanted_rows *lists, int count,
                                         idm_lease *lease, idm_error *error);

/* Starts to read from the file what a fetch of these lists, with that lease, will need. */
void idm_cache_announce(idm_cache *cache, const idm_wanted_rows *lists, int count,
                        const idm_lease *lease);

/* Ends a lease, if it is held. The backend must have got all work on its rows. */
void idm_cache_end_lease(idm_cache *cache, idm_lease *lease);

/* Rises whenever a shard's arrays move. */
int64_t idm_cache_moves(const idm_cache *cache);

#endif
