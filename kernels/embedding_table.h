/* The ops on embedding tables that a backend provides. Each op is described with its struct of
 * arguments, in the headers that are included here. */
#ifndef IDM_KERNELS_EMBEDDING_TABLE_H
#define IDM_KERNELS_EMBEDDING_TABLE_H

#include "kernels/embedding_ops.h"
#include "kernels/routing_ops.h"
#include "kernels/slice_ops.h"

typedef struct idm_backend idm_backend;

typedef struct idm_embedding_ops {
    /* These give the bytes of scratch that the ops need. They read only the counts and flags of
     * their arguments, and whether there are weights. Forward is offsets and pool; backward is
     * spread, group_bags, group_keys and reduce. */
    int64_t (*forward_scratch)(idm_backend *backend, const idm_bags *bags,
                               const idm_shards *shards);
    int64_t (*backward_scratch)(idm_backend *backend, const idm_bags *bags,
                                const idm_shards *shards);
    int64_t (*scatter_scratch)(idm_backend *backend, const idm_bags *bags,
                               const idm_shards *shards);
    void (*offsets)(idm_backend *backend, const idm_offsets_args *args, void *scratch);
    void (*pool)(idm_backend *backend, const idm_pool_args *args, void *scratch);
    void (*group_bags)(idm_backend *backend, const idm_group_bags_args *args, void *scratch);
    void (*group_keys)(idm_backend *backend, const idm_group_keys_args *args, void *scratch);
    void (*requests)(idm_backend *backend, const idm_requests_args *args);
    void (*gather)(idm_backend *backend, const idm_gather_args *args);
    void (*reduce)(idm_backend *backend, const idm_reduce_args *args, void *scratch);
    void (*spread)(idm_backend *backend, const idm_spread_args *args, void *scratch);
    void (*scatter)(idm_backend *backend, const idm_scatter_args *args, void *scratch);
    void (*store)(idm_backend *backend, const idm_store_args *args);

    void (*shard_starts)(idm_backend *backend, const idm_shard_starts_args *args);
    void (*slice_sums)(idm_backend *backend, const idm_slice_args *args);
    void (*slice_finish)(idm_backend *backend, const idm_slice_args *args);

    int64_t (*pack_scratch)(idm_backend *backend, const idm_pack_args *args);
    void (*count_bags)(idm_backend *backend, const idm_pack_args *args, void *scratch);
    void (*copy_bags)(idm_backend *backend, const idm_pack_args *args);
    void (*copy_entries)(idm_backend *backend, const idm_entries_args *args);
    void (*append)(idm_backend *backend, const idm_append_args *args);
    void (*id_dots)(idm_backend *backend, const idm_id_dots_args *args);
    void (*id_gradient)(idm_backend *backend, const idm_id_gradient_args *args);
} idm_embedding_ops;

#endif
