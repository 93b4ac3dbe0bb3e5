/* Embedding tables sharded over the ranks. All tables travel in one all-to-all per direction. */
#ifndef IDM_EMBEDDING_EMBEDDING_H
#define IDM_EMBEDDING_EMBEDDING_H

#include "checkpoint/tensors.h"
#include "embedding/placement.h"
#include "runtime/partition.h"

typedef struct idm_embedding idm_embedding;

/* This rank's bags of one global batch, in host memory, laid out as idm_bags with a slot for every
 * feature. The ids are in range. `weights` is there if any feature is weighted. */
typedef struct idm_lookup {
    int64_t global_samples;
    const int64_t *offsets, *ids;
    const float *weights;
    bool pinned; /* the arrays are, and they stay as they are until the next wait */
} idm_lookup;

/* Local: allocates this rank's rows, zeroed. The arguments must outlive the result. */
IDM_NODISCARD idm_status idm_embedding_create(const idm_embedding_spec *spec,
                                              const idm_placement *plan, const idm_context *device,
                                              const idm_partition *partition, idm_embedding **out,
                                              idm_error *error);
void idm_embedding_destroy(idm_embedding *embedding);

/* Local: queues the drawing of the starting weights. */
void idm_embedding_initialise(idm_embedding *embedding, uint64_t seed);

/* This rank's rows of a slice of a table; perhaps none. */
const idm_shard *idm_embedding_shard(const idm_embedding *embedding, int64_t table, int64_t slice);

/* Collective, with one status on all ranks: copies the shards of replicated tables to every rank.
 * Whoever writes to shards directly, as a load does, calls it afterwards. */
IDM_NODISCARD idm_status idm_embedding_refresh(idm_embedding *embedding, idm_error *error);

/* From now on, updates add the new weights of this rank's rows to `digest`, unless it is NULL. */
void idm_embedding_set_digest(idm_embedding *embedding, uint64_t *digest);

/* Adds every table's weights to `list`, or that `state` of theirs if the optimizer has it. */
void idm_embedding_list_tensors(const idm_embedding *embedding, int state, idm_tensor_list *list);

/* Collective, with one status on all ranks: queues the pooling of this rank's samples, and starts
 * the vectors on their way. On the host backend the lookup's arrays are read again by the update;
 * on others they are free after the end, unless pinned. */
IDM_NODISCARD idm_status idm_embedding_begin_forward(idm_embedding *embedding,
                                                     const idm_lookup *lookup, float *out,
                                                     int64_t stride, idm_error *error);

/* The calls below that return a status are collective, and fail with IDM_ERR_COMM only. */

/* Then a sample's vectors lie side by side, in feature order, at out + sample * stride. */
IDM_NODISCARD idm_status idm_embedding_end_forward(idm_embedding *embedding, float *out,
                                                   idm_error *error);

/* Queues the part of the update that needs no gradient, at any time before it. */
void idm_embedding_sort(idm_embedding *embedding);

/* These take `gradient`, which is laid out like the output, to the owners of the rows. */
IDM_NODISCARD idm_status idm_embedding_begin_backward(idm_embedding *embedding, float *gradient,
                                                      idm_error *error);
IDM_NODISCARD idm_status idm_embedding_end_backward(idm_embedding *embedding, idm_error *error);

/* Then this queues the update of the rows that the last forward named. */
IDM_NODISCARD idm_status idm_embedding_update(idm_embedding *embedding, const float *gradient,
                                              const idm_update *update, idm_error *error);

#endif
