#include "model/work.h"

#include <stdlib.h>

#include "base/error.h"
#include "model/program.h"
#include "model/recipes/recipes.h"

#define FLOAT_BYTES 4.0

/* A rounded product also writes a 16-bit copy of what it reads, in a kernel before it, and scales
 * its result in one after it. */
#define ROUNDED_TRAFFIC 1.5
enum { ROUNDED_KERNELS = 3 };

static idm_pass pass_of(const idm_graph *graph, int call) {
    if (call < graph->top_forward) return IDM_BOTTOM_FORWARD;
    if (call < graph->top_backward) return IDM_TOP_FORWARD;
    return call < graph->bottom_backward ? IDM_TOP_BACKWARD : IDM_BOTTOM_BACKWARD;
}

/* A product can skip the zeros of its samples' side: of the layer's input if a ReLU wrote that, or
 * of its output's gradient if it has a ReLU itself. The weight gradient reads both. */
static idm_rate kind_of_product(const idm_graph *graph, const idm_op *op, bool reads_input,
                                bool reads_gradient) {
    if (op->layer->is_rounded) return IDM_RATE_ROUNDED_PRODUCTS;
    const bool has_zeros =
        (reads_input && graph->ops[op->inputs[0]].relu_cols == op->layer->weight.cols) ||
        (reads_gradient && op->relu_cols > 0);
    return has_zeros ? IDM_RATE_RELU_PRODUCTS : IDM_RATE_PRODUCTS;
}

/* A layer's one call beside the others is that of its weight gradient. */
static void add_product(const idm_graph *graph, const idm_kernel_call *call, bool is_backward,
                        double operand_bytes, idm_pass_work *pass) {
    const idm_layer *layer = call->op->layer;
    const double weights = (double)layer->weight.rows * (double)layer->weight.cols,
                 traffic = layer->is_rounded ? ROUNDED_TRAFFIC : 1.0;
    const bool is_weight_gradient = call->order == IDM_BESIDE;
    pass->flops[kind_of_product(graph, call->op, !is_backward || is_weight_gradient,
                                is_backward)] += 2.0 * weights;
    *(layer->is_rounded ? &pass->bytes : &pass->operand_bytes) += traffic * operand_bytes;
    pass->weight_bytes += traffic * weights * FLOAT_BYTES;
    pass->kernels += layer->is_rounded ? ROUNDED_KERNELS : 1;
    /* Each group's sums are written, and read again for the tree. */
    if (layer->is_rounded && is_weight_gradient) pass->group_bytes += 2.0 * weights * FLOAT_BYTES;
}

static void add_call(const idm_graph *graph, int index, idm_pass_work *pass) {
    const idm_kernel_call *call = &graph->calls[index];
    const idm_op *op = call->queue == idm_queue_sum ? NULL : call->op;
    const bool is_backward = index >= graph->top_backward;
    double bytes = 0.0;
    for (int i = 0; i < IDM_MAX_OPERANDS; i++)
        bytes += (double)call->operands[i].count * FLOAT_BYTES;
    if (op && op->layer && op->layer->kind == IDM_LINEAR_LAYER) {
        add_product(graph, call, is_backward, bytes, pass);
        return;
    }
    pass->bytes += bytes;
    pass->kernels++;
    pass->flops[IDM_RATE_PRODUCTS] += 2.0 * (double)call->fmas;
}

idm_status idm_model_work_of(const idm_config *config, idm_dense_work *work, idm_error *error) {
    idm_graph *graph = NULL;
    IDM_TRY(idm_graph_compile(idm_recipe_of(config->model.type), config, &graph, error));
    /* A sample also has its labels, and its logits. */
    *work =
        (idm_dense_work){.numbers = (double)(config->data.numeric_count + config->task_count),
                         .traced_values = (double)(graph->embeddings.count + config->task_count)};
    for (int i = 0; i < graph->call_count; i++)
        add_call(graph, i, &work->passes[pass_of(graph, i)]);
    free(graph);
    return IDM_OK;
}
