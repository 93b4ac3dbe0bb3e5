/* Builds a graph, and compiles it: every op adds its forward calls, and then, from the last op to
 * the first, its backward calls. */
#include "model/program.h"

#include <stdlib.h>

#include "base/error.h"
#include "model/rounded.h"

bool idm_graph_require(idm_graph *graph, bool holds, const char *mistake) {
    if (!holds && !graph->mistake) graph->mistake = mistake;
    return !graph->mistake;
}

idm_value idm_graph_out_of_memory(idm_graph *graph) {
    graph->lacks_memory = true;
    idm_graph_require(graph, false, "it lacks memory");
    return IDM_NO_VALUE;
}

int64_t idm_graph_cols(const idm_graph *graph, idm_value value) {
    return graph->buffers[graph->ops[value].buffer].cols;
}

idm_columns idm_new_columns(idm_graph *graph, int64_t cols) {
    graph->buffers[graph->buffer_count] =
        (idm_graph_buffer){.cols = cols, .stride = idm_activation_stride(cols)};
    return (idm_columns){graph->buffer_count++, 0, cols};
}

idm_value idm_graph_add(idm_graph *graph, idm_op op, int64_t cols) {
    if (!idm_graph_require(
            graph, graph->op_count < IDM_MAX_OPS,
            "it has too many ops; use fewer experts, tasks, layers or distinct dims"))
        return IDM_NO_VALUE;
    op.buffer = idm_new_columns(graph, cols).buffer;
    for (int i = 0; i < IDM_MAX_OP_INPUTS; i++) {
        graph->ops[op.inputs[i]].is_read = true;
        op.needs_gradient |= graph->ops[op.inputs[i]].needs_gradient;
    }
    graph->ops[graph->op_count] = op;
    return graph->op_count++;
}

idm_columns idm_result_of(const idm_graph *graph, const idm_op *op) {
    idm_columns columns = {op->buffer, 0, graph->buffers[op->buffer].cols};
    while (graph->buffers[columns.buffer].parent) {
        columns.first += graph->buffers[columns.buffer].first_in_parent;
        columns.buffer = graph->buffers[columns.buffer].parent;
    }
    return columns;
}

idm_columns idm_input_of(const idm_graph *graph, const idm_op *op, int input) {
    return idm_result_of(graph, &graph->ops[op->inputs[input]]);
}

void idm_add_call(idm_graph *graph, idm_kernel_call call) {
    graph->calls[graph->call_count++] = call;
}

void idm_give_term(idm_graph *graph, const idm_op *op, int input, idm_gradient_term term) {
    idm_op *source = &graph->ops[op->inputs[input]];
    term.next = source->first_term;
    source->first_term = graph->term_count;
    graph->terms[graph->term_count++] = term;
}

/* Each call adds up to two more terms to the sum so far, and writes over the last of them. */
idm_gradient_term idm_sum_terms(idm_graph *graph, const idm_op *op, bool gated) {
    idm_gradient_term sum = graph->terms[op->first_term];
    while (sum.next || (gated && sum.gated_cols < op->relu_cols)) {
        idm_kernel_call call = {idm_queue_sum, op, .operands = {sum.columns}};
        for (int i = 1; i < IDM_MAX_ADDED && sum.next; i++) {
            sum = graph->terms[sum.next];
            call.operands[i] = sum.columns;
        }
        call.operands[IDM_MAX_ADDED] = sum.columns;
        sum.gated_cols = call.relu_cols = sum.next ? 0 : op->relu_cols;
        if (call.relu_cols > 0) call.operands[IDM_MAX_ADDED + 1] = idm_result_of(graph, op);
        idm_add_call(graph, call);
    }
    return sum;
}

static void add_calls(idm_graph *graph) {
    for (idm_op *op = &graph->ops[1]; op < graph->ops + graph->op_count; op++)
        if (op->type->forward) op->type->forward(graph, op);
    graph->top_backward = graph->call_count;
    for (idm_op *op = &graph->ops[graph->op_count - 1]; op > graph->ops; op--)
        if (op->type->backward && op->needs_gradient) op->type->backward(graph, op);
}

idm_status idm_graph_compile(idm_recipe *recipe, const idm_config *config, idm_graph **out,
                             idm_error *error) {
    *out = NULL;
    idm_graph *graph = calloc(1, sizeof *graph);
    if (!graph) return idm_out_of_memory(error, "the model");
    graph->config = config;
    graph->op_count = graph->buffer_count = graph->term_count = 1;
    idm_graph_loss(graph, recipe(graph, config));
    idm_graph_require(graph, graph->embeddings.buffer != 0, "it does not read the embeddings");
    for (int i = 1; i + 1 < graph->op_count; i++) {
        const int64_t sliced = graph->ops[i].sliced_cols;
        idm_graph_require(graph, graph->ops[i].is_read, "it has a value that no op reads");
        idm_graph_require(graph, sliced == 0 || sliced == idm_graph_cols(graph, i),
                          "it slices only a part of a value");
    }
    if (graph->mistake) {
        const char *mistake = graph->mistake;
        const bool lacks_memory = graph->lacks_memory;
        free(graph);
        if (lacks_memory) return idm_out_of_memory(error, "the model");
        return idm_fail(error, IDM_ERR_INVALID, "the model's graph is not valid: %s", mistake);
    }
    add_calls(graph);
    idm_hand_on_rounded_rows(graph);
    idm_graph_share_buffers(graph);
    *out = graph;
    return IDM_OK;
}
