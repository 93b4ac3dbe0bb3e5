/* A model's life and its step. */
#include <stdlib.h>

#include "base/error.h"
#include "kernels/common/optimizer_settings.h"
#include "model/instance.h"
#include "model/recipes/recipes.h"

idm_status idm_model_size_of(const idm_config *config, bool on_gpu, idm_model_size *size,
                             idm_error *error) {
    idm_graph *graph = NULL;
    IDM_TRY(idm_graph_compile(idm_recipe_of(config->model.type), config, &graph, error));
    *size = (idm_model_size){.weights = graph->weight_count,
                             .sample_floats = config->task_count /* the labels */};
    for (int i = 1; i < graph->buffer_count; i++)
        if (graph->buffers[i].storage == i) size->sample_floats += graph->buffers[i].stride;
    /* On a GPU, the scratch of each of two streams has room for a sample's own attention weights.
     */
    int64_t scratch = 0;
    for (const idm_layer *layer = graph->layers; layer < graph->layers + graph->layer_count;
         layer++)
        if (layer->kind == IDM_ATTENTION_LAYER)
            scratch = idm_max(scratch, layer->weight.rows * layer->weight.cols);
    if (on_gpu) size->sample_floats += scratch + idm_rounded_sample_floats(graph);
    free(graph);
    return IDM_OK;
}

static void add_parameter(idm_model *model, idm_model_parameter parameter, int64_t at) {
    const idm_dense_weights *weights = &model->executor.weights;
    _Static_assert(IDM_COUNT_OF(parameter.state) == IDM_MAX_STATES, "a parameter has every state");
    parameter.weights = weights->values + at;
    for (int i = 0; i < IDM_MAX_STATES; i++)
        parameter.state[i] = weights->state[i] ? weights->state[i] + at : NULL;
    model->parameters[model->parameter_count++] = parameter;
}

static idm_status list_parameters(idm_model *model, idm_error *error) {
    const idm_graph *graph = model->graph;
    idm_memory *memory = &model->executor.memory;
    model->parameters =
        idm_allocate_host(memory, 2 * ((int64_t)graph->layer_count + 1), sizeof *model->parameters);
    for (int i = 0; i < graph->layer_count && model->parameters; i++) {
        const idm_layer *layer = &graph->layers[i];
        const idm_matrix shape = layer->weight;
        const idm_model_parameter weight = {layer->weight_name, layer->kind == IDM_NORM_LAYER,
                                            shape.rows, shape.cols, .stride = shape.stride},
                                  bias = {layer->bias_name, true, 1, layer->bias_count,
                                          .stride = layer->bias_count};
        add_parameter(model, weight, layer->weight_at);
        if (layer->bias_name[0]) add_parameter(model, bias, layer->bias_at);
    }
    model->trained_count = model->parameter_count;
    const int64_t tasks = graph->config->task_count;
    for (int64_t i = 0; i < 2 && model->parameters && idm_has_regression(graph->config); i++)
        model->parameters[model->parameter_count++] =
            (idm_model_parameter){i ? "label.deviation" : "label.mean",
                                  true,
                                  1,
                                  tasks,
                                  tasks,
                                  model->executor.label_scale + i * tasks,
                                  .is_constant = true};
    return idm_memory_status(memory, "the model", error);
}

static idm_status end_create(idm_model *model, idm_status status, idm_model **out,
                             idm_error *error) {
    if (status == IDM_OK) status = list_parameters(model, error);
    if (status == IDM_OK)
        *out = model;
    else
        idm_model_destroy(model);
    return status;
}

idm_status idm_model_create_from(idm_recipe *recipe, const idm_config *config,
                                 const idm_context *context, int64_t batch, bool allreduce,
                                 idm_model **out, idm_error *error) {
    *out = NULL;
    idm_model *model = calloc(1, sizeof *model);
    if (!model) return idm_out_of_memory(error, "the model");
    idm_status status = idm_graph_compile(recipe, config, &model->graph, error);
    if (status == IDM_OK)
        status =
            idm_executor_init(&model->executor, model->graph, context, batch, allreduce, error);
    return end_create(model, status, out, error);
}

idm_status idm_model_create_forward(const idm_config *config, const idm_context *context,
                                    int64_t batch, const idm_model *lender, idm_model **out,
                                    idm_error *error) {
    *out = NULL;
    idm_model *model = calloc(1, sizeof *model);
    if (!model) return idm_out_of_memory(error, "the model");
    idm_status status =
        idm_graph_compile(idm_recipe_of(config->model.type), config, &model->graph, error);
    if (status == IDM_OK)
        status = idm_executor_init_forward(&model->executor, model->graph, context, batch,
                                           lender ? &lender->executor : NULL, error);
    return end_create(model, status, out, error);
}

idm_status idm_model_create(const idm_config *config, const idm_context *context, int64_t batch,
                            bool allreduce, idm_model **out, idm_error *error) {
    return idm_model_create_from(idm_recipe_of(config->model.type), config, context, batch,
                                 allreduce, out, error);
}

void idm_model_destroy(idm_model *model) {
    if (!model) return;
    idm_executor_release(&model->executor);
    free(model->graph);
    free(model);
}

void idm_model_initialise(idm_model *model) {
    for (int i = 0; i < model->graph->layer_count; i++)
        idm_layer_initialise(&model->executor, &model->graph->layers[i]);
}

