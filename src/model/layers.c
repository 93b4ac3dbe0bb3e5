/* The tensors of a graph's ops: their names, their places in the flat array, and how they start. */
#include <inttypes.h>
#include <stdio.h>

#include "kernels/common/random.h"
#include "model/executor.h"

static void name_tensor(idm_graph *graph, char name[IDM_TENSOR_NAME_SIZE], idm_layer_name layer,
                        const char *kind) {
    const int length =
        snprintf(name, IDM_TENSOR_NAME_SIZE, "%s.%" PRId64 ".%s", layer.part, layer.index, kind);
    idm_graph_require(graph, length < IDM_TENSOR_NAME_SIZE, "a tensor's name is too long");
    for (const idm_layer *other = graph->layers; other < graph->layers + graph->layer_count;
         other++)
        idm_graph_require(
            graph, strcmp(other->weight_name, name) != 0 && strcmp(other->bias_name, name) != 0,
            "two tensors have one name");
}

idm_value idm_graph_add_with_layer(idm_graph *graph, idm_op op, int64_t cols, idm_layer_spec spec) {
    idm_layer *layer = op.layer = &graph->layers[graph->layer_count];
    op.needs_gradient = true;
    const idm_value value = idm_graph_add(graph, op, cols);
    if (value == IDM_NO_VALUE) return value;
    const int64_t stride = idm_round_up(spec.cols, 4);
    *layer = (idm_layer){.kind = spec.kind,
                         .weight = {NULL, spec.rows, spec.cols, stride},
                         .weight_at = graph->weight_count,
                         .bias_at = graph->weight_count + spec.rows * stride,
                         .bias_count = spec.kind == IDM_NORM_LAYER ? spec.cols : spec.rows};
    name_tensor(graph, layer->weight_name, spec.name, spec.weight);
    if (spec.bias) name_tensor(graph, layer->bias_name, spec.name, spec.bias);
    graph->weight_count = layer->bias_at + (spec.bias ? idm_round_up(layer->bias_count, 4) : 0);
    graph->layer_count++;
    return value;
}

/* The scale is the bound of a uniform distribution, or the standard deviation of a normal one. */
static void draw(const idm_executor *executor, const char *name, idm_matrix tensor,
                 double squared_scale, idm_fill_args args) {
    idm_backend *backend = executor->context->backend;
    args.out = tensor.data;
    args.rows = tensor.rows;
    args.cols = tensor.cols;
    args.stride = tensor.stride;
    args.row_step = 1;
    args.key = idm_stream_key(executor->graph->config->init_seed, IDM_PURPOSE_INIT, name);
    args.bound = (float)sqrt(squared_scale);
    args.dtype = IDM_FP32;
    backend->ops->fill(backend, &args);
}

/* The square of a uniform bound: Xavier's, or that of torch.nn.Linear. */
static double squared_bound(const idm_config *config, int64_t inputs, int64_t outputs) {
    return config->model.init == IDM_INIT_XAVIER ? 6.0 / (double)(inputs + outputs)
                                                 : 1.0 / (double)inputs;
}

void idm_layer_initialise(const idm_executor *executor, const idm_layer *layer) {
    const idm_config *config = executor->graph->config;
    const idm_matrix weight = idm_weight_in(layer, executor->weights.values),
                     bias = {executor->weights.values + layer->bias_at, 1, layer->bias_count,
                             layer->bias_count};
    const idm_fill_args uniform = {0};
    const double usual = squared_bound(config, weight.cols, weight.rows);
    if (layer->kind == IDM_NORM_LAYER) {
        draw(executor, layer->weight_name, weight, 0.0, (idm_fill_args){.center = 1.0f});
    } else if (layer->xavier_normal) {
        draw(executor, layer->weight_name, weight, 2.0 / (double)(weight.cols + weight.rows),
             (idm_fill_args){.normal = true});
    } else {
        draw(executor, layer->weight_name, weight, usual, uniform);
        if (layer->kind == IDM_ATTENTION_LAYER)
            draw(executor, layer->bias_name, bias, squared_bound(config, bias.cols, 1), uniform);
        else if (layer->bias_name[0] && config->model.init != IDM_INIT_XAVIER)
            draw(executor, layer->bias_name, bias, usual, uniform);
    }
}
