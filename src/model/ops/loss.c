/* The mean loss over the tasks. One kernel gives the loss and its gradient, so it runs only in the
 * backward pass. */
#include "model/executor.h"

/* The kernel takes rows that lie end to end. */
static idm_columns packed(idm_graph *graph, idm_columns columns) {
    graph->buffers[columns.buffer].stride = columns.count;
    graph->buffers[columns.buffer].external = true;
    return columns;
}

static void forward(idm_graph *graph, idm_op *op) {
    graph->logits = packed(graph, idm_input_of(graph, op, 0));
}

static void queue_backward(const idm_executor *executor, const idm_kernel_call *call,
                           const idm_matrix *m) {
    (void)call;
    const idm_loss_args args = {.logits = m[0].data,
                                .labels = executor->labels,
                                .samples = m[0].rows,
                                .batch = (float)executor->global_samples,
                                .gradients = m[1].data,
                                .block_losses = executor->block_losses,
                                .tasks = executor->tasks,
                                .task_count = m[0].cols,
                                .means = executor->label_scale,
                                .deviations = executor->label_scale + m[0].cols,
                                .sample_weights = executor->sample_weights};
    executor->layer_stream->ops->dense.loss(executor->layer_stream, &args);
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_columns gradient = packed(graph, idm_new_columns(graph, graph->logits.count));
    idm_add_call(graph,
                 (idm_kernel_call){queue_backward, op, .operands = {graph->logits, gradient}});
    idm_give_term(graph, op, 0, (idm_gradient_term){.columns = gradient});
}

void idm_graph_loss(idm_graph *graph, idm_value logits) {
    static const idm_op_type type = {forward, backward, NULL};
    const int buffer = graph->ops[logits].buffer;
    idm_graph_require(graph, idm_graph_cols(graph, logits) == graph->config->task_count,
                      "it must end in one output for each task");
    bool is_own = !graph->buffers[buffer].parent;
    for (int part = graph->embeddings.buffer; part; part = graph->buffers[part].parent)
        is_own &= part != buffer;
    idm_graph_require(graph, is_own, "its outputs must be neither a slice nor the embeddings");
    idm_graph_add(graph, (idm_op){&type, .inputs = {logits}}, 1);
}
