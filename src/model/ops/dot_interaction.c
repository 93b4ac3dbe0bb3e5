/* The dot products of all pairs of a sample's vectors. */
#include "model/executor.h"

/* Each pair of vectors is multiplied once forward, and twice backward. */
static int64_t fmas_of(const idm_graph *graph, const idm_op *op) {
    const int64_t cols = idm_graph_cols(graph, op->inputs[0]);
    return cols / op->dim * cols / 2;
}

static void queue_forward(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_matrix *m) {
    idm_backend *stream = executor->layer_stream;
    const idm_interaction_args args = {.vectors = m[0],
                                       .output = m[1],
                                       .dim = call->op->dim,
                                       .keeps_first = call->op->keeps_first};
    stream->ops->dense.interact(stream, &args, executor->scratch);
}

static void forward(idm_graph *graph, idm_op *op) {
    idm_add_call(
        graph, (idm_kernel_call){queue_forward, op,
                                 .operands = {idm_input_of(graph, op, 0), idm_result_of(graph, op)},
                                 .fmas = fmas_of(graph, op)});
}

static void queue_backward(const idm_executor *executor, const idm_kernel_call *call,
                           const idm_matrix *m) {
    idm_backend *stream = executor->layer_stream;
    const idm_interaction_args args = {.vectors = m[0],
                                       .output = m[1],
                                       .gradient = m[2],
                                       .dim = call->op->dim,
                                       .keeps_first = call->op->keeps_first,
                                       .relu_cols = call->relu_cols};
    stream->ops->dense.interact_backward(stream, &args, executor->scratch);
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_columns gradient = idm_sum_terms(graph, op, false).columns,
                      vectors = idm_input_of(graph, op, 0);
    const idm_gradient_term term = {idm_new_columns(graph, vectors.count),
                                    .gated_cols = graph->ops[op->inputs[0]].relu_cols};
    idm_add_call(graph, (idm_kernel_call){queue_backward,
                                          op,
                                          {vectors, gradient, term.columns},
                                          .relu_cols = term.gated_cols,
                                          .fmas = 2 * fmas_of(graph, op)});
    idm_give_term(graph, op, 0, term);
}

static int64_t scratch_bytes(const idm_graph *graph, const idm_op *op, idm_backend *backend,
                             int64_t rows) {
    (void)rows;
    const int64_t vectors = idm_graph_cols(graph, op->inputs[0]) / op->dim;
    return backend->ops->dense.interaction_scratch(backend, vectors, op->dim);
}

idm_value idm_graph_dot_interaction(idm_graph *graph, idm_value vectors, int64_t dim,
                                    bool keeps_first) {
    static const idm_op_type type = {forward, backward, scratch_bytes};
    const int64_t cols = idm_graph_cols(graph, vectors), count = dim > 0 ? cols / dim : 0;
    idm_graph_require(graph, count >= 2 && count * dim == cols,
                      "a dot interaction needs two or more whole vectors");
    return idm_graph_add(graph, (idm_op){&type, {vectors}, .dim = dim, .keeps_first = keeps_first},
                         (keeps_first ? dim : 0) + count * (count - 1) / 2);
}
