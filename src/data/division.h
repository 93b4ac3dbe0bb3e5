/* How test_fraction and validation_fraction divide the samples of data.train. */
#ifndef IDM_DATA_DIVISION_H
#define IDM_DATA_DIVISION_H

#include "base/error.h"
#include "config/config.h"
#include "kernels/common/random.h"

typedef struct idm_division {
    uint64_t key;
    /* Draws of 53 bits below the first are test samples, and the others below the second are
     * validation samples. So validation_fraction has no say in the test split. */
    uint64_t test_limit, held_limit;
    /* Once counted: how many samples of each split come before each block of positions. */
    int64_t (*before)[IDM_SPLIT_COUNT];
    int64_t blocks;
} idm_division;

static inline idm_division idm_division_of(const idm_data_config *data) {
    const uint64_t test_limit = (uint64_t)(data->test_fraction * 0x1p53);
    return (idm_division){.key = idm_stream_key(data->seed, IDM_PURPOSE_SPLIT, ""),
                          .test_limit = test_limit,
                          .held_limit =
                              test_limit + (uint64_t)(data->validation_fraction * 0x1p53)};
}

_Static_assert(IDM_TRAIN == 0 && IDM_VALIDATION == 1 && IDM_TEST == 2,
               "a split is a count of limits");

/* The split of a sample with these random bits. With data.split_by, the bits start as the
 * division's key, and each cell's key is then mixed in. */
static inline idm_split idm_split_of_bits(const idm_division *division, uint64_t bits) {
    return (idm_split)((bits >> 11 < division->test_limit) + (bits >> 11 < division->held_limit));
}

static inline idm_split idm_split_at(const idm_division *division, int64_t position) {
    return idm_split_of_bits(division, idm_draw(division->key, (uint64_t)position));
}

/* Counts each split's samples among so many positions. The caller frees `before`. */
IDM_NODISCARD idm_status idm_division_count(idm_division *division, int64_t positions,
                                            int64_t counts[IDM_SPLIT_COUNT], idm_error *error);

/* Returns the position in data.train of a split's sample. Call idm_division_count first. */
int64_t idm_division_position(const idm_division *division, idm_split split, int64_t sample);

#endif
