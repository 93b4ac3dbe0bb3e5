/* What the CPU's key ops share. */
#ifndef IDM_KERNELS_CPU_KEYS_H
#define IDM_KERNELS_CPU_KEYS_H

#include "kernels/common/key_map.h"
#include "kernels/cpu/cpu.h"

extern const idm_key_ops idm_cpu_key_ops;

void idm_cpu_rebuild_map(idm_backend *backend, const idm_key_map *map);
void idm_cpu_evict(idm_backend *backend, const idm_eviction_args *args);

/* Adds the first `count` of a thread's own tallies to the totals. */
IDM_INLINE void idm_deliver_tally(idm_tally tally, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (tally.near[i] != 0) idm_atomic_add32(tally.totals + i, tally.near[i]);
}

#endif
