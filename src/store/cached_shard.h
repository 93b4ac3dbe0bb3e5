/* The structs behind cache.h, and the steps of a fetch that concern one shard. */
#ifndef IDM_STORE_CACHED_SHARD_H
#define IDM_STORE_CACHED_SHARD_H

#include "store/backing.h"
#include "store/cache.h"

/* The parts of a row's entry in the directory. */
#define IDM_ROW_IS_STORED 0x80000000u  /* the backing has it, though perhaps an older value */
#define IDM_ROW_WAS_REUSED 0x40000000u /* since the clock's hand last passed it */
#define IDM_SLOT_BITS                                                                              \
    0x3fffffffu /* its slot plus 1; 0 for none, and all ones while it is wanted                    \
                 */

/* The numbers of the last fetches that named a slot's row. They wrap around, and skip 0. */
typedef struct idm_slot_use {
    uint32_t used;    /* in a free slot: the next free slot */
    uint32_t trained; /* 0 while the row has the value that it came with */
} idm_slot_use;

struct idm_cache {
    idm_staging *staging;
    idm_backing *backing;
    idm_cached_shard *shards; /* a list */
    int64_t pooled_budget;    /* what the keyed shards may still take */
    int64_t moves;

    idm_lease *leases;
    const idm_lease *announced; /* whose rows are being read ahead; it is only compared */
    bool has_spared;            /* the last fetch left those pages in the page cache */
    uint32_t now;               /* the number of the last fetch */
    uint32_t oldest;            /* that of the oldest lease when the last fetch began, or its own */
    /* A row stays if it was used, or trained, at most so many fetches ago. */
    uint32_t used_age, trained_age;
    idm_marker *last_fetch; /* on the backend's stream */

    int64_t *chunk_rows; /* has room for a chunk */
};

struct idm_cached_shard {
    idm_cache *cache;
    idm_cached_shard *next;
    idm_shard *shard;
    idm_growing memory[IDM_MAX_ROW_ARRAYS], names;

    idm_row_array arrays[IDM_MAX_ROW_ARRAYS];
    int64_t stride; /* of a record, which is a row's arrays end to end */
    idm_row_segments segments;
    uint64_t draw_key;
    float center, bound;

    int64_t rows;
    uint32_t *directory; /* by row */
    uint64_t *resident;  /* a bit for each row that has a slot */
    int64_t hand;        /* the row at which the next sweep begins */

    int64_t slots, slots_taken; /* those from `slots_taken` on have never had a row */
    idm_slot_use *uses;
    int64_t freed; /* the length of the list that begins with `first_freed` */
    uint32_t first_freed;

    int64_t *missing; /* the rows that this fetch must bring in */
    int64_t missing_count, missing_capacity;
};

/* A row's slot, or -1. */
IDM_INLINE int64_t idm_slot_in(uint32_t entry) { return (int64_t)(entry & IDM_SLOT_BITS) - 1; }

IDM_INLINE int64_t idm_free_slots(const idm_cached_shard *self) {
    return self->slots - self->slots_taken + self->freed;
}

IDM_INLINE idm_threads *idm_cache_threads(const idm_cache *cache) {
    return cache->staging->device->threads;
}

void idm_cached_destroy(idm_cached_shard *self);

/* Gives the shard's arrays so many slots, which keep their contents. It waits for both streams. */
IDM_NODISCARD idm_status idm_cached_resize(idm_cached_shard *self, int64_t slots, idm_error *error);

/* Makes at least `count` slots free, by eviction or else by adding some. */
IDM_NODISCARD idm_status idm_cached_make_room(idm_cached_shard *self, int64_t count,
                                              idm_error *error);

/* Fills each record of a chunk for which the cache's `chunk_rows` has a row, from the backing or
 * with its starting values. Without `draws`, starting weights are left out. It changes
 * `chunk_rows`. */
IDM_NODISCARD idm_status idm_cached_load(idm_cached_shard *self, const idm_chunk *chunk, bool draws,
                                         bool was_announced, idm_error *error);

/* Writes those records to the backing. */
IDM_NODISCARD idm_status idm_cached_store(idm_cached_shard *self, const idm_chunk *chunk,
                                          idm_error *error);

#endif
