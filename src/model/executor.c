#include "model/executor.h"

#include "base/error.h"

/* Makes what a batch brings beside the numeric columns, and what the loss needs. */
static void allocate_tasks(idm_executor *executor, int64_t rows, const idm_executor *lender) {
    const idm_config *config = executor->graph->config;
    const int64_t count = config->task_count;
    idm_memory *memory = &executor->memory;
    executor->labels = idm_allocate(memory, rows * count, sizeof(float));
    executor->block_losses = idm_allocate(memory, idm_blocks_in(rows), sizeof(float));
    executor->lengths =
        idm_allocate(memory, rows * executor->graph->history_count, sizeof(int32_t));
    executor->step = idm_allocate(memory, 1, sizeof(int64_t));
    if (config->data.weight) executor->sample_weights = idm_allocate(memory, rows, sizeof(float));
    if (idm_has_regression(config))
        executor->predictions = idm_allocate(memory, rows * count, sizeof(float));
    idm_loss_task *tasks = idm_allocate_host(memory, count, sizeof *tasks);
    float *scale = executor->host_label_scale = idm_allocate_host(memory, 2 * count, sizeof *scale);
    for (int64_t t = 0; t < count && scale; t++) {
        tasks[t] =
            (idm_loss_task){(float)config->tasks[t].weight, config->tasks[t].loss == IDM_LOSS_MSE};
        scale[count + t] = 1.0f;
    }
    executor->tasks = idm_allocate_copy(memory, tasks, count, sizeof *tasks);
    executor->label_scale =
        lender ? lender->label_scale : idm_allocate_copy(memory, scale, 2 * count, sizeof *scale);
}

/* Makes the buffers that the calls before `end_call` use. */
static void allocate_buffers(idm_executor *executor, int64_t rows, int end_call) {
    const idm_graph *graph = executor->graph;
    idm_memory *memory = &executor->memory;
    executor->storage = (float **)idm_allocate_host(memory, graph->buffer_count, sizeof(float *));
    for (int i = 1; i < graph->buffer_count && executor->storage; i++)
        if (graph->buffers[i].storage == i && graph->buffers[i].first_call < end_call)
            executor->storage[i] =
                idm_allocate(memory, idm_size_mul(rows, graph->buffers[i].stride), sizeof(float));
    int64_t unbiased = 0;
    for (int i = 0; i < graph->layer_count; i++)
        if (!graph->layers[i].bias_name[0])
            unbiased = idm_max(unbiased, graph->layers[i].weight.rows);
    if (unbiased == 0) return;
    executor->zero_bias = idm_allocate(memory, unbiased, sizeof(float));
    executor->unused_gradient = idm_allocate(memory, unbiased, sizeof(float));
}

static void allocate_scratch(idm_executor *executor, int64_t rows, const idm_executor *lender) {
    const idm_graph *graph = executor->graph;
    executor->rounded.rows = idm_max(rows, 1);
    int64_t bytes = idm_rounded_layers_allocate(executor, lender);
    for (const idm_op *op = &graph->ops[1]; op < graph->ops + graph->op_count; op++)
        if (op->type->scratch_bytes)
            bytes = idm_max(bytes, op->type->scratch_bytes(graph, op, executor->context->backend,
                                                           idm_max(rows, 1)));
    executor->scratch = idm_allocate(&executor->memory, bytes, 1);
    executor->weight_scratch = executor->weight_stream == executor->layer_stream
                                   ? executor->scratch
                                   : idm_allocate(&executor->memory, bytes, 1);
    if (rows > 0 && !executor->memory.refused_bytes) idm_rounded_layers_choose_gemms(executor);
}

/* Adds the stage from the end of the last one to `end_call`. */
static void add_stage(idm_executor *executor, idm_pass pass, int end_call, bool sends_first) {
    const int index = executor->stage_count++;
    executor->stages[index] =
        (idm_stage){.executor = executor,
                    .pass = pass,
                    .first_call = index ? executor->stages[index - 1].end_call : 0,
                    .end_call = end_call,
                    .sends_first = sends_first};
}

/* The backward pass finishes the weights' gradients from the end of their array to its start. The
 * top's layers make up to `top_buckets` buckets of nearly equal size, and the last of these leaves
 * behind the embeddings' gradients, which are needed sooner. The other layers make one more. The
 * number of buckets does not depend on the layers' widths, nor so on the number of tables. */
