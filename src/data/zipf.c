#include "data/zipf.h"

#include "base/alloc.h"
#include "kernels/common/elementary.h"

enum { OCTAVE_BITS = 5, GUIDE_EXTRA_BITS = 2 };

static int64_t bucket_end(int64_t first, int64_t ranks) {
    const int64_t width_bits = idm_max(idm_highest_bit((uint64_t)first | 1) - OCTAVE_BITS, 0);
    return idm_min(first + ((int64_t)1 << width_bits), ranks);
}

/* As if all its ranks were the one in the middle; the law counts them from 1. */
static double bucket_weight(int64_t first, int64_t end, double exponent) {
    return (double)(end - first) *
           idm_exp64(-exponent * idm_log64((double)(first + end + 1) * 0.5));
}

bool idm_zipf_init(idm_zipf *zipf, int64_t ranks, double exponent) {
    int64_t count = 0;
    double total = 0.0;
    for (int64_t first = 0; first < ranks; first = bucket_end(first, ranks), count++)
        total += bucket_weight(first, bucket_end(first, ranks), exponent);
    const int guide_bits = idm_bits_for(count) + GUIDE_EXTRA_BITS;
    zipf->guide_shift = 64 - guide_bits;
    zipf->buckets = idm_calloc(count + 1, sizeof *zipf->buckets);
    zipf->guide = idm_calloc((int64_t)1 << guide_bits, sizeof *zipf->guide);
    if (!zipf->buckets || !zipf->guide) return false;

    double so_far = 0.0;
    uint64_t cell = 0;
    for (int64_t b = 0; b < count; b++) {
        const int64_t first = (int64_t)zipf->buckets[b].first_rank, end = bucket_end(first, ranks);
        so_far += bucket_weight(first, end, exponent);
        zipf->buckets[b].limit = (uint64_t)(so_far / total * 0x1p53);
        zipf->buckets[b + 1].first_rank = (uint64_t)end;
        while (cell << (53 - guide_bits) < zipf->buckets[b].limit)
            zipf->guide[cell++] = (uint16_t)b;
    }
    return true;
}

void idm_zipf_release(idm_zipf *zipf) {
    free(zipf->buckets);
    free(zipf->guide);
}
