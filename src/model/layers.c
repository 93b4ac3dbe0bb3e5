#include "model/layers.h"

#include <inttypes.h>
#include <stdio.h>

#include "kernels/common/random.h"

enum { LINE_FLOATS = 16, ALIASING_FLOATS = 128 };

/* Whole cache lines, but not so many that a column's lines crowd into a few sets of the cache. */
int64_t idm_activation_stride(int64_t cols) {
    if (cols == 1) return 1; /* logits lie side by side */
    const int64_t stride = idm_round_up(cols, LINE_FLOATS);
    return stride % ALIASING_FLOATS == 0 ? stride + LINE_FLOATS : stride;
}

static int64_t weight_stride(int64_t inputs) { return idm_round_up(inputs, 4); }

int64_t idm_layer_floats(int64_t inputs, int64_t outputs, bool biased) {
    return idm_size_add(idm_size_mul(outputs, weight_stride(inputs)),
                        biased ? weight_stride(outputs) : 0);
}

idm_matrix idm_new_matrix(idm_dlrm *model, int64_t cols, int64_t stride) {
    const int64_t rows = model->most_samples;
    return (idm_matrix){idm_allocate(&model->memory, idm_size_mul(rows, stride), sizeof(float)),
                        rows, cols, stride};
}

idm_matrix idm_new_activations(idm_dlrm *model, int64_t cols) {
    return idm_new_matrix(model, cols, idm_activation_stride(cols));
}

idm_layer *idm_add_layer(idm_dlrm *model, const idm_layer_spec *spec) {
    const int64_t inputs = spec->input.cols, outputs = spec->output.cols, at = model->weight_count;
    idm_layer *layer = &model->layers[model->layer_count++];
    *layer = (idm_layer){.weight = {NULL, outputs, inputs, weight_stride(inputs)},
                         .weight_at = at,
                         .bias_at = idm_size_add(at, idm_layer_floats(inputs, outputs, false)),
                         .input = spec->input,
                         .output = spec->output,
                         .output_gradient = spec->output_gradient};
    snprintf(layer->weight_name, sizeof layer->weight_name, "%s.%" PRId64 ".%s", spec->part,
             spec->index, spec->weight);
    if (spec->biased)
        snprintf(layer->bias_name, sizeof layer->bias_name, "%s.%" PRId64 ".bias", spec->part,
                 spec->index);
    model->weight_count = idm_size_add(at, idm_layer_floats(inputs, outputs, spec->biased));
    return layer;
}

typedef enum distribution { UNIFORM, NORMAL } distribution;

/* The scale is the bound of a uniform distribution, or the standard deviation of a normal one. */
static void fill(idm_backend *backend, idm_matrix matrix, uint64_t seed, const char *name,
                 distribution kind, double squared_scale) {
    const idm_fill_args args = {.out = matrix.data,
                                .rows = matrix.rows,
                                .cols = matrix.cols,
                                .stride = matrix.stride,
                                .row_step = 1,
                                .key = idm_stream_key(seed, IDM_PURPOSE_INIT, name),
                                .bound = (float)sqrt(squared_scale),
                                .dtype = IDM_FP32,
                                .normal = kind == NORMAL};
    backend->ops->fill(backend, &args);
}

void idm_layer_initialise(idm_dlrm *model, const idm_layer *layer, idm_init init, uint64_t seed) {
    idm_backend *backend = model->device->backend;
    const int64_t inputs = layer->weight.cols, outputs = layer->weight.rows;
    const int64_t index = layer - model->layers;
    const bool is_cross = index >= model->bottom_count && index < model->first_top;
    const double fans = (double)(inputs + outputs);
    if (init == IDM_INIT_XAVIER) {
        fill(backend, layer->weight, seed, layer->weight_name, UNIFORM, 6.0 / fans);
    } else if (init == IDM_INIT_TORCHREC && is_cross) {
        fill(backend, layer->weight, seed, layer->weight_name, NORMAL, 2.0 / fans);
    } else {
        /* This is how torch.nn.Linear starts. The other two leave the bias at zero. */
        fill(backend, layer->weight, seed, layer->weight_name, UNIFORM, 1.0 / (double)inputs);
        if (!idm_has_bias(layer)) return;
        const idm_matrix bias = {model->parameters.weights + layer->bias_at, 1, outputs, outputs};
        fill(backend, bias, seed, layer->bias_name, UNIFORM, 1.0 / (double)inputs);
    }
}

void idm_layer_forward(idm_dlrm *model, const idm_layer *layer, bool relu) {
    idm_backend *backend = model->layer_stream;
    const idm_linear_args args = {
        idm_in_batch(model, layer->input), layer->weight, idm_in_batch(model, layer->output),
        idm_has_bias(layer) ? model->parameters.weights + layer->bias_at : model->zero_bias, relu};
    backend->ops->dense.linear(backend, &args, model->scratch);
    idm_channel_advance(model->device->channel);
}

static idm_matrix rows_of(idm_matrix matrix, int64_t first, int64_t count) {
    return (idm_matrix){matrix.data + first * matrix.stride, count, matrix.cols, matrix.stride};
}

static void weight_gradients(idm_dlrm *model, const idm_layer *layer) {
    idm_backend *backend = model->weight_stream;
    backend->ops->stream_wait(backend, model->layer_stream);
    idm_extent subtrees[IDM_MAX_SUBTREES];
    int count = idm_subtrees_of(model->partition, model->device->comm->rank, model->global_samples,
                                subtrees);
    if (model->parameters.allreduce) {
        subtrees[0] =
            (idm_extent){model->samples.first / IDM_BLOCK, idm_blocks_in(model->samples.count)};
        count = 1;
    }
    for (int i = 0; i < count; i++) {
        const int64_t first = subtrees[i].first * IDM_BLOCK - model->samples.first;
        const int64_t rows = idm_min(subtrees[i].count * IDM_BLOCK, model->samples.count - first);
        float *partial = model->parameters.partials + i * model->parameters.size;
        idm_weight_gradient_args args = {
            rows_of(layer->output_gradient, first, rows), rows_of(layer->input, first, rows),
            layer->weight, idm_has_bias(layer) ? partial + layer->bias_at : model->unused_gradient};
        args.weight_gradient.data = partial + layer->weight_at;
        backend->ops->dense.weight_gradient(backend, &args, model->weight_scratch);
    }
}

void idm_layer_backward(idm_dlrm *model, const idm_layer *layer, idm_matrix input_gradient,
                        bool gated) {
    idm_backend *backend = model->layer_stream;
    weight_gradients(model, layer);
    idm_channel_advance(model->device->channel);
    if (!input_gradient.data) return;
    const idm_input_gradient_args args = {
        .output_gradient = idm_in_batch(model, layer->output_gradient),
        .weight = layer->weight,
        .gate = gated ? idm_in_batch(model, layer->input) : (idm_matrix){0},
        .input_gradient = idm_in_batch(model, input_gradient)};
    backend->ops->dense.input_gradient(backend, &args, model->scratch);
}
