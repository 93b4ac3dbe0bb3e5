#include "data/batch.h"

#include "base/alloc.h"
#include "base/error.h"

/* A GPU that has failed refuses memory too. `status` and `error` then get that failure. */
static void *allocate(const idm_batch *batch, int64_t count, int64_t size, idm_status *status,
                      idm_error *error) {
    if (!batch->gpu) return idm_calloc(idm_size_mul(count, size), 1);
    void *array = NULL;
    if (*status == IDM_OK)
        *status = idm_context_allocate(batch->gpu, IDM_PINNED_MEMORY, idm_size_mul(count, size),
                                       &array, error);
    return array;
}

static void release(const idm_batch *batch, void *array) {
    if (batch->gpu)
        idm_context_release(batch->gpu, IDM_PINNED_MEMORY, array);
    else
        free(array);
}

void idm_batch_release(idm_batch *batch) {
    release(batch, batch->labels);
    release(batch, batch->sample_weights);
    free(batch->groups);
    release(batch, batch->numeric);
    release(batch, batch->offsets);
    release(batch, batch->lengths);
    release(batch, batch->ids);
    release(batch, batch->weights);
    free(batch->scratch);
    idm_context *gpu = batch->gpu;
    memset(batch, 0, sizeof *batch);
    batch->gpu = gpu;
}

static idm_status no_room(idm_batch *batch, idm_status status, idm_error *error) {
    idm_batch_release(batch);
    if (status != IDM_OK && status != IDM_ERR_NOMEM) return status;
    return idm_out_of_memory(error, "a batch of samples; try a smaller train.batch");
}

idm_status idm_batch_reserve_samples(idm_batch *batch, const idm_config *config, int64_t samples,
                                     idm_error *error) {
    if (batch->offsets && samples <= batch->sample_capacity) return IDM_OK;
    idm_batch_release(batch);
    const int64_t capacity = batch->sample_capacity = idm_round_up(samples + 1, IDM_TASK_SAMPLES);
    idm_status status = IDM_OK;
    batch->labels =
        allocate(batch, idm_size_mul(capacity, config->task_count), sizeof(float), &status, error);
    if (config->data.weight)
        batch->sample_weights = allocate(batch, capacity, sizeof(float), &status, error);
    if (config->data.group) batch->groups = idm_calloc(capacity, sizeof(int64_t));
    batch->numeric = allocate(batch, idm_size_mul(capacity, config->data.numeric_count),
                              sizeof(float), &status, error);
    batch->offsets =
        allocate(batch, idm_size_add(idm_size_mul(capacity, idm_bags_per_sample(config)), 1),
                 sizeof(int64_t), &status, error);
    const int64_t histories = idm_history_count(config);
    if (histories)
        batch->lengths = allocate(batch, capacity * histories, sizeof(int32_t), &status, error);
    batch->scratch = idm_calloc(capacity + capacity / IDM_TASK_SAMPLES, sizeof(int64_t));
    if (batch->labels && batch->numeric && batch->offsets && batch->scratch &&
        (batch->lengths || !histories) && (batch->sample_weights || !config->data.weight) &&
        (batch->groups || !config->data.group))
        return IDM_OK;
    return no_room(batch, status, error);
}

idm_status idm_batch_reserve_ids(idm_batch *batch, int64_t ids, bool weighted, idm_error *error) {
    if (batch->ids && ids <= batch->id_capacity) return IDM_OK;
    release(batch, batch->ids);
    release(batch, batch->weights);
    batch->id_capacity = idm_with_headroom(ids);
    idm_status status = IDM_OK;
    batch->ids = allocate(batch, batch->id_capacity, sizeof(int64_t), &status, error);
    batch->weights =
        weighted ? allocate(batch, batch->id_capacity, sizeof(float), &status, error) : NULL;
    return batch->ids && (batch->weights || !weighted) ? IDM_OK : no_room(batch, status, error);
}
