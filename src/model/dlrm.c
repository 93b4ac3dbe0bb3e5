/* The layers and buffers of the dense part; passes.c runs them. */
#include "model/dlrm.h"

#include <stdlib.h>

#include "base/error.h"
#include "model/cross.h"

static int64_t vector_count(const idm_config *config) {
    return config->feature_count + (config->model.bottom.count > 0);
}

/* The dot interaction passes the bottom's output on, before the products. */
static int64_t top_inputs(const idm_config *config) {
    const int64_t vectors = vector_count(config), dim = config->tables[0].dim;
    if (config->model.type == IDM_MODEL_DCNV2) return vectors * dim;
    return (vectors - config->feature_count) * dim + vectors * (vectors - 1) / 2;
}

static void count_layer(idm_dlrm_size *size, int64_t inputs, int64_t outputs, bool biased) {
    size->weights = idm_size_add(size->weights, idm_layer_floats(inputs, outputs, biased));
    size->sample_floats += 2 * idm_activation_stride(outputs);
}

static void count_mlp(idm_dlrm_size *size, int64_t inputs, const idm_widths *widths) {
    for (int64_t i = 0; i < widths->count; i++)
        count_layer(size, i ? widths->items[i - 1] : inputs, widths->items[i], true);
}

idm_dlrm_size idm_dlrm_size_of(const idm_config *config) {
    const idm_model_config *model = &config->model;
    const int64_t width = top_inputs(config), numeric = config->data.numeric_count;
    idm_dlrm_size size = {
        .sample_floats = numeric + 2 * (config->feature_count * config->tables[0].dim + width)};
    count_mlp(&size, numeric, &model->bottom);
    /* Cross layers share their gradients, but each keeps its input. */
    for (int64_t i = 0; i < model->cross_layers; i++) {
        count_layer(&size, width, model->cross_rank, false);
        count_layer(&size, model->cross_rank, width, true);
    }
    count_mlp(&size, width, &model->top);
    return size;
}

static idm_matrix first_columns(idm_matrix matrix, int64_t cols) {
    matrix.cols = cols;
    return matrix;
}

/* Chains the layers of one MLP from `input` to `output`. */
static void build_mlp(idm_dlrm *model, const char *name, const idm_widths *widths, idm_matrix input,
                      idm_matrix output, idm_matrix output_gradient) {
    for (int64_t i = 0; i < widths->count; i++) {
        idm_layer_spec spec = {name, "weight", i, true, input, output, output_gradient};
        if (i + 1 < widths->count) {
            spec.output = idm_new_activations(model, widths->items[i]);
            spec.output_gradient = idm_new_activations(model, widths->items[i]);
        }
        input = idm_add_layer(model, &spec)->output;
    }
}

static void allocate_scratch(idm_dlrm *model) {
    idm_backend *backend = model->device->backend;
    const idm_interaction_args *interaction = &model->interaction;
    const int64_t rows = idm_max(model->most_samples, 1);
    int64_t bytes = 0;
    if (!idm_has_cross_network(model))
        bytes = backend->ops->dense.interaction_scratch(
            backend, interaction->vectors.cols / interaction->dim, interaction->dim);
    for (int64_t i = 0; i < model->layer_count; i++) {
        const idm_matrix *weight = &model->layers[i].weight;
        bytes = idm_max(
            bytes, backend->ops->dense.linear_scratch(backend, rows, weight->cols, weight->rows));
    }
    model->scratch = idm_allocate(&model->memory, bytes, 1);
    model->weight_scratch = model->weight_stream == model->layer_stream
                                ? model->scratch
                                : idm_allocate(&model->memory, bytes, 1);
}

