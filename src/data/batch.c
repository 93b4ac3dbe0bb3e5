#include "data/batch.h"

#include "base/alloc.h"
#include "base/error.h"

static void *allocate(const idm_batch *batch, int64_t count, int64_t size) {
    if (!batch->gpu) return idm_calloc(count, (size_t)size);
    void *array = NULL;
    const idm_status status = idm_context_allocate(batch->gpu, IDM_PINNED_MEMORY,
                                                   idm_size_mul(count, size), &array, NULL);
    return status == IDM_OK ? array : NULL;
}

static void release(const idm_batch *batch, void *array) {
    if (batch->gpu)
        idm_context_release(batch->gpu, IDM_PINNED_MEMORY, array);
    else
        free(array);
}

void idm_batch_release(idm_batch *batch) {
    release(batch, batch->labels);
    release(batch, batch->numeric);
    release(batch, batch->offsets);
    release(batch, batch->ids);
    release(batch, batch->weights);
    free(batch->scratch);
    idm_context *gpu = batch->gpu;
    memset(batch, 0, sizeof *batch);
    batch->gpu = gpu;
}

static idm_status no_room(idm_batch *batch, idm_error *error) {
    idm_batch_release(batch);
    return idm_out_of_memory(error, "a batch of samples; try a smaller train.batch");
}

idm_status idm_batch_reserve_samples(idm_batch *batch, const idm_config *config, int64_t samples,
                                     idm_error *error) {
    if (batch->offsets && samples <= batch->sample_capacity) return IDM_OK;
    idm_batch_release(batch);
    const int64_t capacity = batch->sample_capacity = idm_round_up(samples + 1, IDM_TASK_SAMPLES);
    batch->labels = allocate(batch, capacity, sizeof(float));
    batch->numeric =
        allocate(batch, idm_size_mul(capacity, config->data.numeric_count), sizeof(float));
    batch->offsets = allocate(batch, idm_size_add(idm_size_mul(capacity, config->feature_count), 1),
                              sizeof(int64_t));
    batch->scratch = idm_calloc(capacity + capacity / IDM_TASK_SAMPLES, sizeof(int64_t));
    if (batch->labels && batch->numeric && batch->offsets && batch->scratch) return IDM_OK;
    return no_room(batch, error);
}

idm_status idm_batch_reserve_ids(idm_batch *batch, int64_t ids, bool weighted, idm_error *error) {
    if (batch->ids && ids <= batch->id_capacity) return IDM_OK;
    release(batch, batch->ids);
    release(batch, batch->weights);
    batch->id_capacity = idm_with_headroom(ids);
    batch->ids = allocate(batch, batch->id_capacity, sizeof(int64_t));
    batch->weights = weighted ? allocate(batch, batch->id_capacity, sizeof(float)) : NULL;
    return batch->ids && (batch->weights || !weighted) ? IDM_OK : no_room(batch, error);
}
