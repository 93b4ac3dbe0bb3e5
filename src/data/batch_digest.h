/* The trace's digest of a batch, as docs/reference/studies.md defines it. */
#ifndef IDM_DATA_BATCH_DIGEST_H
#define IDM_DATA_BATCH_DIGEST_H

#include <stdatomic.h>

#include "data/batch.h"

/* The digest of one rank's share of a batch. The shares' sums add up to the global batch's
 * digest. */
typedef struct idm_batch_digest {
    struct {
        uint64_t labels, numeric, lengths, ids, high_ids, weights, sample_weights;
    } keys;
    int64_t label_count, numeric_count, feature_count;
    int64_t first_row; /* where the share begins in the global batch */
    _Atomic uint64_t sum;
} idm_batch_digest;

void idm_batch_digest_start(idm_batch_digest *digest, const idm_config *config, int64_t first_row);

/* Adds the samples of one task, whose ids begin at `first_id`. It reads only what that task wrote,
 * so other threads may still be filling the rest. */
void idm_batch_digest_add_task(idm_batch_digest *digest, const idm_batch *batch, int64_t task,
                               int64_t first_id);

#endif
