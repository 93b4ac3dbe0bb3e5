/* Concatenation, which makes no call: its parts are views of its buffer, and the terms of their
 * gradients are views of its gradient. */
#include "model/executor.h"

void idm_queue_sum(const idm_executor *executor, const idm_kernel_call *call, const idm_matrix *m) {
    idm_add_args args = {
        .sum = m[IDM_MAX_ADDED], .gate = m[IDM_MAX_ADDED + 1], .relu_cols = call->relu_cols};
    for (; args.count < IDM_MAX_ADDED && m[args.count].data; args.count++)
        args.terms[args.count] = m[args.count];
    executor->layer_stream->ops->dense.add(executor->layer_stream, &args);
}

static void split_gradient(idm_graph *graph, idm_op *op) {
    idm_gradient_term part = idm_sum_terms(graph, op, false);
    for (int i = 0; i < IDM_MAX_OP_INPUTS && op->inputs[i]; i++) {
        const int64_t cols = idm_graph_cols(graph, op->inputs[i]);
        part.columns.count = cols;
        idm_give_term(graph, op, i, part);
        part.columns.first += cols;
        part.gated_cols = idm_max(part.gated_cols - cols, 0);
    }
}

static void copy_forward(idm_graph *graph, idm_op *op) {
    idm_add_call(
        graph,
        (idm_kernel_call){
            idm_queue_sum, op,
            .operands = {idm_input_of(graph, op, 0), [IDM_MAX_ADDED] = idm_result_of(graph, op)}});
}

/* The value itself if its buffer can become a view, and else a copy. */
static idm_value movable(idm_graph *graph, idm_value value, bool repeated) {
    static const idm_op_type type = {copy_forward, split_gradient, NULL};
    const idm_op *op = &graph->ops[value];
    const idm_graph_buffer *buffer = &graph->buffers[op->buffer];
    if (!buffer->parent && !buffer->external && !repeated) return value;
    return idm_graph_add(graph, (idm_op){&type, {value}, .relu_cols = op->relu_cols}, buffer->cols);
}

idm_value idm_graph_concat(idm_graph *graph, idm_value left, idm_value right) {
    static const idm_op_type type = {NULL, split_gradient, NULL};
    if (!left || !right) return left ? left : right;
    left = movable(graph, left, false);
    right = movable(graph, right, right == left);
    const int64_t left_cols = idm_graph_cols(graph, left);
    idm_op op = {&type, {left, right}, .relu_cols = graph->ops[left].relu_cols};
    if (op.relu_cols == left_cols) op.relu_cols += graph->ops[right].relu_cols;
    const idm_value value = idm_graph_add(graph, op, left_cols + idm_graph_cols(graph, right));
    if (value == IDM_NO_VALUE) return value;
    idm_graph_buffer *first = &graph->buffers[graph->ops[left].buffer],
                     *second = &graph->buffers[graph->ops[right].buffer];
    first->parent = second->parent = graph->ops[value].buffer;
    second->first_in_parent = left_cols;
    return value;
}
