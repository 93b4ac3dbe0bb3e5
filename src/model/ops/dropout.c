/* Dropout. The backward pass draws the mask again, and applies it to the gradient in place. */
#include <inttypes.h>
#include <stdio.h>

#include "kernels/common/random.h"
#include "model/executor.h"

static void queue(const idm_executor *executor, const idm_kernel_call *call, const idm_matrix *m) {
    const idm_dropout_args args = {.input = m[0],
                                   .output = m[1],
                                   .key = call->op->key,
                                   .step = executor->step,
                                   .first_sample = executor->samples.first,
                                   .threshold = call->op->threshold};
    idm_layer_ops_of(executor)->dropout(executor->layer_stream, &args);
}

static void forward(idm_graph *graph, idm_op *op) {
    graph->reads_step = true;
    idm_add_call(
        graph, (idm_kernel_call){
                   queue, op, .operands = {idm_input_of(graph, op, 0), idm_result_of(graph, op)}});
}

/* A value that is kept has its sign still, so the result gates a gradient as the input would. */
static void backward(idm_graph *graph, idm_op *op) {
    const idm_gradient_term term = idm_sum_terms(graph, op, false);
    idm_add_call(graph, (idm_kernel_call){queue, op, .operands = {term.columns, term.columns}});
    idm_give_term(graph, op, 0, term);
}

idm_value idm_graph_dropout(idm_graph *graph, idm_value input, idm_layer_name name, double rate) {
    static const idm_op_type type = {forward, backward, NULL};
    if (!idm_graph_require(graph, input && rate >= 0.0 && rate < 1.0,
                           "dropout needs an input, and a rate below 1") ||
        rate == 0.0)
        return input;
    char text[IDM_TENSOR_NAME_SIZE];
    snprintf(text, sizeof text, "%s.%" PRId64, name.part, name.index);
    const idm_op op = {&type,
                       {input},
                       .relu_cols = graph->ops[input].relu_cols,
                       .key =
                           idm_stream_key(graph->config->dropout_seed, IDM_PURPOSE_DROPOUT, text),
                       .threshold = (int32_t)(rate * IDM_DROPOUT_LEVELS)};
    return idm_graph_add(graph, op, idm_graph_cols(graph, input));
}
