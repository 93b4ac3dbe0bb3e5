/* A factorisation machine's sum of the dot products of all pairs of a sample's vectors. */
#include "model/executor.h"

/* Only the backward call has a third operand. */
static void queue(const idm_executor *executor, const idm_kernel_call *call, const idm_matrix *m) {
    const idm_layer_ops *ops = idm_layer_ops_of(executor);
    const idm_pair_sum_args args = {
        .vectors = m[0], .output = m[1], .gradient = m[2], .dim = call->op->dim};
    (m[2].data ? ops->pair_sum_backward : ops->pair_sum)(executor->layer_stream, &args);
}

static void forward(idm_graph *graph, idm_op *op) {
    idm_add_call(
        graph, (idm_kernel_call){
                   queue, op, .operands = {idm_input_of(graph, op, 0), idm_result_of(graph, op)}});
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_columns gradient = idm_sum_terms(graph, op, false).columns,
                      vectors = idm_input_of(graph, op, 0),
                      of_vectors = idm_new_columns(graph, vectors.count);
    idm_add_call(graph, (idm_kernel_call){queue, op, .operands = {vectors, gradient, of_vectors}});
    idm_give_term(graph, op, 0, (idm_gradient_term){.columns = of_vectors});
}

idm_value idm_graph_pair_sum(idm_graph *graph, idm_value vectors, int64_t dim, int64_t copies) {
    static const idm_op_type type = {forward, backward, NULL};
    idm_graph_require(graph,
                      vectors && dim > 0 && copies > 0 && idm_graph_cols(graph, vectors) % dim == 0,
                      "a sum of pairs needs whole vectors");
    return idm_graph_add(graph, (idm_op){&type, {vectors}, .dim = dim}, copies);
}
