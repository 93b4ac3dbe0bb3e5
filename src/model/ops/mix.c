/* The two ops that sum vectors by the softmax of their scores. A mixture is given its scores, while
 * attention computes them from a history and a query. */
#include "model/executor.h"

enum { SCORES, VECTORS, SHARES, OUTPUT, OF_VECTORS };

static const int32_t *lengths_of(const idm_executor *executor, const idm_op *op) {
    return op->layer ? executor->lengths + op->history * executor->samples.count : NULL;
}

static void queue_mix(const idm_executor *executor, const idm_kernel_call *call,
                      const idm_matrix *m) {
    const idm_layer_ops *ops = idm_layer_ops_of(executor);
    const idm_mix_args args = {m[SCORES],
                               m[VECTORS],
                               m[SHARES],
                               m[OUTPUT],
                               m[OF_VECTORS],
                               call->op->dim,
                               lengths_of(executor, call->op),
                               call->relu_cols > 0};
    (m[OF_VECTORS].data ? ops->mix_backward : ops->mix)(executor->layer_stream, &args);
}

/* In both ops the vectors are input 0, and the shares are kept first. */
static void add_mix(idm_graph *graph, idm_op *op, idm_columns scores) {
    op->kept[0] = idm_new_columns(graph, scores.count);
    idm_add_call(graph, (idm_kernel_call){queue_mix,
                                          op,
                                          {scores, idm_input_of(graph, op, 0), op->kept[0],
                                           idm_result_of(graph, op)},
                                          .fmas = scores.count * op->dim});
}

/* Gives the vectors their term, which it also writes to `of_vectors`, and returns the scores'. */
static idm_columns add_mix_backward(idm_graph *graph, idm_op *op, int64_t gated_cols,
                                    idm_columns *of_vectors) {
    const idm_columns gradient = idm_sum_terms(graph, op, false).columns,
                      vectors = idm_input_of(graph, op, 0),
                      of_scores = idm_new_columns(graph, op->kept[0].count);
    *of_vectors = idm_new_columns(graph, vectors.count);
    idm_add_call(graph, (idm_kernel_call){queue_mix,
                                          op,
                                          {of_scores, vectors, op->kept[0], gradient, *of_vectors},
                                          .relu_cols = gated_cols,
                                          .fmas = 2 * of_scores.count * op->dim});
    idm_give_term(graph, op, 0, (idm_gradient_term){*of_vectors, .gated_cols = gated_cols});
    return of_scores;
}

static void mixture_forward(idm_graph *graph, idm_op *op) {
    add_mix(graph, op, idm_input_of(graph, op, 1));
}

/* The kernel gates all of its columns or none. */
static void mixture_backward(idm_graph *graph, idm_op *op) {
    const int64_t cols = idm_graph_cols(graph, op->inputs[0]);
    const bool gates = graph->ops[op->inputs[0]].relu_cols == cols;
    idm_columns of_vectors;
    const idm_columns of_scores = add_mix_backward(graph, op, gates ? cols : 0, &of_vectors);
    idm_give_term(graph, op, 1, (idm_gradient_term){.columns = of_scores});
}

idm_value idm_graph_mixture(idm_graph *graph, idm_value vectors, int64_t dim, idm_value scores) {
    static const idm_op_type type = {mixture_forward, mixture_backward, NULL};
    const int64_t cols = idm_graph_cols(graph, vectors), count = dim > 0 ? cols / dim : 0,
                  heads = count > 0 ? idm_graph_cols(graph, scores) / count : 0;
    idm_graph_require(
        graph, heads > 0 && count * dim == cols && heads * count == idm_graph_cols(graph, scores),
        "a mixture needs whole vectors, and a score for each in every head");
    return idm_graph_add(graph, (idm_op){&type, {vectors, scores}, .dim = dim}, heads * dim);
}

enum { KEYS, QUERY, START };
enum { HIDDEN = START + 1, KEY_SCORES, OF_QUERY, OF_KEYS };