void idm_model_scale_labels(idm_model *model, const float *means, const float *deviations) {
    const idm_executor *executor = &model->executor;
    const idm_config *config = model->graph->config;
    idm_backend *backend = executor->context->backend;
    for (int64_t t = 0; t < config->task_count; t++) {
        if (config->tasks[t].loss != IDM_LOSS_MSE) continue;
        executor->host_label_scale[t] = means[t];
        executor->host_label_scale[config->task_count + t] = deviations[t];
    }
    backend->ops->upload(backend, executor->label_scale, executor->host_label_scale,
                         2 * config->task_count * IDM_SIZE_OF(float));
}

void idm_model_freeze(idm_model *model) { idm_rounded_layers_freeze(&model->executor); }

const char *idm_model_warning(const idm_model *model) {
    return model->executor.rounded.warning.message;
}

idm_model_embeddings idm_model_embeddings_of(const idm_model *model) {
    const idm_matrix values = idm_executor_matrix(&model->executor, model->graph->embeddings, 0),
                     gradients = idm_executor_matrix(&model->executor,
                                                     model->graph->embedding_gradients, 0);
    return (idm_model_embeddings){values.data, gradients.data, values.cols, values.stride};
}

void idm_model_take_batch(idm_model *model, int64_t samples, const idm_batch *batch, int64_t step) {
    const idm_graph *graph = model->graph;
    idm_executor *executor = &model->executor;
    idm_backend *stream = executor->layer_stream;
    executor->global_samples = samples;
    executor->samples =
        idm_samples_of(&executor->partition, executor->context->comm->rank, samples);
    const int64_t rows = executor->samples.count;
    if (rows == 0) return;
    stream->ops->stream_wait(stream, executor->context->backend);
    const int64_t column = rows * IDM_SIZE_OF(float);
    if (step > 0)
        stream->ops->upload(stream, executor->labels, batch->labels, column * graph->logits.count);
    if (step > 0 && executor->sample_weights)
        stream->ops->upload(stream, executor->sample_weights, batch->sample_weights, column);
    if (graph->history_count > 0)
        stream->ops->upload(stream, executor->lengths, batch->lengths,
                            rows * graph->history_count * IDM_SIZE_OF(int32_t));
    if (graph->reads_step) idm_layer_ops_of(executor)->set_step(stream, executor->step, step);
    const idm_matrix to = idm_executor_matrix(executor, graph->numeric, rows);
    if (to.data) stream->ops->upload(stream, to.data, batch->numeric, column * to.cols);
}

void idm_model_forward_bottom(idm_model *model) {
    idm_executor_forward(&model->executor, IDM_BOTTOM_FORWARD);
}

void idm_model_forward_top(idm_model *model) {
    idm_executor *executor = &model->executor;
    executor->layer_stream->ops->stream_wait(executor->layer_stream, executor->context->backend);
    idm_executor_forward(executor, IDM_TOP_FORWARD);
}

static void wait_for_layers(const idm_executor *executor) {
    idm_backend *backend = executor->context->backend;
    backend->ops->stream_wait(backend, executor->layer_stream);
}

void idm_model_copy_logits(idm_model *model, float *logits) {
    const idm_executor *executor = &model->executor;
    idm_backend *backend = executor->context->backend;
    idm_matrix from = idm_executor_matrix(executor, model->graph->logits, executor->samples.count);
    wait_for_layers(executor);
    if (executor->predictions && from.rows > 0) {
        /* With a stride of 0, every row has the same means and deviations. */
        const idm_cross_args scaling = {
            .base = {executor->label_scale + from.cols, from.rows, from.cols, 0},
            .product = from,
            .input = {executor->label_scale, from.rows, from.cols, 0},
            .output = {executor->predictions, from.rows, from.cols, from.cols}};
        backend->ops->dense.cross(backend, &scaling);
        from = scaling.output;
    }
    backend->ops->download(backend, logits, from.data, from.rows * from.cols * IDM_SIZE_OF(float));
}

idm_status idm_model_backward_top(idm_model *model, idm_error *error) {
    IDM_TRY(idm_executor_backward(&model->executor, IDM_TOP_BACKWARD, error));
    wait_for_layers(&model->executor);
    return IDM_OK;
}

idm_status idm_model_backward_bottom(idm_model *model, idm_error *error) {
    return idm_executor_backward(&model->executor, IDM_BOTTOM_BACKWARD, error);
}

idm_status idm_model_begin_update(idm_model *model, idm_error *error) {
    return idm_executor_send_rest(&model->executor, error);
}

idm_status idm_model_apply(idm_model *model, double lr, int64_t step, idm_error *error) {
    const idm_optimizer_config *optimizer = &model->graph->config->dense_optimizer;
    const idm_update update = idm_update_at(idm_settings_of_optimizer(optimizer), lr, step);
    idm_executor_join(&model->executor);
    return idm_dense_weights_apply(&model->executor.weights, &update, error);
}

idm_status idm_model_end_update(idm_model *model, idm_error *error) {
    return idm_dense_weights_end_update(&model->executor.weights, error);
}

void idm_model_copy_block_losses(idm_model *model, float *losses) {
    const idm_executor *executor = &model->executor;
    idm_backend *backend = executor->context->backend;
    backend->ops->download(backend, losses, executor->block_losses,
                           idm_blocks_in(executor->samples.count) * IDM_SIZE_OF(float));
}

int64_t idm_model_parameter_count(const idm_model *model) { return model->parameter_count; }

idm_model_parameter idm_model_parameter_at(const idm_model *model, int64_t index) {
    return model->parameters[index];
}

idm_status idm_model_gather_state(idm_model *model, idm_error *error) {
    return idm_dense_weights_gather_state(&model->executor.weights, error);
}
