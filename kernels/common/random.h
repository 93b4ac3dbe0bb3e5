/* Counter-based randomness: a value is a pure function of a key and the counters it is drawn at,
 * so it does not matter who draws it, or when. */
#ifndef IDM_KERNELS_COMMON_RANDOM_H
#define IDM_KERNELS_COMMON_RANDOM_H

#include "base/integers.h"

typedef enum idm_purpose {
    IDM_PURPOSE_INIT = 1,
    IDM_PURPOSE_SHUFFLE = 2,
    IDM_PURPOSE_SYNTHETIC = 3,
    IDM_PURPOSE_SPLIT = 4,
    IDM_PURPOSE_ROUNDING = 5,
    IDM_PURPOSE_DIGEST = 6,
    IDM_PURPOSE_DROPOUT = 7
} idm_purpose;

/* Output `counter` of SplitMix64 started at `key`: 64 random bits, or the key of a substream. */
IDM_INLINE uint64_t idm_draw(uint64_t key, uint64_t counter) {
    uint64_t z = key + (counter + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

/* The key of the stream that `name` (a tensor, say) uses for `purpose`. */
IDM_INLINE uint64_t idm_stream_key(uint64_t seed, idm_purpose purpose, const char *name) {
    uint64_t key = idm_draw(idm_draw(0, seed), (uint64_t)purpose);
    for (; *name; name++) key = idm_draw(key, (unsigned char)*name);
    return key;
}

/* One of the 2^24 odd multiples of 2^-24 between -1 and 1. */
IDM_INLINE float idm_symmetric_unit(uint64_t bits) {
    return (float)((int32_t)(bits >> 40) * 2 + 1 - (1 << 24)) * 0x1p-24f;
}

/* The starting weight at `column` of the row whose key is idm_draw(tensor key, row). */
IDM_INLINE float idm_initial_weight(uint64_t row_key, int64_t column, float bound) {
    return idm_symmetric_unit(idm_draw(row_key, (uint64_t)column)) * bound;
}

#endif