static idm_attention_args attention_arguments(const idm_executor *executor, const idm_op *op,
                                              const idm_matrix *m) {
    return (idm_attention_args){m[QUERY],
                                m[KEYS],
                                m[START],
                                m[HIDDEN],
                                m[KEY_SCORES],
                                lengths_of(executor, op),
                                idm_weight_in(op->layer, executor->weights.values),
                                idm_executor_bias(executor, op->layer),
                                .query_gradient = m[OF_QUERY],
                                .key_gradient = m[OF_KEYS]};
}

static void queue_scores(const idm_executor *executor, const idm_kernel_call *call,
                         const idm_matrix *m) {
    const idm_attention_args args = attention_arguments(executor, call->op, m);
    idm_layer_ops_of(executor)->attention(executor->layer_stream, &args, executor->scratch);
}

static void attention_forward(idm_graph *graph, idm_op *op) {
    const idm_columns keys = idm_input_of(graph, op, KEYS),
                      scores = idm_new_columns(graph, keys.count / op->dim);
    op->kept[1] = idm_new_columns(graph, scores.count * op->layer->weight.rows);
    idm_add_call(graph, (idm_kernel_call){queue_scores,
                                          op,
                                          {keys, idm_input_of(graph, op, QUERY),
                                           idm_input_of(graph, op, START), op->kept[1], scores},
                                          .fmas = op->kept[1].count * op->dim});
    add_mix(graph, op, scores);
}

static void queue_partial(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_partial *partial) {
    const idm_layer *layer = call->op->layer;
    idm_attention_args args = attention_arguments(executor, call->op, partial->operands);
    args.lengths += partial->first_row;
    args.weight_gradient = idm_weight_in(layer, partial->gradients);
    args.score_weight_gradient = partial->gradients + layer->bias_at;
    idm_layer_ops_of(executor)->attention_backward(executor->layer_stream, &args,
                                                   executor->scratch);
}

static void queue_scores_backward(const idm_executor *executor, const idm_kernel_call *call,
                                  const idm_matrix *m) {
    idm_queue_partials(executor, call, m, queue_partial);
}

static void attention_backward(idm_graph *graph, idm_op *op) {
    idm_columns of_keys;
    const idm_columns of_scores = add_mix_backward(graph, op, 0, &of_keys),
                      of_start = idm_new_columns(graph, op->layer->weight.rows),
                      of_query = idm_new_columns(graph, op->dim);
    idm_add_call(graph,
                 (idm_kernel_call){queue_scores_backward,
                                   op,
                                   {idm_input_of(graph, op, KEYS), idm_input_of(graph, op, QUERY),
                                    of_start, op->kept[1], of_scores, of_query, of_keys},
                                   .fmas = 2 * op->kept[1].count * op->dim});
    idm_give_term(graph, op, START, (idm_gradient_term){.columns = of_start});
    idm_give_term(graph, op, QUERY, (idm_gradient_term){.columns = of_query});
    op->layer->gradient_end = graph->call_count;
}

static int64_t attention_scratch(const idm_graph *graph, const idm_op *op, idm_backend *backend,
                                 int64_t rows) {
    const idm_attention_shape shape = {rows, idm_graph_cols(graph, op->inputs[KEYS]) / op->dim,
                                       op->dim, op->layer->weight.rows};
    return backend->ops->dense.layers->attention_scratch(backend, shape);
}

idm_value idm_graph_attention(idm_graph *graph, idm_value history, idm_value query,
                              idm_layer_name name, int64_t units) {
    static const idm_op_type type = {attention_forward, attention_backward, attention_scratch};
    const int64_t dim = idm_graph_cols(graph, query);
    idm_graph_require(graph, history && query && idm_graph_cols(graph, history) % dim == 0,
                      "attention needs a query, and whole vectors of its width");
    const idm_value start = idm_graph_linear(
        graph, query, (idm_linear_spec){name.part, name.index, "query", .outputs = units});
    const idm_op op = {
        &type, {history, query, start}, .dim = dim, .history = graph->history_count++};
    return idm_graph_add_with_layer(
        graph, op, dim,
        (idm_layer_spec){IDM_ATTENTION_LAYER, name, "weight", "score", units, 2 * dim});
}
