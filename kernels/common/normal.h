/* Normally distributed starting weights, with the same bits on every machine. */
#ifndef IDM_KERNELS_COMMON_NORMAL_H
#define IDM_KERNELS_COMMON_NORMAL_H

#include "kernels/common/elementary.h"
#include "kernels/common/random.h"

/* A standard normal value by Marsaglia's polar method: points are drawn in a square until one lies
 * in the unit circle, as 79% do. No coordinate is 0, and `squared_radius` is exact. */
IDM_INLINE float idm_standard_normal(uint64_t key) {
    for (uint64_t attempt = 0;; attempt++) {
        const uint64_t bits = idm_draw(key, attempt);
        const double x = (double)idm_symmetric_unit(bits);
        const double y = (double)idm_symmetric_unit(bits << 24);
        const double squared_radius = x * x + y * y;
        if (squared_radius < 1.0)
            return (float)(x * sqrt(-2.0 * idm_log64(squared_radius) / squared_radius));
    }
}

/* As idm_initial_weight, but with the standard deviation `deviation`. */
IDM_INLINE float idm_normal_weight(uint64_t row_key, int64_t column, float deviation) {
    return idm_standard_normal(idm_draw(row_key, (uint64_t)column)) * deviation;
}

#endif
