/* Embedding tables sharded over the ranks. All tables travel in one all-to-all per direction.
 *
 * A batch passes through a handle in this order: stage, distribute, forward, backward. Any number
 * of handles may be live, and none changes a table; idm_embedding_update does. A handle keeps its
 * buffers from one batch to the next, so a steady step allocates nothing.
 *
 * Staging and distribution depend on the ids alone. They run on the routing stream, and the host
 * waits only for that stream, so they can run a step ahead of the rest. */
#ifndef IDM_EMBEDDING_EMBEDDING_H
#define IDM_EMBEDDING_EMBEDDING_H

#include "checkpoint/tensors.h"
#include "embedding/placement.h"
#include "runtime/partition.h"

typedef struct idm_embedding idm_embedding;
typedef struct idm_routed idm_routed;

/* Local: allocates this rank's rows, zeroed. The arguments must outlive the result. */
IDM_NODISCARD idm_status idm_embedding_create(const idm_embedding_spec *spec,
                                              const idm_placement *plan, const idm_context *device,
                                              const idm_partition *partition, idm_embedding **out,
                                              idm_error *error);
/* Destroy the handles first. */
void idm_embedding_destroy(idm_embedding *embedding);

/* Local: queues the drawing of the starting weights. */
void idm_embedding_initialise(idm_embedding *embedding, uint64_t seed);

/* This rank's rows of a slice of a table; perhaps none. */
const idm_shard *idm_embedding_shard(const idm_embedding *embedding, int64_t table, int64_t slice);

/* The key maps of a keyed table, and its place among them; NULL if this rank has no part of it. */
struct idm_key_store *idm_embedding_keys(const idm_embedding *embedding, int64_t table,
                                         int64_t *shard);

/* Local: makes the lookups give up the rows that they have started for new keys. Whoever changes
 * rows outside an update calls it first, and lets none of those lookups train. */
void idm_embedding_drop_holds(idm_embedding *embedding);

/* Local, and waits: follows a change of the spec's `seed`, and drops the holds. */
IDM_NODISCARD idm_status idm_embedding_reseed(idm_embedding *embedding, idm_error *error);

/* Local, and waits: finds the rows of `count` keys that this rank owns, with 0 for an unknown key.
 * With a `step` above 0, unknown keys are admitted and started, and all count as used in it. */
IDM_NODISCARD idm_status idm_embedding_find_keys(idm_embedding *embedding, int64_t table,
                                                 const int64_t *keys, int64_t count, int64_t step,
                                                 int64_t *rows, idm_error *error);

/* Collective, with one status on all ranks: copies the shards of replicated tables to every rank.
 * Whoever writes to shards directly, as a load does, calls it afterwards. */
IDM_NODISCARD idm_status idm_embedding_refresh(idm_embedding *embedding, idm_error *error);

/* From now on, updates add the new weights of this rank's rows to `digest`, unless it is NULL. */
void idm_embedding_set_digest(idm_embedding *embedding, uint64_t *digest);

/* The rows of this rank, for whoever reads or writes them outside a lookup. */
struct idm_storage *idm_embedding_storage(idm_embedding *embedding);

typedef enum idm_ids_place {
    IDM_IDS_ON_BACKEND, /* read in place, until the batch's update has run */
    IDM_IDS_PINNED,     /* pinned host memory, which stays as it is for as long */
    IDM_IDS_TO_COPY     /* host memory, which is free again when staging returns */
} idm_ids_place;

/* This rank's bags of one batch, laid out as idm_bags with a slot for every feature. The ids are in
 * range. `weights` is there if any feature is weighted. */
typedef struct idm_batch_ids {
    int64_t samples; /* of the global batch, or of this rank's own */
    int64_t id_count;
    const int64_t *offsets, *ids;
    const float *weights;
    idm_ids_place place;
    bool inference_only; /* the same on all ranks: nothing is prepared for a backward pass */
    /* The same on all ranks: the update will probably join this batch with others, and then sort
     * their ids together. So the batch's own sort is left out, with the memory that it needs. */
    bool defers_sort;
    /* The batch's own sort waits for its backward pass, which may never come. Replicas and crossing
     * slices are sorted at once all the same, since the ranks agree on room for their rows. */
    bool sorts_late;
    int64_t part, number; /* its place in the sum of gradients, each below 2^15 */
    idm_id_order order;   /* with row_per_id: of the vectors, unless it is that of the ids */
    /* By rank: the shares of a global batch, end to end, or NULL for the default ones. They are
     * read until the batch has been distributed. */
    const idm_extent *shares;
} idm_batch_ids;