static void plan_stages(idm_executor *executor, int top_buckets) {
    const idm_graph *graph = executor->graph;
    int first_top = graph->layer_count;
    while (first_top > 0 && graph->layers[first_top - 1].gradient_end <= graph->bottom_backward)
        first_top--;
    int64_t starts[IDM_MAX_BUCKETS], end = graph->weight_count;
    int count = 0;
    for (int i = graph->layer_count - 1; i > first_top && count + 1 < top_buckets; i--) {
        const int64_t start = graph->layers[i].weight_at, left = top_buckets - count;
        const bool is_full = end - start >= (end - graph->layers[first_top].weight_at) / left;
        if (!is_full && i - first_top >= left) continue;
        add_stage(executor, IDM_TOP_BACKWARD, graph->layers[i].gradient_end, count > 0);
        starts[count++] = end = start;
    }
    add_stage(executor, IDM_TOP_BACKWARD, graph->bottom_backward, count > 0);
    const bool top_leaves = top_buckets > 0 && first_top < graph->layer_count;
    add_stage(executor, IDM_BOTTOM_BACKWARD, graph->call_count, top_leaves);
    if (top_leaves) starts[count++] = graph->layers[first_top].weight_at;
    if (count == 0 || starts[count - 1] > 0) starts[count++] = 0;
    idm_rank_sum_cut(&executor->weights.sum, graph->weight_count, starts, count);
}

/* Sets up the streams and the forward stages, and returns the most samples that this rank has. */
static int64_t begin_init(idm_executor *executor, const idm_graph *graph,
                          const idm_context *context, int64_t batch) {
    idm_backend *backend = context->backend;
    *executor =
        (idm_executor){.graph = graph,
                       .context = context,
                       .partition = idm_context_partition(context, batch),
                       .memory.backend = backend,
                       .layer_stream = backend->ops->side_stream(backend, IDM_LAYER_STREAM),
                       .weight_stream = backend->ops->side_stream(backend, IDM_WEIGHT_STREAM)};
    add_stage(executor, IDM_BOTTOM_FORWARD, graph->top_forward, false);
    add_stage(executor, IDM_TOP_FORWARD, graph->top_backward, false);
    return idm_samples_of(&executor->partition, context->comm->rank, batch).count;
}

idm_status idm_executor_init_forward(idm_executor *executor, const idm_graph *graph,
                                     const idm_context *context, int64_t batch,
                                     const idm_executor *lender, idm_error *error) {
    const int64_t rows = begin_init(executor, graph, context, batch);
    allocate_tasks(executor, rows, lender);
    allocate_buffers(executor, rows, graph->top_backward);
    executor->weights.values =
        lender ? lender->weights.values
               : idm_allocate(&executor->memory, graph->weight_count, sizeof(float));
    if (!executor->memory.refused_bytes) allocate_scratch(executor, rows, lender);
    return idm_memory_status(&executor->memory, "the layers of model.bottom and model.top", error);
}

idm_status idm_executor_init(idm_executor *executor, const idm_graph *graph,
                             const idm_context *context, int64_t batch, bool allreduce,
                             idm_error *error) {
    const int64_t rows = begin_init(executor, graph, context, batch);
    const int64_t group = executor->rounded.group = graph->config->numerics.group;
    if (group && context->comm->size > 1 && executor->partition.unit % group != 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "the context's share_unit must be a multiple of numerics.group");
    allocate_tasks(executor, rows, NULL);
    allocate_buffers(executor, rows, graph->call_count);
    idm_dense_weights_init(&executor->weights, graph->weight_count,
                           graph->config->dense_optimizer.type, context, executor->partition,
                           allreduce, &executor->memory);
    idm_dense_weights_clip(&executor->weights, graph->config->train.clip_norm, &executor->memory);
    if (!executor->memory.refused_bytes) allocate_scratch(executor, rows, NULL);
    IDM_TRY(idm_memory_status(
        &executor->memory, "the layers of model.bottom and model.top at this train.batch", error));
    plan_stages(executor, context->alone || allreduce ? 0 : IDM_MAX_BUCKETS - 1);
    if (context->alone) return IDM_OK;
    return context->channel->ops->reserve(
        context->channel, idm_dense_weights_channel_bytes(&executor->weights), error);
}

void idm_executor_release(idm_executor *executor) {
    idm_backend *backend = executor->memory.backend;
    for (int i = 0; i < executor->stage_count; i++)
        backend->ops->release_captured(backend, &executor->stages[i].captured);
    idm_memory_release(&executor->memory);
    if (executor->rounded.gemms)
        backend->ops->dense.rounded->release_gemms(backend, executor->rounded.gemms);
}

