/* The key maps of the mapped tables that a rank has on one route, and the room that they need.
 *
 * The maps live in backend memory, and the host learns their sizes a step or two late. It bounds
 * them by a size that it has seen, plus the keys that it has since promised room for. */
#ifndef IDM_STORE_KEY_STORE_H
#define IDM_STORE_KEY_STORE_H

#include "kernels/key_ops.h"
#include "runtime/context.h"
#include "runtime/memory.h"

typedef struct idm_key_store idm_key_store;

/* The store tells its owner when a shard needs more rows, or its keys have moved. The owner makes
 * room for `rows`, which may be no more than before, and takes `keys` as their names. */
typedef struct idm_row_keeper {
    idm_status (*grow)(void *context, int64_t shard, int64_t rows, int64_t *keys, idm_error *error);
    void *context;
} idm_row_keeper;

typedef struct idm_key_store_spec {
    const idm_context *device;
    const idm_mapped_table *tables; /* by shard, with empty maps */
    const char *const *names;       /* by shard; they outlive the store */
    int64_t shard_count;
    int64_t row_bytes; /* about those of the widest row, with its state */
    bool is_row_wise;  /* all ranks have a part of each table */
    idm_row_keeper keeper;
} idm_key_store_spec;

/* Local. The result lives in `memory`, and is NULL if that runs out. Destroy it before `memory`. */
idm_key_store *idm_key_store_create(const idm_key_store_spec *spec, idm_memory *memory);
void idm_key_store_destroy(idm_key_store *store);

/* The list of tables, in backend memory. */
const idm_mapped_table *idm_key_store_tables(const idm_key_store *store);

/* A host copy of a map's description, which holds until the store next makes room. */
const idm_key_map *idm_key_map_of(const idm_key_store *store, int64_t shard, bool waiting);

/* One batch's claim to room. Its arrays are by shard. */
typedef struct idm_key_claim {
    idm_key_counters *seen; /* two for each shard, in pinned memory */
    int64_t *settled;       /* the promises that `seen` takes in */
    int64_t *promised;
} idm_key_claim;

/* Returns a claim that lives in `memory`, which has the status. */
idm_key_claim idm_key_claim_create(const idm_key_store *store, idm_memory *memory);

/* Queues the download of the maps' sizes on the backend's stream. */
void idm_key_claim_begin(const idm_key_store *store, idm_key_claim *claim);

/* Local, once that has ended: makes room for the distinct keys in a batch's `tallies`, which are in
 * host memory. It waits for the backend only if a map must grow. It may be called again. */
IDM_NODISCARD idm_status idm_key_claim_room(idm_key_store *store, idm_key_claim *claim,
                                            const uint32_t *tallies, idm_error *error);

/* Ends the claim, once the batch's last op has been queued. */
void idm_key_claim_settle(idm_key_store *store, idm_key_claim *claim);

/* Collective if the store is row-wise: queues the evictions that follow the update `step`. Fails
 * with IDM_ERR_COMM only. */
IDM_NODISCARD idm_status idm_key_store_evict(idm_key_store *store, int32_t step, idm_error *error);

/* The calls below are local, take host memory, and wait for the backend. */

/* Points `counters` at two for each shard: those of its rows, and of its waiting keys. */
IDM_NODISCARD idm_status idm_key_store_count(idm_key_store *store,
                                             const idm_key_counters **counters, idm_error *error);

/* Makes the rows that are started from now on draw from other streams, one for each shard. */
IDM_NODISCARD idm_status idm_key_store_reseed(idm_key_store *store,
                                              uint64_t (*init_key)(const void *context,
                                                                   int64_t shard),
                                              const void *context, idm_error *error);

/* Empties a shard's maps, and makes room for so many rows and waiting keys. Its totals become
 * `totals`, in which admitted - evicted must be the rows that will be put. No lookup may hold a
 * row: see idm_embedding_drop_holds. */
IDM_NODISCARD idm_status idm_key_store_reset(idm_key_store *store, int64_t shard, int64_t rows,
                                             int64_t waiting, idm_key_totals totals,
                                             idm_error *error);

/* Continues a reset with `count` distinct keys, within its room. They get the numbers 1, 2 and so
 * on, in the order given. Steps are at least 1. Keys with `counts` are those that wait. */
IDM_NODISCARD idm_status idm_key_store_put(idm_key_store *store, int64_t shard, const int64_t *keys,
                                           const int32_t *steps, const uint32_t *counts,
                                           int64_t count, idm_error *error);

/* Ends a reset, after which the keys can be found. */
IDM_NODISCARD idm_status idm_key_store_finish_reset(idm_key_store *store, int64_t shard,
                                                    idm_error *error);

#endif
