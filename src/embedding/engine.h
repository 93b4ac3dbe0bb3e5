/* The structs behind embedding.h, which the files of this folder share. */
#ifndef IDM_EMBEDDING_ENGINE_H
#define IDM_EMBEDDING_ENGINE_H

#include "embedding/embedding.h"
#include "embedding/storage.h"
#include "embedding/summands.h"
#include "embedding/workspace.h"

/* A route is the way by which ids reach their rows and the vectors come back. The tables of one
 * kind share one. The first three kinds send whole bags to the owner. On the mapped ones, the owner
 * turns ids into slots. */
typedef enum idm_route_kind {
    IDM_ROUTE_TABLES, /* whole tables, and column slices that need nothing from each other */
    IDM_ROUTE_MAPPED_TABLES,
    IDM_ROUTE_CROSSING,
    IDM_ROUTE_ROWS,
    IDM_ROUTE_MAPPED_ROWS,
    IDM_ROUTE_REPLICAS,
    IDM_ROUTE_KINDS
} idm_route_kind;

typedef struct idm_route idm_route;
typedef struct idm_leg idm_leg;
typedef struct idm_updater idm_updater;
typedef struct idm_count_message idm_count_message;

struct idm_embedding {
    const idm_embedding_spec *spec;
    const idm_placement *plan;
    const idm_context *device;
    const idm_partition *partition;
    idm_backend *backend;
    idm_memory memory;
    idm_storage storage;
    int64_t *columns;         /* by feature: where its vector starts in the output */
    int64_t unit;             /* divides every slice's dim */
    int64_t width;            /* of all vectors of a sample, or with row_per_id of one */
    bool reads_gradient_late; /* some route reads the caller's gradient during the update */
    bool weighted;            /* some feature has weights */
    idm_route *routes[IDM_ROUTE_KINDS];
    int route_count;

    idm_count_message *sent_counts, *told_counts; /* by rank */
    idm_extent *one_each;
    idm_routed
        *ahead; /* the last training batch distributed, while it waits for its forward pass */

    idm_updater *updater;
    uint64_t *digest;
};

/* One rank's samples in a batch. */
typedef struct idm_rank_samples {
    /* Where an owner has them. Each own batch begins a block, which may leave a gap. */
    idm_extent at_owner;
    int64_t quota; /* the most that an own batch may have without an agreement */
} idm_rank_samples;

struct idm_routed {
    idm_embedding *tables;
    idm_workspace space;
    int64_t stride;
    idm_leg *legs[IDM_ROUTE_KINDS]; /* one for each of the tables' routes */

    idm_batch_ids ids;                           /* in backend memory */
    idm_device_buffer offsets, id_copy, weights; /* for ids that came in host memory */
    int64_t samples;                             /* of this rank */
    bool awaits_counts;                          /* staging has queued a download */
    bool has_quotas;                             /* the same on all ranks: its legs' quotas hold */
    idm_status status;                           /* of the staging */
    idm_error error;

    /* These are the same on all ranks, once the counts have been swapped. */
    idm_rank_samples *ranks;
    int64_t owner_samples; /* of all ranks, with the gaps */
    idm_summand *summands; /* in the order of their parts */
    int64_t summand_count;

    int64_t exchange; /* the channel's number for the one that was begun last */
    float *out;
    const float *gradient;
    bool keeps_gradient;
    idm_device_buffer kept_gradient;
    bool wants_weight_gradient;
    float *weight_gradient;
};

IDM_INLINE void idm_routed_stop_waiting(idm_routed *batch) {
    if (batch->tables->ahead == batch) batch->tables->ahead = NULL;
}

/* A rank's samples in a global batch. */
IDM_INLINE idm_extent idm_share_in(const idm_routed *batch, int rank) {
    const idm_batch_ids *ids = &batch->ids;
    return ids->shares ? ids->shares[rank]
                       : idm_samples_of(batch->tables->partition, rank, ids->samples);
}

/* The rows of this rank's output and gradient. */
IDM_INLINE int64_t idm_vectors_in(const idm_routed *batch) {
    return batch->tables->spec->row_per_id ? batch->ids.id_count : batch->samples;
}

/* Whether the owners sort the batch's ids for an update from it alone. */
IDM_INLINE bool idm_routed_sorts(const idm_routed *batch) {
    return !batch->ids.inference_only && !batch->ids.defers_sort;
}

/* Local: refuses so many samples, `stride` apart, if a term could not name each of their vectors.
 */
IDM_NODISCARD idm_status idm_check_vector_count(const idm_embedding *tables, int64_t samples,
                                                int64_t stride, idm_error *error);

/* A bound that the next batches are likely to keep, if this one had `count` ids or rows. */
IDM_INLINE int64_t idm_quota_for(int64_t count) { return count > 0 ? count + count / 16 + 64 : 0; }

/* The state of updates. The result lives in the tables' memory, and is NULL if that runs out. */
idm_updater *idm_updater_create(idm_embedding *tables);
void idm_updater_destroy(idm_updater *updater);

#endif
