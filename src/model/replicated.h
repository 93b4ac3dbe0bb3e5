/* Weights that every rank has in full, trained data-parallel with bits that no rank count changes.
 *
 * Each rank sums the complete subtrees of its blocks. One all-to-all brings every subtree's sum
 * for a slice of the weights to one rank, which finishes the tree and applies the optimizer; a
 * second returns the slices to all. The nondeterministic mode does as data-parallel frameworks do
 * instead: it all-reduces the gradient, and every rank updates every weight. */
#ifndef IDM_MODEL_REPLICATED_H
#define IDM_MODEL_REPLICATED_H

#include "runtime/context.h"
#include "runtime/memory.h"
#include "runtime/partition.h"

typedef struct idm_replicated {
    int64_t size; /* floats in each array; a whole number of slices */
    float *weights;
    float *state[IDM_MAX_STATES]; /* only this rank's slice is current, until it is gathered */
    float *partials;              /* [this rank's subtree][size], for the caller to fill */
    /* The nondeterministic mode, if set before the first update. The caller then fills one partial,
     * with the gradient of all of this rank's samples if it has any. */
    bool allreduce;

    const idm_context *device;
    const idm_partition *partition;
    int64_t slice;
    idm_repack_args repack; /* from `partials` to the order they are sent in */
    float *received;        /* [subtree of any rank][slice] */
    float *gradient;        /* of the weights that this rank updates; NULL unless it is kept */
    int64_t received_subtrees;
    const uint32_t *first_blocks;
    idm_extent *sends, *receives;
} idm_replicated;

/* Local: allocates at least `size` zeroed weights in `memory`, which then has the status. */
void idm_replicated_init(idm_replicated *self, int64_t size, idm_optimizer optimizer,
                         const idm_context *device, const idm_partition *partition,
                         idm_memory *memory);

/* Local: makes room in the channel for the calls below, which fail with IDM_ERR_COMM only. */
IDM_NODISCARD idm_status idm_replicated_reserve(const idm_replicated *self, idm_error *error);

/* The weights that this rank answers for, also in the nondeterministic mode. The ranks' do not
 * overlap. */
idm_extent idm_replicated_own_slice(const idm_replicated *self);

/* Local: from now on, an update leaves its finished gradient of that slice in the result, which is
 * in `memory`. NULL if there is no room. */
float *idm_replicated_keep_gradient(idm_replicated *self, idm_memory *memory);

/* Collective, in this order: they apply the gradient of a global batch of `samples`. An exchange is
 * under way between each and the next. This rank's slice is current after the second. */
IDM_NODISCARD idm_status idm_replicated_begin_update(idm_replicated *self, int64_t samples,
                                                     idm_error *error);
IDM_NODISCARD idm_status idm_replicated_apply(idm_replicated *self, const idm_update *update,
                                              idm_error *error);
IDM_NODISCARD idm_status idm_replicated_end_update(idm_replicated *self, idm_error *error);

/* Collective: makes all of the state current on every rank. */
IDM_NODISCARD idm_status idm_replicated_gather_state(idm_replicated *self, idm_error *error);

/* Collective: gives every rank rank 0's `array`, which is the weights or a state. */
IDM_NODISCARD idm_status idm_replicated_broadcast(idm_replicated *self, float *array,
                                                  idm_error *error);

#endif
