/* The mean binary cross-entropy. One kernel gives the loss and its gradient, so it runs only in the
 * backward pass. */
#include "model/executor.h"

static void forward(idm_graph *graph, idm_op *op) {
    graph->logits = idm_input_of(graph, op, 0);
    graph->buffers[graph->logits.buffer].external = true;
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
                                .task_count = m[0].cols};
    executor->layer_stream->ops->dense.loss(executor->layer_stream, &args);
}

static void backward(idm_graph *graph, idm_op *op) {
    const idm_columns gradient = idm_new_columns(graph, 1);
    idm_add_call(graph,
                 (idm_kernel_call){queue_backward, op, .operands = {graph->logits, gradient}});
    idm_give_term(graph, op, 0, (idm_gradient_term){.columns = gradient});
}

void idm_graph_loss(idm_graph *graph, idm_value logits) {
    static const idm_op_type type = {forward, backward, NULL};
    idm_graph_require(graph, graph->ops[logits].layer && idm_graph_cols(graph, logits) == 1,
                      "the logits must come from a linear op with one output");
    idm_graph_add(graph, (idm_op){&type, .inputs = {logits}}, 1);
}
