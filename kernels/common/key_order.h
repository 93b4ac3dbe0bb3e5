/* The canonical order of a keyed table's keys, and the rank that owns each. Checkpoints and the
 * choice of rows to evict depend on the order, so it never changes. */
#ifndef IDM_KERNELS_COMMON_KEY_ORDER_H
#define IDM_KERNELS_COMMON_KEY_ORDER_H

#include "kernels/common/random.h"

/* Keys are ordered by this one-to-one mix of their bits. */
IDM_INLINE uint64_t idm_key_order(int64_t key) { return idm_draw(0, (uint64_t)key); }

/* Under row-wise sharding the ranks own equal ranges of the order, one after another. */
IDM_INLINE int64_t idm_key_owner(uint64_t order, int64_t ranks) {
    return (int64_t)((order >> 32) * (uint64_t)ranks >> 32);
}

#endif
