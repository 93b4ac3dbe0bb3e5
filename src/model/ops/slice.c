/* A view of some of a value's columns. The gradients of a value's slices lie side by side in one
 * buffer, which is one term of the value's gradient. */
#include "model/executor.h"

/* If `columns` is a buffer of its own, makes the calls so far write `place` instead. */
static bool redirect(idm_graph *graph, idm_columns columns, idm_columns place) {
    const idm_graph_buffer *buffer = &graph->buffers[columns.buffer];
    if (columns.count != buffer->cols || buffer->external) return false;
    for (int i = graph->top_backward; i < graph->call_count; i++) {
        for (int k = 0; k < IDM_MAX_OPERANDS; k++) {
            idm_columns *operand = &graph->calls[i].operands[k];
            if (operand->buffer == columns.buffer)
                *operand =
                    (idm_columns){place.buffer, place.first + operand->first, operand->count};
        }
    }
    return true;
}

/* The last slice comes first here, and the first gives the term. */
static void backward(idm_graph *graph, idm_op *op) {
    idm_op *source = &graph->ops[op->inputs[0]];
    if (!source->of_slices.buffer) source->of_slices = idm_new_columns(graph, source->sliced_cols);
    const idm_columns gradient = idm_sum_terms(graph, op, false).columns,
                      place = {source->of_slices.buffer, graph->buffers[op->buffer].first_in_parent,
                               gradient.count};
    if (!redirect(graph, gradient, place))
        idm_add_call(graph, (idm_kernel_call){idm_queue_sum, op,
                                              .operands = {gradient, [IDM_MAX_ADDED] = place}});
    if (place.first == 0)
        idm_give_term(graph, op, 0, (idm_gradient_term){.columns = source->of_slices});
}

idm_value idm_graph_next_slice(idm_graph *graph, idm_value whole, int64_t cols) {
    static const idm_op_type type = {NULL, backward, NULL};
    idm_op *source = &graph->ops[whole];
    idm_graph_require(graph, cols > 0 && source->sliced_cols + cols <= idm_graph_cols(graph, whole),
                      "a slice is empty, or passes the end of its value");
    if (source->sliced_cols == 0 && cols == idm_graph_cols(graph, whole)) return whole;
    const idm_value value = idm_graph_add(graph, (idm_op){&type, .inputs = {whole}}, cols);
    if (value == IDM_NO_VALUE) return value;
    idm_graph_buffer *buffer = &graph->buffers[graph->ops[value].buffer];
    buffer->parent = source->buffer;
    buffer->first_in_parent = source->sliced_cols;
    source->sliced_cols += cols;
    return value;
}
