/* Relaxed atomics on integers, for code that both backends share. Each returns the old value. */
#ifndef IDM_KERNELS_COMMON_ATOMICS_H
#define IDM_KERNELS_COMMON_ATOMICS_H

#include "base/integers.h"

/* NOLINTBEGIN(readability-non-const-parameter): the analyser does not see the builtins write. */
IDM_INLINE uint32_t idm_atomic_add32(uint32_t *place, uint32_t amount) {
#ifdef __CUDA_ARCH__
    return atomicAdd(place, amount);
#else
    return __atomic_fetch_add(place, amount, __ATOMIC_RELAXED);
#endif
}

IDM_INLINE int64_t idm_atomic_add64(int64_t *place, int64_t amount) {
#ifdef __CUDA_ARCH__
    return (int64_t)atomicAdd((unsigned long long *)place, (unsigned long long)amount);
#else
    return __atomic_fetch_add(place, amount, __ATOMIC_RELAXED);
#endif
}

IDM_INLINE uint32_t idm_atomic_swap_if(uint32_t *place, uint32_t expected, uint32_t value) {
#ifdef __CUDA_ARCH__
    return atomicCAS(place, expected, value);
#else
    __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
#endif
}

/* For a word that other threads may be writing. */
IDM_INLINE uint32_t idm_atomic_load(const uint32_t *place) {
#ifdef __CUDA_ARCH__
    return __ldcg(place);
#else
    return __atomic_load_n(place, __ATOMIC_RELAXED);
#endif
}

IDM_INLINE void idm_atomic_store(uint32_t *place, uint32_t value) {
#ifdef __CUDA_ARCH__
    __stcg(place, value);
#else
    __atomic_store_n(place, value, __ATOMIC_RELAXED);
#endif
}
/* NOLINTEND(readability-non-const-parameter) */

enum { IDM_NEAR_TALLIES = 1024 };

/* Counters that many threads add to. The first IDM_NEAR_TALLIES have a copy that belongs to one CPU
 * thread or one GPU block, and that is added to `totals` at the end. */
typedef struct idm_tally {
    uint32_t *near, *totals;
} idm_tally;

IDM_INLINE void idm_tally_add(idm_tally tally, int64_t index, uint32_t amount) {
    if (index >= IDM_NEAR_TALLIES) {
        idm_atomic_add32(tally.totals + index, amount);
        return;
    }
#ifdef __CUDA_ARCH__
    atomicAdd(tally.near + index, amount);
#else
    tally.near[index] += amount;
#endif
}

#endif
