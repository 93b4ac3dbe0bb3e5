/* A linear layer, with a bias and a ReLU if it asks for them. */
#include "model/executor.h"

static void queue_forward(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_matrix *m) {
    idm_backend *stream = executor->layer_stream;
    const idm_layer *layer = call->op->layer;
    const idm_linear_args args = {.input = m[0],
                                  .weight = idm_weight_in(layer, executor->weights.values),
                                  .output = m[1],
                                  .bias = idm_executor_bias(executor, layer),
                                  .relu = call->op->relu_cols > 0};
    stream->ops->dense.linear(stream, &args, executor->scratch);
}

static void forward(idm_graph *graph, idm_op *op) {
    idm_add_call(graph, (idm_kernel_call){
                            op->layer->is_rounded ? idm_queue_rounded_forward : queue_forward, op,
                            .operands = {idm_input_of(graph, op, 0), idm_result_of(graph, op)}});
}

static void queue_partial(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_partial *partial) {
    idm_backend *stream = executor->weight_stream;
    const idm_layer *layer = call->op->layer;
    const idm_weight_gradient_args args = {
        .output_gradient = partial->operands[0],
        .input = partial->operands[1],
        .weight_gradient = idm_weight_in(layer, partial->gradients),
        .bias_gradient =
            layer->bias_name[0] ? partial->gradients + layer->bias_at : executor->unused_gradient};
    stream->ops->dense.weight_gradient(stream, &args, executor->weight_scratch);
}

static void queue_weight_gradient(const idm_executor *executor, const idm_kernel_call *call,
                                  const idm_matrix *m) {
    idm_queue_partials(executor, call, m, queue_partial);
}

static void queue_input_gradient(const idm_executor *executor, const idm_kernel_call *call,
                                 const idm_matrix *m) {
    idm_backend *stream = executor->layer_stream;
    const idm_input_gradient_args args = {
        .output_gradient = m[0],
        .weight = idm_weight_in(call->op->layer, executor->weights.values),
        .gate = m[1],
        .input_gradient = m[2]};
    stream->ops->dense.input_gradient(stream, &args, executor->scratch);
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_op *source = &graph->ops[op->inputs[0]];
    const idm_columns gradient = idm_sum_terms(graph, op, true).columns,
                      input = idm_result_of(graph, source);
    const bool rounded = op->layer->is_rounded;
    idm_add_call(graph, (idm_kernel_call){rounded ? idm_queue_rounded_weight_gradient
                                                  : queue_weight_gradient,
                                          op,
                                          {gradient, input},
                                          .order = IDM_BESIDE});
    if (source->needs_gradient) {
        /* The kernel gates all of its columns or none. */
        const bool gates = source->relu_cols == input.count;
        const idm_gradient_term term = {idm_new_columns(graph, input.count),
                                        .gated_cols = gates ? input.count : 0};
        const idm_columns gate = gates ? input : (idm_columns){0};
        idm_add_call(graph, (idm_kernel_call){rounded ? idm_queue_rounded_input_gradient
                                                      : queue_input_gradient,
                                              op, .operands = {gradient, gate, term.columns}});
        idm_give_term(graph, op, 0, term);
    }
    op->layer->gradient_end = graph->call_count;
}

static int64_t scratch_bytes(const idm_graph *graph, const idm_op *op, idm_backend *backend,
                             int64_t rows) {
    (void)graph;
    if (op->layer->is_rounded) return 0; /* idm_rounded_layers_allocate counts it */
    const idm_matrix *weight = &op->layer->weight;
    return backend->ops->dense.linear_scratch(backend, rows, weight->cols, weight->rows);
}

idm_value idm_graph_linear(idm_graph *graph, idm_value input, idm_linear_spec spec) {
    static const idm_op_type type = {forward, backward, scratch_bytes};
    idm_graph_require(graph, input && spec.outputs > 0, "a linear op has no input or no output");
    const int64_t inputs = idm_graph_cols(graph, input);
    const idm_layer_spec tensors = {IDM_LINEAR_LAYER,
                                    {spec.part, spec.index},
                                    spec.weight ? spec.weight : "weight",
                                    spec.no_bias ? NULL : "bias",
                                    spec.outputs,
                                    inputs};
    const idm_op op = {&type, {input}, .relu_cols = spec.relu ? spec.outputs : 0};
    const idm_value value = idm_graph_add_with_layer(graph, op, spec.outputs, tensors);
    if (value == IDM_NO_VALUE) return value;
    graph->ops[value].layer->xavier_normal = spec.xavier_normal;
    graph->ops[value].layer->is_rounded = idm_is_rounded(graph->config, inputs, spec.outputs);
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