/* Whether shares must be cut between blocks, because each rank sums its own samples' gradients. */
bool idm_embedding_needs_whole_blocks(const idm_embedding *embedding);

/* Local: a handle whose output and gradient have `stride` floats from one sample to the next, or
 * with row_per_id from one id to the next, which must be the tables' dim. */
IDM_NODISCARD idm_status idm_routed_create(idm_embedding *embedding, int64_t stride,
                                           idm_routed **out, idm_error *error);
void idm_routed_destroy(idm_routed *batch);

/* Local: returns the routing stream, after making it wait for the handle's last batch. Whoever
 * fills IDM_IDS_ON_BACKEND arrays does so on that stream, or makes it wait for their own. */
idm_backend *idm_routed_stream(idm_routed *batch);

/* Local: starts the handle on a new batch, and queues the counting of its ids by owner. A failure
 * is kept for the next call to report. */
void idm_routed_stage(idm_routed *batch, const idm_batch_ids *ids);

/* An exchange of the caller's, which takes the counts of a distribution along. `swap` is
 * collective: it sends the r-th `bytes` of `sent` to rank r, and fills `received` likewise. If any
 * rank's `status` is a failure, it fails on all, and the distribution ends there. */
typedef struct idm_carrier {
    idm_status (*swap)(void *context, idm_status status, const void *sent, void *received,
                       int64_t bytes, idm_error *error);
    void *context;
} idm_carrier;

enum { IDM_MAX_CARRIED_BYTES = 96 };

/* Collective, with one status on all ranks: waits for the counts, makes room, and queues the
 * exchange of the ids and their sort. A rank that could not stage passes its failure as `status`,
 * described in `error`; the others pass IDM_OK. `carrier` may be NULL. */
IDM_NODISCARD idm_status idm_routed_distribute(idm_routed *batch, idm_status status,
                                               const idm_carrier *carrier, idm_error *error);

/* The calls below are collective. They fail with IDM_ERR_COMM only, unless they say otherwise. */

/* Queues the pooling, and starts the vectors on their way. After the end, a sample's vectors lie
 * side by side, in feature order, at out + sample * stride. The first half can also run out of
 * memory, with one status on all ranks, if a table is keyed or column slices have max_norm. */
IDM_NODISCARD idm_status idm_routed_begin_forward(idm_routed *batch, float *out, idm_error *error);
IDM_NODISCARD idm_status idm_routed_end_forward(idm_routed *batch, idm_error *error);

/* Takes `gradient`, which is laid out like the output, to the owners of the rows. No update may
 * lie between a batch's forward pass and its own update. The gradient must stay as it is until that
 * update has run, unless idm_routed_keep_gradient was called. */
IDM_NODISCARD idm_status idm_routed_begin_backward(idm_routed *batch, const float *gradient,
                                                   idm_error *error);
IDM_NODISCARD idm_status idm_routed_end_backward(idm_routed *batch, idm_error *error);

/* Before the backward pass, with one status on all ranks: asks it for the gradient of this batch's
 * per-id weights too. Its end writes a float for each id to `per_id`, in backend memory; the ids of
 * unweighted features get 0. Fails if no feature is weighted, or if memory runs out. */
IDM_NODISCARD idm_status idm_routed_want_weight_gradient(idm_routed *batch, float *per_id,
                                                         idm_error *error);

/* Local, before the backward pass: makes it copy a gradient that the update would otherwise read.
 * Only a rank that is alone needs the copy. */
IDM_NODISCARD idm_status idm_routed_keep_gradient(idm_routed *batch, idm_error *error);

/* Local, with the same answer on all ranks: whether two distributed batches claim one place in the
 * sum of gradients, and if so, which. */
bool idm_routed_collide(const idm_routed *a, const idm_routed *b, int64_t *part, int64_t *number);

/* Queues one update of the rows that the batches name. Their backward passes have ended, and no two
 * collide. A row's gradient is the tree over parts of the tree over numbers. `updates` holds one
 * entry or one for each table. It can also run out of memory or find the sum too large, with one
 * status on all ranks and no row changed. */
IDM_NODISCARD idm_status idm_embedding_update(idm_embedding *embedding, idm_routed *const *batches,
                                              int64_t count, const idm_update *updates,
                                              int64_t update_count, idm_error *error);

#endif
