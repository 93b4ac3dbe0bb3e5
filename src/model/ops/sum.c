/* The sum of two values. */
#include "model/executor.h"

static void forward(idm_graph *graph, idm_op *op) {
    idm_add_call(
        graph,
        (idm_kernel_call){
            idm_queue_sum, op,
            .operands = {idm_input_of(graph, op, 0),
                         idm_input_of(graph, op, 1), [IDM_MAX_ADDED] = idm_result_of(graph, op)}});
}

/* Each input may overwrite its term, so the second gets a copy. */
static void backward(idm_graph *graph, idm_op *op) {
    const idm_columns gradient = idm_sum_terms(graph, op, false).columns,
                      copy = idm_new_columns(graph, gradient.count);
    idm_add_call(graph, (idm_kernel_call){idm_queue_sum, op,
                                          .operands = {gradient, [IDM_MAX_ADDED] = copy}});
    idm_give_term(graph, op, 1, (idm_gradient_term){.columns = copy});
    idm_give_term(graph, op, 0, (idm_gradient_term){.columns = gradient});
}

idm_value idm_graph_sum(idm_graph *graph, idm_value left, idm_value right) {
    static const idm_op_type type = {forward, backward, NULL};
    const int64_t cols = idm_graph_cols(graph, left);
    idm_graph_require(graph, left && idm_graph_cols(graph, right) == cols,
                      "a sum needs two values of one width");
    return idm_graph_add(graph, (idm_op){&type, .inputs = {left, right}}, cols);
}
