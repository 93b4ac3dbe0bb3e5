/* Layer norm, and the ReLU after it. */
#include "model/executor.h"

enum { INPUT, NORMALIZED, SCALES, OUTPUT };

static idm_norm_args arguments(const idm_executor *executor, const idm_layer *layer,
                               const idm_matrix *m) {
    return (idm_norm_args){m[INPUT],
                           m[NORMALIZED],
                           m[SCALES],
                           m[OUTPUT],
                           .gain = executor->weights.values + layer->weight_at,
                           .bias = idm_executor_bias(executor, layer)};
}

static void queue_forward(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_matrix *m) {
    const idm_norm_args args = arguments(executor, call->op->layer, m);
    idm_layer_ops_of(executor)->norm(executor->layer_stream, &args);
}

static void forward(idm_graph *graph, idm_op *op) {
    const idm_columns input = idm_input_of(graph, op, 0);
    op->kept[0] = idm_new_columns(graph, input.count);
    op->kept[1] = idm_new_columns(graph, 1);
    idm_add_call(graph, (idm_kernel_call){queue_forward, op,
                                          .operands = {input, op->kept[0], op->kept[1],
                                                       idm_result_of(graph, op)}});
}

static void queue_partial(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_partial *partial) {
    const idm_layer *layer = call->op->layer;
    idm_norm_args args = arguments(executor, layer, partial->operands);
    args.gain_gradient = partial->gradients + layer->weight_at;
    args.bias_gradient = partial->gradients + layer->bias_at;
    idm_layer_ops_of(executor)->norm_backward(executor->layer_stream, &args, executor->scratch);
}

static void queue_backward(const idm_executor *executor, const idm_kernel_call *call,
                           const idm_matrix *m) {
    idm_queue_partials(executor, call, m, queue_partial);
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_columns gradient = idm_sum_terms(graph, op, true).columns,
                      of_input = idm_new_columns(graph, gradient.count);
    idm_add_call(graph,
                 (idm_kernel_call){queue_backward, op,
                                   .operands = {of_input, op->kept[0], op->kept[1], gradient}});
    idm_give_term(graph, op, 0, (idm_gradient_term){.columns = of_input});
    op->layer->gradient_end = graph->call_count;
}

static int64_t scratch_bytes(const idm_graph *graph, const idm_op *op, idm_backend *backend,
                             int64_t rows) {
    (void)graph;
    return backend->ops->dense.layers->norm_scratch(backend, rows, op->layer->weight.cols);
}

idm_value idm_graph_norm_relu(idm_graph *graph, idm_value input, idm_layer_name name) {
    static const idm_op_type type = {forward, backward, scratch_bytes};
    idm_graph_require(graph, input, "a layer norm has no input");
    const int64_t cols = idm_graph_cols(graph, input);
    return idm_graph_add_with_layer(
        graph, (idm_op){&type, {input}, .relu_cols = cols}, cols,
        (idm_layer_spec){IDM_NORM_LAYER, name, "norm.weight", "norm.bias", 1, cols});
}
