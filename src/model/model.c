/* A model's life and its step. */
#include <stdlib.h>

#include "base/error.h"
#include "kernels/common/optimizer_settings.h"
#include "kernels/common/random.h"
#include "model/instance.h"
#include "model/recipes/recipes.h"

idm_status idm_model_size_of(const idm_config *config, idm_model_size *size, idm_error *error) {
    idm_graph *graph = NULL;
    IDM_TRY(idm_graph_compile(idm_recipe_of(config->model.type), config, &graph, error));
    *size = (idm_model_size){.weights = graph->weight_count, .sample_floats = 1 /* the label */};
    for (int i = 1; i < graph->buffer_count; i++)
        if (graph->buffers[i].storage == i) size->sample_floats += graph->buffers[i].stride;
    size->sample_floats += idm_rounded_sample_floats(graph);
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
        idm_allocate_host(memory, 2 * (int64_t)graph->layer_count, sizeof *model->parameters);
    for (int i = 0; i < graph->layer_count && model->parameters; i++) {
        const idm_layer *layer = &graph->layers[i];
        const idm_matrix shape = layer->weight;
        const idm_model_parameter weight = {layer->weight_name, false, shape.rows, shape.cols,
                                            .stride = shape.stride},
                                  bias = {layer->bias_name, true, 1, shape.rows,
                                          .stride = shape.rows};
        add_parameter(model, weight, layer->weight_at);
        if (layer->bias_name[0]) add_parameter(model, bias, layer->bias_at);
    }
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

typedef enum distribution { UNIFORM, NORMAL } distribution;

/* The scale is the bound of a uniform distribution, or the standard deviation of a normal one. */
static void draw(const idm_model *model, const idm_model_parameter *parameter, distribution kind,
                 double squared_scale) {
    idm_backend *backend = model->executor.context->backend;
    const idm_fill_args args = {
        .out = parameter->weights,
        .rows = parameter->rows,
        .cols = parameter->cols,
        .stride = parameter->stride,
        .row_step = 1,
        .key = idm_stream_key(model->graph->config->init_seed, IDM_PURPOSE_INIT, parameter->name),
        .bound = (float)sqrt(squared_scale),
        .dtype = IDM_FP32,
        .normal = kind == NORMAL};
    backend->ops->fill(backend, &args);
}

void idm_model_initialise(idm_model *model) {
    const idm_graph *graph = model->graph;
    const idm_model_parameter *next = model->parameters;
    for (const idm_layer *layer = graph->layers; layer < graph->layers + graph->layer_count;
         layer++) {
        const idm_model_parameter *weight = next++, *bias = layer->bias_name[0] ? next++ : NULL;
        const double inputs = (double)weight->cols, fans = (double)(weight->cols + weight->rows);
        if (layer->xavier_normal) {
            draw(model, weight, NORMAL, 2.0 / fans);
        } else if (graph->config->model.init == IDM_INIT_XAVIER) {
            draw(model, weight, UNIFORM, 6.0 / fans);
        } else {
            /* This is how torch.nn.Linear starts. The other two leave the bias at zero. */
            draw(model, weight, UNIFORM, 1.0 / inputs);
            if (bias) draw(model, bias, UNIFORM, 1.0 / inputs);
        }
    }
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

void idm_model_take_batch(idm_model *model, int64_t samples, const float *numeric,
                          const float *labels) {
    idm_executor *executor = &model->executor;
    idm_backend *stream = executor->layer_stream;
    executor->global_samples = samples;
    executor->samples =
        idm_samples_of(&executor->partition, executor->context->comm->rank, samples);
    const int64_t rows = executor->samples.count;
    if (rows == 0) return;
    stream->ops->stream_wait(stream, executor->context->backend);
    if (labels) stream->ops->upload(stream, executor->labels, labels, rows * IDM_SIZE_OF(float));
    const idm_matrix to = idm_executor_matrix(executor, model->graph->numeric, rows);
    if (to.data) stream->ops->upload(stream, to.data, numeric, rows * to.cols * IDM_SIZE_OF(float));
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
    const idm_matrix from =
        idm_executor_matrix(executor, model->graph->logits, executor->samples.count);
    wait_for_layers(executor);
    backend->ops->download(backend, logits, from.data, from.rows * IDM_SIZE_OF(float));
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