static void build(idm_dlrm *model, const idm_config *config) {
    idm_memory *memory = &model->memory;
    const idm_partition *partition = model->partition;
    const idm_model_config *shape = &config->model;
    const int64_t rows =
        idm_samples_of(partition, model->device->comm->rank, partition->batch).count;
    const int64_t dim = config->tables[0].dim, numeric = config->data.numeric_count;
    const bool has_bottom = shape->bottom.count > 0;
    const int64_t width = vector_count(config) * dim, passed = has_bottom ? dim : 0;

    model->most_samples = rows;
    /* Whole vectors, since gradient terms name their source in units of one. */
    model->stride = idm_round_up(width, dim * (4 / idm_gcd(dim, 4)));
    idm_interaction_args *interaction = &model->interaction;
    *interaction = (idm_interaction_args){.dim = dim, .has_bottom = has_bottom};
    interaction->vectors = idm_new_matrix(model, width, model->stride);
    interaction->gradient = idm_new_matrix(model, width, model->stride);
    interaction->output = idm_new_activations(model, top_inputs(config));
    model->interaction_gradient = idm_new_activations(model, top_inputs(config));
    const idm_matrix logit_gradients = idm_new_activations(model, 1);
    model->numeric = idm_allocate(memory, rows * numeric, sizeof(float));
    model->labels = idm_allocate(memory, rows, sizeof(float));
    idm_reserve_mirrored(memory, &model->logits, rows, sizeof(float));
    idm_reserve_mirrored(memory, &model->block_losses, idm_blocks_in(rows), sizeof(float));
    model->bottom_count = shape->bottom.count;
    model->first_top = model->bottom_count + 2 * shape->cross_layers;
    model->layers =
        idm_allocate_host(memory, model->first_top + shape->top.count, sizeof(idm_layer));
    if (!model->layers) return;

    build_mlp(model, "bottom", &shape->bottom, (idm_matrix){model->numeric, rows, numeric, numeric},
              first_columns(interaction->vectors, dim), first_columns(interaction->gradient, dim));
    if (idm_has_cross_network(model))
        idm_cross_build(model, shape->cross_layers, shape->cross_rank);
    build_mlp(model, "top", &shape->top, interaction->output,
              (idm_matrix){model->logits.data, rows, 1, 1}, logit_gradients);
    idm_replicated_init(&model->parameters, model->weight_count, config->dense_optimizer.type,
                        model->device, partition, memory);
    if (memory->refused_bytes) return;
    for (int64_t i = 0; i < model->layer_count; i++)
        model->layers[i].weight.data = model->parameters.weights + model->layers[i].weight_at;
    model->pooled = interaction->vectors.data + passed;
    model->pooled_gradient = interaction->gradient.data + passed;
    allocate_scratch(model);
}

idm_status idm_dlrm_create(const idm_config *config, const idm_context *device,
                           const idm_partition *partition, idm_dlrm **out, idm_error *error) {
    *out = NULL;
    idm_dlrm *model = malloc(sizeof *model);
    if (!model) return idm_out_of_memory(error, "the model");
    idm_backend *backend = device->backend;
    *model = (idm_dlrm){.device = device,
                        .partition = partition,
                        .memory.backend = backend,
                        .layer_stream = backend->ops->side_stream(backend, IDM_LAYER_STREAM),
                        .weight_stream = backend->ops->side_stream(backend, IDM_WEIGHT_STREAM)};
    build(model, config);
    idm_status status = idm_memory_status(
        &model->memory, "the layers of model.bottom and model.top at this train.batch", error);
    if (status == IDM_OK) status = idm_replicated_reserve(&model->parameters, error);
    if (status == IDM_OK)
        *out = model;
    else
        idm_dlrm_destroy(model);
    return status;
}

void idm_dlrm_destroy(idm_dlrm *model) {
    if (!model) return;
    idm_backend *backend = model->device->backend;
    for (int pass = 0; pass < IDM_PASS_COUNT; pass++)
        backend->ops->release_captured(backend, &model->graphs[pass]);
    idm_memory_release(&model->memory);
    free(model);
}

void idm_dlrm_initialise(idm_dlrm *model, idm_init init, uint64_t seed) {
    for (int64_t i = 0; i < model->layer_count; i++)
        idm_layer_initialise(model, &model->layers[i], init, seed);
}
