/* The ops by which rows enter and leave the slots of a shard's arrays. */
#ifndef IDM_KERNELS_STORE_OPS_H
#define IDM_KERNELS_STORE_OPS_H

#include "kernels/backend.h"
#include "kernels/key_ops.h"

IDM_BEGIN_C

/* The weights, and each state. */
enum { IDM_MAX_ROW_ARRAYS = 1 + IDM_MAX_STATES };

/* An array with `bytes` for each slot, which lie at `offset` in a record. Both numbers are even,
 * and `bytes` may be 0. */
typedef struct idm_row_array {
    void *data;
    int64_t bytes, offset;
} idm_row_array;

/* Copies between record i and slots[i] of each array, unless that slot is negative. The slots that
 * are written are distinct. `records` is aligned to 16 bytes, and `stride` is even. */
typedef struct idm_move_rows_args {
    idm_row_array arrays[IDM_MAX_ROW_ARRAYS];
    const int64_t *slots;
    int64_t count;
    void *records;
    int64_t stride;
    bool to_slots;
} idm_move_rows_args;

/* Makes ids[i].id the name of slots[i] in its shard, unless that is the shard's zero row. */
typedef struct idm_name_slots_args {
    const idm_named_id *ids;
    const int64_t *slots;
    int64_t count;
    const idm_shard *shards;
} idm_name_slots_args;

IDM_INLINE void idm_name_slot(const idm_name_slots_args *args, int64_t i) {
    const idm_shard *shard = &args->shards[args->ids[i].shard];
    const int64_t slot = args->slots[i];
    if (slot > 0 || !shard->has_zero_row) shard->names[slot] = args->ids[i].id;
}

typedef struct idm_store_ops {
    void (*move_rows)(idm_backend *backend, const idm_move_rows_args *args);
    void (*name_slots)(idm_backend *backend, const idm_name_slots_args *args);
} idm_store_ops;

extern const idm_store_ops idm_cpu_store_ops, idm_cuda_store_ops;

IDM_END_C

#endif
