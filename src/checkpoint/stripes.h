/* Every placement of a tensor, as one pattern: stripe i is on rank (owner + i) % ranks, and has the
 * same few of each `period` of the tensor's values. A period is a row if the tensor is in slices,
 * one row for each rank if it is spread, and otherwise all of it. A tensor in ranges has a stripe,
 * perhaps empty, for each rank, and its owner is rank 0. */
#ifndef IDM_CHECKPOINT_STRIPES_H
#define IDM_CHECKPOINT_STRIPES_H

#include "checkpoint/tensors.h"

/* A stripe has `width` values of each period, from `first` on. */
typedef struct idm_stripe {
    int64_t period, first, width;
} idm_stripe;

IDM_INLINE bool idm_tensor_has_copies(const idm_tensor *tensor) {
    return tensor->slices > 1 && tensor->slice_cols == 0;
}

/* Returns the number of stripes to transfer: one replica when saving, and every replica when
 * loading. */
IDM_INLINE int64_t idm_stripe_count(const idm_tensor *tensor, int ranks, bool saving) {
    if (tensor->ranges) return ranks;
    if (idm_tensor_has_copies(tensor)) return saving ? 1 : idm_min(tensor->slices, ranks);
    if (tensor->slices > 1) return tensor->slices;
    return tensor->spread ? idm_min(tensor->rows, ranks) : 1;
}

IDM_INLINE idm_stripe idm_stripe_of(const idm_tensor *tensor, int ranks, int64_t index) {
    const int64_t cols = tensor->cols, all = tensor->rows * cols;
    if (tensor->ranges)
        return (idm_stripe){all, tensor->ranges[index].first * cols,
                            tensor->ranges[index].count * cols};
    if (tensor->slices > 1 && tensor->slice_cols > 0) {
        const int64_t first = index * tensor->slice_cols;
        return (idm_stripe){cols, first, idm_min(tensor->slice_cols, cols - first)};
    }
    if (tensor->slices <= 1 && tensor->spread && ranks > 1)
        return (idm_stripe){ranks * cols, index * cols, cols};
    return (idm_stripe){all, 0, all};
}

/* Returns the first stripe on `rank`. Its other stripes follow at steps of `ranks`. */
IDM_INLINE int64_t idm_first_stripe_on(const idm_tensor *tensor, int ranks, int rank) {
    return (rank + ranks - tensor->owner) % ranks;
}

/* How many of the tensor's first `values` values the stripe has. */
IDM_INLINE int64_t idm_stripe_values_before(idm_stripe stripe, int64_t values) {
    return values / stripe.period * stripe.width +
           idm_min(idm_max(values % stripe.period - stripe.first, 0), stripe.width);
}

/* Which of the stripe's own values are among the tensor's `values`. */
IDM_INLINE idm_extent idm_stripe_share(idm_stripe stripe, idm_extent values) {
    const int64_t first = idm_stripe_values_before(stripe, values.first);
    return (idm_extent){first,
                        idm_stripe_values_before(stripe, values.first + values.count) - first};
}

#endif