idm_matrix idm_executor_matrix(const idm_executor *executor, idm_columns columns, int64_t rows) {
    if (!columns.buffer) return (idm_matrix){0};
    const idm_graph_buffer *buffer = &executor->graph->buffers[columns.buffer];
    float *storage = executor->storage[buffer->storage]; /* a forward model has no gradients */
    return (idm_matrix){storage ? storage + columns.first : NULL, rows, columns.count,
                        buffer->stride};
}

const float *idm_executor_bias(const idm_executor *executor, const idm_layer *layer) {
    return layer->bias_name[0] ? executor->weights.values + layer->bias_at : executor->zero_bias;
}

int idm_executor_partials(const idm_executor *executor, int64_t rows[IDM_MAX_SUBTREES]) {
    const idm_extent samples = executor->samples;
    rows[0] = samples.count;
    if (executor->weights.allreduce) return 1;
    idm_extent subtrees[IDM_MAX_SUBTREES];
    const int count = idm_subtrees_of(&executor->partition, executor->context->comm->rank,
                                      executor->global_samples, subtrees);
    for (int i = 0; i < count; i++)
        rows[i] = idm_min(subtrees[i].count * IDM_BLOCK,
                          samples.first + samples.count - subtrees[i].first * IDM_BLOCK);
    return count;
}

void idm_queue_partials(const idm_executor *executor, const idm_kernel_call *call,
                        const idm_matrix *m,
                        void (*queue)(const idm_executor *, const idm_kernel_call *,
                                      const idm_partial *)) {
    const idm_rank_sum *sum = &executor->weights.sum;
    int64_t rows[IDM_MAX_SUBTREES];
    const int count = idm_executor_partials(executor, rows);
    for (int64_t i = 0, first = 0; i < count; first += rows[i++]) {
        idm_partial partial = {.first_row = first, .gradients = sum->partials + i * sum->size};
        for (int k = 0; k < IDM_MAX_OPERANDS; k++)
            if (m[k].data)
                partial.operands[k] =
                    (idm_matrix){m[k].data + first * m[k].stride, rows[i], m[k].cols, m[k].stride};
        queue(executor, call, &partial);
    }
}

static void queue_stage(void *context) {
    const idm_stage *stage = context;
    const idm_executor *executor = stage->executor;
    idm_backend *layers = executor->layer_stream, *weights = executor->weight_stream;
    for (int i = stage->first_call; i < stage->end_call; i++) {
        const idm_kernel_call *call = &executor->graph->calls[i];
        idm_matrix operands[IDM_MAX_OPERANDS];
        for (int k = 0; k < IDM_MAX_OPERANDS; k++)
            operands[k] = idm_executor_matrix(executor, call->operands[k], executor->samples.count);
        if (call->order == IDM_BESIDE) weights->ops->stream_wait(weights, layers);
        if (call->order == IDM_AFTER_BESIDE) layers->ops->stream_wait(layers, weights);
        call->queue(executor, call, operands);
        idm_channel_advance(executor->context->channel);
    }
}

/* The kernels' arguments depend on nothing but the batch's size. */
static void run_stage(const idm_executor *executor, idm_stage *stage) {
    idm_backend *backend = executor->context->backend;
    if (executor->samples.count == 0 || stage->first_call == stage->end_call) return;
    if (executor->global_samples == executor->partition.batch)
        backend->ops->run_captured(backend, &stage->captured, queue_stage, stage);
    else
        queue_stage(stage);
}

void idm_executor_forward(idm_executor *executor, idm_pass pass) {
    executor->buckets_sent = 0;
    run_stage(executor, &executor->stages[pass]);
}

void idm_executor_join(const idm_executor *executor) {
    idm_backend *backend = executor->context->backend;
    backend->ops->stream_wait(backend, executor->layer_stream);
    backend->ops->stream_wait(backend, executor->weight_stream);
}

/* A rank that is alone sends nothing, so its context's stream goes on beside the layers. */
static idm_status send_bucket(idm_executor *executor, idm_error *error) {
    if (!executor->context->alone) idm_executor_join(executor);
    return idm_dense_weights_send(&executor->weights, executor->buckets_sent++,
                                  executor->global_samples, error);
}

idm_status idm_executor_backward(idm_executor *executor, idm_pass pass, idm_error *error) {
    for (int i = 0; i < executor->stage_count; i++) {
        idm_stage *stage = &executor->stages[i];
        if (stage->pass != pass) continue;
        if (stage->sends_first) IDM_TRY(send_bucket(executor, error));
        run_stage(executor, stage);
    }
    return IDM_OK;
}

idm_status idm_executor_send_rest(idm_executor *executor, idm_error *error) {
    if (executor->buckets_sent == executor->weights.sum.bucket_count) return IDM_OK;
    return send_bucket(executor, error);
}
