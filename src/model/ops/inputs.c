/* The two values that a model's caller writes. */
#include "model/program.h"

idm_value idm_graph_numeric(idm_graph *graph) {
    static const idm_op_type type = {0};
    const int64_t cols = graph->config->data.numeric_count;
    idm_graph_require(graph, !graph->numeric.buffer, "it asks twice for the numeric columns");
    const idm_value value =
        cols ? idm_graph_add(graph, (idm_op){.type = &type}, cols) : IDM_NO_VALUE;
    if (value == IDM_NO_VALUE) return value;
    graph->numeric = idm_result_of(graph, &graph->ops[value]);
    /* The rows lie end to end, as they are uploaded. */
    graph->buffers[graph->numeric.buffer].stride = cols;
    graph->buffers[graph->numeric.buffer].external = true;
    return value;
}

static void embeddings_forward(idm_graph *graph, idm_op *op) {
    graph->embeddings = idm_result_of(graph, op);
    graph->top_forward = graph->call_count;
}

/* The tables take one stride for both matrices, of aligned rows, and of whole units of the dims. */
static void embeddings_backward(idm_graph *graph, idm_op *op) {
    graph->embedding_gradients = idm_sum_terms(graph, op, false).columns;
    graph->bottom_backward = graph->call_count;
    idm_graph_buffer *values = &graph->buffers[graph->embeddings.buffer],
                     *gradients = &graph->buffers[graph->embedding_gradients.buffer];
    int64_t dim = graph->config->tables[0].dim;
    for (int64_t t = 1; t < graph->config->table_count; t++)
        dim = idm_gcd(dim, graph->config->tables[t].dim);
    values->stride = gradients->stride =
        idm_round_up(idm_max(values->cols, gradients->cols), dim * (4 / idm_gcd(dim, 4)));
    values->external = gradients->external = true;
}

idm_value idm_graph_embeddings(idm_graph *graph) {
    static const idm_op_type type = {embeddings_forward, embeddings_backward, NULL};
    const idm_config *config = graph->config;
    idm_graph_require(graph, !graph->embeddings.buffer, "it asks twice for the embeddings");
    int64_t cols = 0;
    for (const idm_feature_config *f = config->features;
         f < config->features + config->feature_count; f++)
        cols += idm_bags_of_feature(f) * config->tables[f->table].dim;
    const idm_value value =
        idm_graph_add(graph, (idm_op){.type = &type, .needs_gradient = true}, cols);
    graph->embeddings = idm_result_of(graph, &graph->ops[value]);
    return value;
}
