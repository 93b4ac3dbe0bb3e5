/* What mean and sqrtn pooling divide by, forward and backward. */
#ifndef IDM_KERNELS_COMMON_POOLING_H
#define IDM_KERNELS_COMMON_POOLING_H

#include "kernels/common/tree.h"

typedef enum idm_pooling { IDM_POOL_SUM, IDM_POOL_MEAN, IDM_POOL_SQRTN } idm_pooling;

/* `weights` are the bag's own, or NULL for all ones. */
IDM_INLINE float idm_bag_divisor(idm_pooling pooling, const float *weights, int64_t count) {
    if (pooling == IDM_POOL_SUM) return 1.0f;
    const bool root = pooling == IDM_POOL_SQRTN;
    const float total = weights ? idm_fold(weights, count, root) : (float)count;
    return root ? idm_sqrt(total) : total;
}

/* Divides an ended sum (forward) or an entry's weight (backward). A divisor of 0 gives 0. */
IDM_INLINE float idm_bag_divide(float value, float divisor) {
    return divisor == 0.0f ? 0.0f : idm_canonical(value / divisor);
}

#endif
