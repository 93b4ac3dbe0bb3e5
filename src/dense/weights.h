/* Data-parallel weights and their optimizer. Every rank has all of the weights in one flat array.
 *
 * A rank updates the slices whose gradients the sum over ranks brings to it, and then sends them to
 * the others. The nondeterministic mode does as data-parallel frameworks do instead: it all-reduces
 * the gradient, and every rank updates every weight. */
#ifndef IDM_DENSE_WEIGHTS_H
#define IDM_DENSE_WEIGHTS_H

#include "dense/rank_sum.h"
#include "runtime/context.h"

typedef struct idm_dense_weights {
    /* The caller fills its partials. With `allreduce` there is one bucket and one partial: the
     * gradient of all of this rank's samples, if it has any. */
    idm_rank_sum sum;
    bool allreduce;
    float *values;                /* sum.size floats, as in each state */
    float *state[IDM_MAX_STATES]; /* only this rank's slices are current, until it is gathered */
    float *gradient;              /* of the weights that this rank updates; NULL unless kept */

    double clip_norm;            /* 0 for none, and then the rest is NULL */
    struct idm_squares *squares; /* of each rank's part of the gradient */
    float *factor;
    idm_extent *sends, *receives; /* by rank */
} idm_dense_weights;

/* Local: allocates at least `size` zeroed weights in `memory`, which then has the status. The
 * caller then cuts the sum into buckets, and makes room for it in the channel. */
void idm_dense_weights_init(idm_dense_weights *weights, int64_t size, idm_optimizer optimizer,
                            const idm_context *context, idm_partition partition, bool allreduce,
                            idm_memory *memory);

/* Local: from now on an update keeps its finished gradient in `memory`, which has the status. */
void idm_dense_weights_keep_gradient(idm_dense_weights *weights, idm_memory *memory);

/* Local: unless `norm` is 0, an update scales a gradient with a larger norm down to that one. */
void idm_dense_weights_clip(idm_dense_weights *weights, double norm, idm_memory *memory);

/* The room that the channel needs for an update. */
int64_t idm_dense_weights_channel_bytes(const idm_dense_weights *weights);

/* The kept gradient of this rank's slice of a bucket. */
float *idm_dense_weights_gradient(const idm_dense_weights *weights, int bucket);

/* The calls below are collective, and fail only with IDM_ERR_COMM. */

/* An update sends each bucket of the gradient of a global batch of `samples`, in order, then
 * applies them all, then ends. Exchanges are under way until then, but this rank's slices are
 * current once they are applied. */
IDM_NODISCARD idm_status idm_dense_weights_send(idm_dense_weights *weights, int bucket,
                                                int64_t samples, idm_error *error);
IDM_NODISCARD idm_status idm_dense_weights_apply(idm_dense_weights *weights,
                                                 const idm_update *update, idm_error *error);
IDM_NODISCARD idm_status idm_dense_weights_end_update(idm_dense_weights *weights, idm_error *error);

/* Makes all of the state current on every rank. */
IDM_NODISCARD idm_status idm_dense_weights_gather_state(idm_dense_weights *weights,
                                                        idm_error *error);

#endif
