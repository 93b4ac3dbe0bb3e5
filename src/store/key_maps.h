/* The fields of idm_key_store, which only the files of this folder use. */
#ifndef IDM_STORE_KEY_MAPS_H
#define IDM_STORE_KEY_MAPS_H

#include "store/key_store.h"

/* The memory behind one idm_key_map. */
typedef struct idm_map_arrays {
    idm_growing buckets, keys, steps, counts, free, oldest;
    int64_t removed_at_rebuild; /* no more than the counter was then */
    int64_t put;                /* keys since the last reset */
} idm_map_arrays;

struct idm_key_store {
    idm_key_store_spec spec;
    idm_backend *backend;
    idm_mapped_table *tables, *tables_on_backend;
    idm_map_arrays *arrays;     /* by map: 2 * shard, plus 1 for the waiting keys */
    idm_device_buffer counters; /* mirrored, by map */
    /* By shard: how many keys all claims so far could add, and those that have ended. */
    int64_t *promised, *settled;

    idm_eviction_args eviction;
    bool has_max_rows;
    idm_extent *sends, *receives; /* of the bins, by rank */
};

/* Lists the maps that evict, and allocates what their passes need. */
void idm_prepare_eviction(idm_key_store *store, idm_memory *memory);

#endif
