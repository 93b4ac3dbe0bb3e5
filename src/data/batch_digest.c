#include "data/batch_digest.h"

#include "kernels/common/digest.h"
#include "kernels/common/scalar.h"

void idm_batch_digest_start(idm_batch_digest *digest, const idm_config *config, int64_t first_row) {
    digest->keys.labels = idm_digest_key("batch.labels");
    digest->keys.numeric = idm_digest_key("batch.numeric");
    digest->keys.lengths = idm_digest_key("batch.lengths");
    digest->keys.ids = idm_digest_key("batch.ids");
    digest->keys.high_ids = idm_digest_key("batch.high_ids");
    digest->keys.weights = idm_digest_key("batch.weights");
    digest->keys.sample_weights = idm_digest_key("batch.sample_weights");
    digest->label_count = config->task_count;
    digest->numeric_count = config->data.numeric_count;
    digest->feature_count = config->feature_count;
    digest->first_row = first_row;
    atomic_store(&digest->sum, 0);
}

/* The loops below have no branch and only 32-bit products, so that compilers vectorise them. */

static uint64_t of_floats(uint64_t tensor, int64_t row, const float *values, int64_t count) {
    const uint64_t key = idm_digest_row_key(tensor, row);
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) sum += idm_digest_mix(key, i, idm_float_bits(values[i]));
    return key * sum;
}

static uint64_t of_lengths(uint64_t tensor, int64_t row, int64_t start, const int64_t *ends,
                           int64_t count) {
    const uint64_t key = idm_digest_row_key(tensor, row);
    uint64_t sum = idm_digest_mix(key, 0, (uint32_t)(ends[0] - start));
    for (int64_t i = 1; i < count; i++)
        sum += idm_digest_mix(key, i, (uint32_t)ends[i] - (uint32_t)ends[i - 1]);
    return key * sum;
}

static uint64_t of_high_ids(uint64_t tensor, int64_t row, const int64_t *ids, int64_t count) {
    const uint64_t key = idm_digest_row_key(tensor, row);
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        if (ids[i] >> 32) sum += idm_digest_term(key, i, (uint32_t)(ids[i] >> 32));
    return sum;
}

static uint64_t of_ids(const idm_batch_digest *digest, int64_t row, const int64_t *ids,
                       int64_t count) {
    const uint64_t key = idm_digest_row_key(digest->keys.ids, row);
    uint64_t sum = 0, all_bits = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += idm_digest_mix(key, i, (uint32_t)ids[i]);
        all_bits |= (uint64_t)ids[i];
    }
    return key * sum + (all_bits >> 32 ? of_high_ids(digest->keys.high_ids, row, ids, count) : 0);
}

static uint64_t of_task(const idm_batch_digest *digest, const idm_batch *batch, int64_t task,
                        int64_t first_id) {
    const int64_t numbers = digest->numeric_count, features = digest->feature_count;
    const int64_t end = idm_min((task + 1) * IDM_TASK_SAMPLES, batch->samples);
    uint64_t sum = 0;
    for (int64_t sample = task * IDM_TASK_SAMPLES; sample < end; sample++) {
        const int64_t *ends = batch->offsets + sample * features + 1;
        const int64_t row = digest->first_row + sample, entries = ends[features - 1] - first_id;
        sum += of_floats(digest->keys.labels, row, batch->labels + sample * digest->label_count,
                         digest->label_count);
        if (batch->sample_weights)
            sum += of_floats(digest->keys.sample_weights, row, batch->sample_weights + sample, 1);
        sum += of_floats(digest->keys.numeric, row, batch->numeric + sample * numbers, numbers);
        sum += of_lengths(digest->keys.lengths, row, first_id, ends, features);
        sum += of_ids(digest, row, batch->ids + first_id, entries);
        if (batch->weights)
            sum += of_floats(digest->keys.weights, row, batch->weights + first_id, entries);
        first_id += entries;
    }
    return sum;
}

#ifdef __x86_64__
/* The same code, twice as fast: the baseline, SSE2, has no product of 32-bit lanes. */
__attribute__((target("avx2"), flatten)) static uint64_t
of_task_with_avx2(const idm_batch_digest *digest, const idm_batch *batch, int64_t task,
                  int64_t first_id) {
    return of_task(digest, batch, task, first_id);
}
#endif

void idm_batch_digest_add_task(idm_batch_digest *digest, const idm_batch *batch, int64_t task,
                               int64_t first_id) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        digest->sum += of_task_with_avx2(digest, batch, task, first_id);
        return;
    }
#endif
    digest->sum += of_task(digest, batch, task, first_id);
}
