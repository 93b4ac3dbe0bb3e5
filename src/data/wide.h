/* Scaling and remainders without a division. */
#ifndef IDM_DATA_WIDE_H
#define IDM_DATA_WIDE_H

#include "base/integers.h"

__extension__ typedef unsigned __int128 idm_uint128;

/* `count` times the fraction bits / 2^64, rounded down: random bits give 0 to count - 1. */
IDM_INLINE uint64_t idm_below(uint64_t bits, uint64_t count) {
    return (uint64_t)((idm_uint128)bits * count >> 64);
}

/* `value` mod `count`, for value < 2 * count < 2^63, with no branch to mispredict. */
IDM_INLINE uint64_t idm_reduce_once(uint64_t value, uint64_t count) {
    const uint64_t less = value - count;
    return less + (count & -(less >> 63));
}

#endif
