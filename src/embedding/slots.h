/* The one place where an owner's ids become slots, for the tables of a mapped route.
 *
 * The distribution lists a batch's distinct ids, which needs no table. The forward pass finds their
 * rows. It may start rows for new keys, which the batch holds, and which nothing but training
 * lookups can see. The update admits them, or else the batch gives them up. */
#ifndef IDM_EMBEDDING_SLOTS_H
#define IDM_EMBEDDING_SLOTS_H

#include "embedding/selection.h"
#include "store/key_store.h"

typedef struct idm_slots idm_slots;

/* A mapped route's way from ids to slots. */
typedef struct idm_mapping {
    idm_embedding *tables;
    idm_route_features *own; /* its shards and its layout follow the tables' growth */
    idm_key_store *keys;
    bool any_keyed, any_waits;
    idm_slots *holders; /* a list of the batches that are between their forward pass and update */

    idm_cached_shard **cached; /* by shard; NULL unless this rank has one behind the cache */
    int64_t moves_seen;        /* of the cache's arrays */
    /* The same on all ranks and routes: some table is cached, and some table is keyed as well. */
    bool beside_caches, fetches_twice;
} idm_mapping;

/* The result lives in the tables' memory, which has the status. Destroy it even after a failure. */
idm_mapping *idm_mapping_create(idm_embedding *tables, idm_route_features *own, bool is_row_wise);
void idm_mapping_destroy(idm_mapping *mapping);

/* As idm_embedding_reseed. */
IDM_NODISCARD idm_status idm_mapping_reseed(idm_mapping *mapping, idm_error *error);

/* Makes every batch give up the rows that it holds. */
void idm_mapping_drop_holds(idm_mapping *mapping);

/* Collective: ends the update `step`, whose batches have been committed, with the evictions. */
IDM_NODISCARD idm_status idm_mapping_end_update(idm_mapping *mapping, int32_t step,
                                                idm_error *error);

/* As idm_embedding_find_keys. */
IDM_NODISCARD idm_status idm_mapping_find(idm_mapping *mapping, int64_t shard, const int64_t *keys,
                                          int64_t count, int64_t step, int64_t *slots,
                                          idm_error *error);

/* One batch's ids on a mapped route. */
struct idm_slots {
    idm_mapping *mapping;
    idm_workspace *space;
    idm_key_args args; /* `out` has each id's slot */
    idm_key_claim claim;
    bool holds;
    idm_slots *next_holder;
    idm_device_buffer named, firsts, numbers, set, distinct, rows, marks, fresh, out;
    idm_device_buffer tallies; /* mirrored */

    /* With a cache, `distinct` and `rows` are mirrored, as are the distinct ids' slots. */
    idm_device_buffer cached;
    idm_lease lease;
    bool is_fetched; /* the same on all ranks: the forward pass will find its rows in slots */
};

/* The result lives in the workspace's memory, and is NULL if that runs out. */
idm_slots *idm_slots_create(idm_mapping *mapping, idm_workspace *space);

void idm_slots_reserve(idm_slots *slots, int64_t count);

/* Queues the listing of the distinct ids on the routing stream. They are those of `bags`, or
 * without any, those that have arrived in `named`. */
void idm_slots_list(idm_slots *slots, const idm_bags *bags, bool trains);

/* Local, once the listing has ended: makes room for the batch's new keys. */
IDM_NODISCARD idm_status idm_slots_prepare(idm_slots *slots, idm_error *error);

/* Queues the finding of the rows. A batch that trains holds them from then on. */
void idm_slots_find_rows(idm_slots *slots);

/* Follows that, and any fetch: queues the writing of the slots, which the routing stream then waits
 * for. With `as_keys`, they are written as keys of the route's layout. */
void idm_slots_resolve(idm_slots *slots, bool as_keys);

/* Writes such keys again, if the layout has changed since. */
void idm_slots_follow_layout(idm_slots *slots);

/* One of these ends a batch that trains. The first is local, and fails if a cache has no room for
 * the rows that it has admitted, which leaves the table unusable. The second accepts any batch, and
 * NULL. */
IDM_NODISCARD idm_status idm_slots_commit(idm_slots *slots, int32_t step, idm_error *error);
void idm_slots_drop(idm_slots *slots);

#endif
