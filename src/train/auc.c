#include "train/auc.h"

__extension__ typedef unsigned __int128 pair_count;

static void sort_by_byte(const uint32_t *from, uint32_t *to, int64_t count, int shift) {
    int64_t starts[257] = {0};
    for (int64_t i = 0; i < count; i++) starts[(from[i] >> shift & 255) + 1]++;
    for (int byte = 0; byte < 256; byte++) starts[byte + 1] += starts[byte];
    for (int64_t i = 0; i < count; i++) to[starts[from[i] >> shift & 255]++] = from[i];
}

double idm_auc(uint32_t *keys, uint32_t *spare, int64_t count) {
    for (int shift = 0; shift < 32; shift += 16) {
        sort_by_byte(keys, spare, count, shift);
        sort_by_byte(spare, keys, count, shift + 8);
    }
    /* In halves: 2 for each negative below a positive, 1 for each that ties with it. */
    pair_count halves = 0;
    uint64_t below = 0, tied = 0, positives = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i > 0 && keys[i] >> 1 != keys[i - 1] >> 1) {
            below += tied;
            tied = 0;
        }
        const bool positive = keys[i] & 1; /* among equal probabilities, the negatives come first */
        halves += positive ? 2 * below + tied : 0;
        positives += positive;
        tied += !positive;
    }
    const pair_count pairs = (pair_count)positives * (below + tied);
    return pairs ? (double)halves / (double)(2 * pairs) : (double)NAN;
}
