/* The memory of a batch of samples. */
#ifndef IDM_DATA_BATCH_H
#define IDM_DATA_BATCH_H

#include "config/config.h"
#include "idembed/context.h"

enum { IDM_TASK_SAMPLES = 64 }; /* that one thread reads at a time */

/* Samples in host memory. Start it zeroed; reads reuse its arrays and grow them when they must.
 * Release it before it serves another config. */
typedef struct idm_batch {
    int64_t samples;
    /* [sample][task]: 0 or 1 for bce, and finite for mse. With several tasks, some of a sample's
     * labels may be missing, and are NaN. */
    float *labels;
    float *sample_weights; /* finite and not negative; NULL without data.weight */
    int64_t *groups;  /* the key of each sample's group, never pinned; NULL without data.group */
    float *numeric;   /* [sample][numeric column], transformed and finite */
    int64_t *offsets; /* [sample][feature] and one more, from 0; there even with no samples */
    int64_t *ids;     /* rows of a fixed table, in range; keys of a keyed one, with any 64 bits */
    float *weights;   /* beside the ids, 1 for a feature with none; NULL if no feature has any */
    int32_t *lengths; /* [feature with attention][sample], once model/bags.h has split those */
    int64_t sample_capacity, id_capacity;
    int64_t *scratch; /* the reader's own: a number for each sample, then one for each task */
    idm_context *gpu; /* if set, the arrays are pinned for it */
} idm_batch;

void idm_batch_release(idm_batch *batch);

/* Makes room in the batch. The arrays lose their contents when they grow, and a failure releases
 * the batch. */
IDM_NODISCARD idm_status idm_batch_reserve_samples(idm_batch *batch, const idm_config *config,
                                                   int64_t samples, idm_error *error);
IDM_NODISCARD idm_status idm_batch_reserve_ids(idm_batch *batch, int64_t ids, bool weighted,
                                               idm_error *error);

#endif
