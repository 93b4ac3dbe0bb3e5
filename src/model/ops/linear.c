/* A linear layer, with a bias and a ReLU if it asks for them. */
#include <inttypes.h>
#include <stdio.h>

#include "model/executor.h"

static idm_matrix weight_in(const idm_layer *layer, float *array) {
    idm_matrix weight = layer->weight;
    weight.data = array + layer->weight_at;
    return weight;
}

static void queue_forward(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_matrix *m) {
    idm_backend *stream = executor->layer_stream;
    const idm_layer *layer = call->op->layer;
    float *weights = executor->weights.values;
    const idm_linear_args args = {.input = m[0],
                                  .weight = weight_in(layer, weights),
                                  .output = m[1],
                                  .bias = layer->bias_name[0] ? weights + layer->bias_at
                                                              : executor->zero_bias,
                                  .relu = call->op->relu_cols > 0};
    stream->ops->dense.linear(stream, &args, executor->scratch);
}

static void forward(idm_graph *graph, idm_op *op) {
    idm_add_call(graph, (idm_kernel_call){
                            queue_forward, op,
                            .operands = {idm_input_of(graph, op, 0), idm_result_of(graph, op)}});
}

static idm_matrix rows_of(idm_matrix matrix, int64_t first, int64_t count) {
    return (idm_matrix){matrix.data + first * matrix.stride, count, matrix.cols, matrix.stride};
}

/* Writes one partial gradient for each complete subtree of this rank's blocks. */
static void queue_weight_gradient(const idm_executor *executor, const idm_kernel_call *call,
                                  const idm_matrix *m) {
    idm_backend *stream = executor->weight_stream;
    const idm_layer *layer = call->op->layer;
    const idm_rank_sum *sum = &executor->weights.sum;
    const idm_extent samples = executor->samples;
    idm_extent subtrees[IDM_MAX_SUBTREES];
    int count = idm_subtrees_of(&executor->partition, executor->context->comm->rank,
                                executor->global_samples, subtrees);
    if (executor->weights.allreduce) {
        subtrees[0] = (idm_extent){samples.first / IDM_BLOCK, idm_blocks_in(samples.count)};
        count = 1;
    }
    for (int i = 0; i < count; i++) {
        const int64_t first = subtrees[i].first * IDM_BLOCK - samples.first;
        const int64_t rows = idm_min(subtrees[i].count * IDM_BLOCK, samples.count - first);
        float *partial = sum->partials + i * sum->size;
        const idm_weight_gradient_args args = {.output_gradient = rows_of(m[0], first, rows),
                                               .input = rows_of(m[1], first, rows),
                                               .weight_gradient = weight_in(layer, partial),
                                               .bias_gradient = layer->bias_name[0]
                                                                    ? partial + layer->bias_at
                                                                    : executor->unused_gradient};
        stream->ops->dense.weight_gradient(stream, &args, executor->weight_scratch);
    }
}

static void queue_input_gradient(const idm_executor *executor, const idm_kernel_call *call,
                                 const idm_matrix *m) {
    idm_backend *stream = executor->layer_stream;
    const idm_input_gradient_args args = {.output_gradient = m[0],
                                          .weight =
                                              weight_in(call->op->layer, executor->weights.values),
                                          .gate = m[1],
                                          .input_gradient = m[2]};
    stream->ops->dense.input_gradient(stream, &args, executor->scratch);
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_op *source = &graph->ops[op->inputs[0]];
    const idm_columns gradient = idm_sum_terms(graph, op, true).columns,
                      input = idm_result_of(graph, source);
    idm_add_call(graph, (idm_kernel_call){
                            queue_weight_gradient, op, {gradient, input}, .order = IDM_BESIDE});
    if (source->needs_gradient) {
        /* The kernel gates all of its columns or none. */
        const bool gates = source->relu_cols == input.count;
        const idm_gradient_term term = {idm_new_columns(graph, input.count),
                                        .gated_cols = gates ? input.count : 0};
        const idm_columns gate = gates ? input : (idm_columns){0};
        idm_add_call(graph, (idm_kernel_call){queue_input_gradient, op,
                                              .operands = {gradient, gate, term.columns}});
        idm_give_term(graph, op, 0, term);
    }
    op->layer->gradient_end = graph->call_count;
}

static int64_t scratch_bytes(const idm_graph *graph, const idm_op *op, idm_backend *backend,
                             int64_t rows) {
    (void)graph;
    const idm_matrix *weight = &op->layer->weight;
    return backend->ops->dense.linear_scratch(backend, rows, weight->cols, weight->rows);
}

static void name_tensors(idm_graph *graph, idm_layer *layer, const idm_linear_spec *spec) {
    const int room = (int)sizeof layer->weight_name;
    int length = snprintf(layer->weight_name, sizeof layer->weight_name, "%s.%" PRId64 ".%s",
                          spec->part, spec->index, spec->weight ? spec->weight : "weight");
    if (!spec->no_bias && length < room)
        length = snprintf(layer->bias_name, sizeof layer->bias_name, "%s.%" PRId64 ".bias",
                          spec->part, spec->index);
    idm_graph_require(graph, length < room, "a tensor's name is too long");
    for (const idm_layer *other = graph->layers; other < layer; other++)
        idm_graph_require(graph,
                          strcmp(other->weight_name, layer->weight_name) != 0 &&
                              (spec->no_bias || strcmp(other->bias_name, layer->bias_name) != 0),
                          "two tensors have one name");
}

idm_value idm_graph_linear(idm_graph *graph, idm_value input, idm_linear_spec spec) {
    static const idm_op_type type = {forward, backward, scratch_bytes};
    idm_graph_require(graph, input && spec.outputs > 0, "a linear op has no input or no output");
    idm_layer *layer = &graph->layers[graph->layer_count];
    const idm_op op = {&type,
                       {input},
                       .relu_cols = spec.relu ? spec.outputs : 0,
                       .needs_gradient = true,
                       .layer = layer};
    const idm_value value = idm_graph_add(graph, op, spec.outputs);
    if (value == IDM_NO_VALUE) return value;
    const int64_t inputs = idm_graph_cols(graph, input), stride = idm_round_up(inputs, 4);
    *layer = (idm_layer){.weight = {NULL, spec.outputs, inputs, stride},
                         .weight_at = graph->weight_count,
                         .bias_at = graph->weight_count + spec.outputs * stride,
                         .xavier_normal = spec.xavier_normal};
    name_tensors(graph, layer, &spec);
    graph->weight_count = layer->bias_at + (spec.no_bias ? 0 : idm_round_up(spec.outputs, 4));
    graph->layer_count++;
    return value;
}

idm_value idm_graph_mlp(idm_graph *graph, idm_value input, const char *part, idm_widths widths,
                        bool last_relu) {
    for (int64_t i = 0; i < widths.count; i++) {
        const idm_linear_spec spec = {part, i, .outputs = widths.items[i],
                                      .relu = last_relu || i + 1 < widths.count};
        input = idm_graph_linear(graph, input, spec);
    }
    return input;
}
