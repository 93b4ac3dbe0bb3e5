#include "data/division.h"

#include "base/alloc.h"

enum { BLOCK = 256 };

idm_status idm_division_count(idm_division *division, int64_t positions,
                              int64_t counts[IDM_SPLIT_COUNT], idm_error *error) {
    division->blocks = idm_ceil_div(positions, BLOCK);
    division->before = idm_calloc(division->blocks, sizeof *division->before);
    if (!division->before) return idm_out_of_memory(error, "the held-out splits");
    int64_t tested = 0, held = 0;
    for (int64_t block = 0;; block++) {
        const int64_t first = idm_min(positions, block * BLOCK);
        int64_t *before = block < division->blocks ? division->before[block] : counts;
        before[IDM_TRAIN] = first - held;
        before[IDM_VALIDATION] = held - tested;
        before[IDM_TEST] = tested;
        if (block == division->blocks) return IDM_OK;
        for (int64_t at = first; at < idm_min(positions, first + BLOCK); at++) {
            const idm_split split = idm_split_at(division, at);
            tested += split == IDM_TEST;
            held += split != IDM_TRAIN;
        }
    }
}

int64_t idm_division_position(const idm_division *division, idm_split split, int64_t sample) {
    int64_t low = 0, high = division->blocks;
    while (high - low > 1) {
        const int64_t middle = low + (high - low) / 2;
        if (division->before[middle][split] <= sample)
            low = middle;
        else
            high = middle;
    }
    int64_t position = low * BLOCK;
    for (int64_t left = sample + 1 - division->before[low][split]; left > 0; position++)
        left -= idm_split_at(division, position) == split;
    return position - 1;
}
