/* The order of an epoch, as a function of the position: nothing is stored. See
 * docs/reference/data.md. */
#ifndef IDM_DATA_SHUFFLE_H
#define IDM_DATA_SHUFFLE_H

#include <stdint.h>

enum { IDM_SHUFFLE_CHUNK = 1 << 12, IDM_SHUFFLE_WINDOW = 1 << 20 };

typedef struct idm_shuffle {
    int64_t samples, rotation;
    uint64_t chunk_key, window_key;
} idm_shuffle;

/* `samples` is at least 1. */
idm_shuffle idm_shuffle_of(uint64_t seed, int64_t epoch, int64_t samples);

/* The sample at `position`. */
int64_t idm_shuffled(const idm_shuffle *shuffle, int64_t position);

#endif
