#include "serving/worker.h"

#include <inttypes.h>
#include <stdio.h>

#include "kernels/common/elementary.h"
#include "model/bags.h"

/* On a CPU, this is enough to pay for packing a layer's weights, and still fits a cache. */
enum { CPU_ROWS = 512, GPU_ROWS = 8192 };

int64_t idm_worker_capacity(const idm_served_weights *weights) {
    return weights->context->backend->is_host ? CPU_ROWS : GPU_ROWS;
}

static void destroy(idm_scoring_worker *worker) {
    idm_memory_release(&worker->memory);
    idm_model_destroy(worker->model);
    idm_batch_release(&worker->batch);
    idm_context_destroy(worker->context);
    idm_frame_reader_release(&worker->reader);
    idm_frame_release(&worker->frame);
    free(worker);
}

static idm_status open_context(idm_scoring_worker *worker, idm_error *error) {
    const idm_context *shared = worker->weights->context;
    const bool is_host = shared->backend->is_host;
    char gpu[32];
    snprintf(gpu, sizeof gpu, "cuda:%d", shared->gpu);
    const idm_context_options options = {.size = sizeof options,
                                         .device = is_host ? "cpu" : gpu,
                                         .isa = is_host ? shared->backend->description : NULL,
                                         .threads = 1};
    IDM_TRY(idm_context_create(NULL, &options, &worker->context, error));
    worker->memory.backend = worker->context->backend;
    worker->batch.gpu = is_host ? NULL : worker->context;
    return IDM_OK;
}

static idm_status prepare(idm_scoring_worker *worker, idm_error *error) {
    const idm_served_weights *weights = worker->weights;
    IDM_TRY(idm_frame_init(&worker->frame, weights->config, error));
    IDM_TRY(idm_frame_reader_init(&worker->reader, weights->config, error));
    IDM_TRY(open_context(worker, error));
    return idm_model_create_forward(weights->config, worker->context, idm_worker_capacity(weights),
                                    weights->layers, &worker->model, error);
}

idm_status idm_borrow_worker(idm_worker_pool *pool, idm_scoring_worker **out, idm_error *error) {
    for (*out = atomic_load(&pool->first); *out; *out = (*out)->next)
        if (!atomic_load(&(*out)->busy) && !atomic_exchange(&(*out)->busy, true)) return IDM_OK;
    idm_scoring_worker *worker = calloc(1, sizeof *worker);
    if (!worker) return idm_out_of_memory(error, "scoring");
    worker->weights = pool->weights;
    atomic_init(&worker->busy, true);
    const idm_status status = prepare(worker, error);
    if (status != IDM_OK) {
        destroy(worker);
        return status;
    }
    while (!atomic_compare_exchange_weak(&pool->first, &worker->next, worker)) continue;
    *out = worker;
    return IDM_OK;
}

void idm_return_worker(idm_scoring_worker *worker) {
    atomic_store_explicit(&worker->busy, false, memory_order_release);
}

void idm_worker_pool_release(idm_worker_pool *pool) {
    for (idm_scoring_worker *worker = atomic_load(&pool->first), *next; worker; worker = next) {
        next = worker->next;
        destroy(worker);
    }
}

/* Gives an array of the batch where the backend can read it; NULL without memory. */
static const void *on_device(idm_scoring_worker *worker, idm_device_buffer *copy, const void *array,
                             int64_t count, int64_t size) {
    idm_backend *backend = worker->memory.backend;
    if (backend->is_host || !array) return array;
    idm_reserve(&worker->memory, copy, count, size);
    if (copy->data) backend->ops->upload(backend, copy->data, array, count * size);
    return copy->data;
}

/* Copies the batch's bags to the device, and makes room for the rest of its pass. */
static idm_status stage_bags(idm_scoring_worker *worker, idm_bags *bags, idm_error *error) {
    const idm_served_weights *weights = worker->weights;
    const idm_batch *batch = &worker->batch;
    idm_memory *memory = &worker->memory;
    const int64_t features = idm_bags_per_sample(weights->config),
                  count = batch->samples * features;
    const int64_t ids = batch->offsets[count];
    memory->refused_bytes = 0; /* an earlier call may have asked for too much */
    *bags = (idm_bags){.slots = weights->slots,
                       .slot_count = features,
                       .samples = batch->samples,
                       .id_count = ids,
                       .any_max = weights->any_max};
    bags->offsets = on_device(worker, &worker->offsets, batch->offsets, count + 1, sizeof(int64_t));
    bags->ids = on_device(worker, &worker->ids, batch->ids, ids, sizeof(int64_t));
    bags->weights = on_device(worker, &worker->id_weights, batch->weights, ids, sizeof(float));
    idm_reserve(
        memory, &worker->scratch,
        memory->backend->ops->embedding.forward_scratch(memory->backend, bags, &weights->tables),
        1);
    if (!worker->logits.host) worker->logits.capacity = 0;
    idm_reserve_mirrored(memory, &worker->logits,
                         idm_worker_capacity(weights) * weights->config->task_count, sizeof(float));
    return idm_memory_status(memory, "scoring", error);
}

/* Leaves the batch's logits in host memory. */
static idm_status run_forward(idm_scoring_worker *worker, idm_error *error) {
    idm_backend *backend = worker->memory.backend;
    idm_model *model = worker->model;
    const idm_model_embeddings embeddings = idm_model_embeddings_of(model);
    idm_pool_args pooling = {.shards = worker->weights->tables,
                             .out = embeddings.values,
                             .out_stride = embeddings.stride};
    idm_split_histories(&worker->batch, worker->weights->config);
    IDM_TRY(stage_bags(worker, &pooling.bags, error));
    idm_model_take_batch(model, worker->batch.samples, &worker->batch, 0);
    backend->ops->embedding.pool(backend, &pooling, worker->scratch.data);
    idm_model_forward_bottom(model);
    idm_model_forward_top(model);
    idm_model_copy_logits(model, worker->logits.host);
    return backend->ops->synchronize(backend, error);
}

static void find_rows(const idm_served_weights *weights, idm_batch *batch) {
    const idm_config *config = weights->config;
    for (int64_t f = 0; f < config->feature_count; f++) {
        const int64_t table = config->features[f].table;
        for (int64_t sample = 0; sample < batch->samples && config->tables[table].keyed; sample++) {
            const int64_t *bag = &batch->offsets[sample * config->feature_count + f];
            if (bag[1] > bag[0])
                idm_keys_to_rows(&weights->keys[table], batch->ids + bag[0], bag[1] - bag[0]);
        }
    }
}

idm_status idm_worker_score(idm_scoring_worker *worker, idm_frame *frame, idm_extent rows,
                            float *predictions, idm_error *error) {
    const idm_served_weights *weights = worker->weights;
    IDM_TRY(idm_frame_read(&worker->reader, frame, rows, &worker->batch, error));
    idm_transform_numbers(&weights->config->data, &weights->statistics, worker->batch.numeric,
                          rows.count);
    if (weights->any_keyed) find_rows(weights, &worker->batch);
    IDM_TRY(run_forward(worker, error));
    const float *logits = worker->logits.host;
    const int64_t tasks = weights->config->task_count;
    for (int64_t i = 0; i < rows.count * tasks; i++) {
        if (!isfinite(logits[i]))
            return idm_fail(error, IDM_ERR_NUMERIC, "row %" PRId64 ": the prediction is not finite",
                            frame->first_row + rows.first + i / tasks);
        const bool is_binary = weights->config->tasks[i % tasks].loss == IDM_LOSS_BCE;
        predictions[i] = is_binary ? idm_sigmoid(logits[i]) : logits[i];
    }
    return IDM_OK;
}
