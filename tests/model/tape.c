#include "tests/model/tape.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common/random.h"
#include "tests/reference/layers.h"
#include "tests/reference/rounded.h"

static idm_value add_to_graph(tape *t, const tape_op *op) {
    idm_value in[3];
    for (int i = 0; i < 3; i++) in[i] = t->ops[op->inputs[i]].in_graph;
    const idm_linear_spec spec = {"layer", t->count, .outputs = op->cols, .no_bias = op->no_bias,
                                  .relu = op->relu};
    switch (op->kind) {
    case TAPE_NUMERIC:
        return idm_graph_numeric(t->graph);
    case TAPE_EMBEDDINGS:
        return idm_graph_embeddings(t->graph);
    case TAPE_LINEAR:
        return idm_graph_linear(t->graph, in[0], spec);
    case TAPE_CONCAT:
        return idm_graph_concat(t->graph, in[0], in[1]);
    case TAPE_DOT:
        return idm_graph_dot_interaction(t->graph, in[0], op->dim, op->keeps_first);
    case TAPE_SLICE:
        return idm_graph_next_slice(t->graph, in[0], op->cols);
    case TAPE_SUM:
        return idm_graph_sum(t->graph, in[0], in[1]);
    case TAPE_PAIR_SUM:
        return idm_graph_pair_sum(t->graph, in[0], op->dim, op->cols);
    case TAPE_MIXTURE:
        return idm_graph_mixture(t->graph, in[0], op->dim, in[1]);
    case TAPE_NORM:
        return idm_graph_norm_relu(t->graph, in[0], (idm_layer_name){"layer", t->count});
    case TAPE_DROPOUT:
        return idm_graph_dropout(t->graph, in[0], (idm_layer_name){"layer", t->count}, 0.25);
    default:
        return idm_graph_cross(t->graph, in[0], in[1], in[2]);
    }
}

int tape_add(tape *t, tape_op op) {
    if (++t->count == TAPE_OPS) abort();
    op.in_graph = add_to_graph(t, &op);
    op.cols = idm_graph_cols(t->graph, op.in_graph);
    for (int i = 0; i < 3; i++) t->ops[op.inputs[i]].is_read = true;
    op.first = t->ops[op.inputs[0]].sliced;
    if (op.kind == TAPE_SLICE) t->ops[op.inputs[0]].sliced += op.cols;
    if (op.kind == TAPE_LINEAR || op.kind == TAPE_NORM) {
        op.weight = calloc(2 * op.cols * t->ops[op.inputs[0]].cols + 1, sizeof(float));
        op.bias = calloc(2 * op.cols + 1, sizeof(float));
    }
    t->ops[t->count] = op;
    return t->count;
}

static idm_matrix zeros(tape *t, int64_t rows, int64_t cols) {
    if (t->matrix_count == TAPE_MATRICES) abort();
    float *data = t->matrices[t->matrix_count++] = calloc(rows * cols, sizeof(float));
    return (idm_matrix){data, rows, cols, cols};
}

static void free_matrices(tape *t) {
    while (t->matrix_count > 0) free(t->matrices[--t->matrix_count]);
}

void tape_destroy(tape *t) {
    free_matrices(t);
    for (int i = 1; i <= t->count; i++) free(t->ops[i].weight), free(t->ops[i].bias);
    free(t);
}

static void copy_columns(idm_matrix to, int64_t to_first, idm_matrix from, int64_t from_first,
                         int64_t cols) {
    for (int64_t r = 0; r < to.rows; r++)
        memcpy(to.data + r * to.stride + to_first, from.data + r * from.stride + from_first,
               cols * sizeof(float));
}

static idm_matrix weight_of(const tape *t, const tape_op *op) {
    const int64_t inputs = t->ops[op->inputs[0]].cols;
    return (idm_matrix){op->weight, op->cols, inputs, inputs};
}

static void drop(const tape *t, const tape_op *op, idm_matrix input, idm_matrix output) {
    char name[32];
    snprintf(name, sizeof name, "layer.%d", (int)(op - t->ops));
    ref_dropout(&(idm_dropout_args){input, output,
                                    idm_stream_key(t->dropout_seed, IDM_PURPOSE_DROPOUT, name),
                                    &t->step, 0, 16384});
}

static void forward(tape *t, tape_op *op, const tape_batch *batch) {
    const idm_matrix a = t->ops[op->inputs[0]].value, b = t->ops[op->inputs[1]].value,
                     c = t->ops[op->inputs[2]].value;
    const idm_matrix out = op->value = zeros(t, batch->embeddings.rows, op->cols);
    op->term_count = 0;
    if (op->kind == TAPE_NUMERIC) copy_columns(out, 0, batch->numeric, 0, out.cols);
    if (op->kind == TAPE_EMBEDDINGS) copy_columns(out, 0, batch->embeddings, 0, out.cols);
    if (op->kind == TAPE_LINEAR)
        ref_layer(t->group, &(idm_linear_args){a, weight_of(t, op), out, op->bias, op->relu});
    if (op->kind == TAPE_CROSS) ref_cross(&(idm_cross_args){a, b, c, out});
    if (op->kind == TAPE_DOT)
        ref_interact(
            &(idm_interaction_args){a, out, .dim = op->dim, .keeps_first = op->keeps_first});
    if (op->kind == TAPE_SLICE) copy_columns(out, 0, a, op->first, out.cols);
    if (op->kind == TAPE_SUM) ref_add(&(idm_add_args){{a, b}, 2, .sum = out});
    if (op->kind == TAPE_PAIR_SUM) ref_pair_sum(&(idm_pair_sum_args){a, out, .dim = op->dim});
    if (op->kind == TAPE_DROPOUT) drop(t, op, a, out);
    if (op->kind == TAPE_MIXTURE) {
        op->kept[0] = zeros(t, out.rows, b.cols);
        ref_mix(&(idm_mix_args){b, a, op->kept[0], out, .dim = op->dim});
    }
    if (op->kind == TAPE_NORM) {
        op->kept[0] = zeros(t, out.rows, out.cols);
        op->kept[1] = zeros(t, out.rows, 1);
        ref_norm(&(idm_norm_args){a, op->kept[0], op->kept[1], out, .gain = op->weight,
                                  .bias = op->bias});
    }
    if (op->sliced) op->of_slices = zeros(t, out.rows, out.cols);
    if (op->kind != TAPE_CONCAT) return;
    copy_columns(out, 0, a, 0, a.cols);
    copy_columns(out, a.cols, b, 0, b.cols);
}

static idm_matrix new_term(tape *t, int index) {
    tape_op *op = &t->ops[index];
    return op->terms[op->term_count++] = zeros(t, op->value.rows, op->cols);
}

/* The terms are added in the order of their ops, and only a ReLU's own op applies its gate. */
static idm_matrix gradient_of(tape *t, const tape_op *op) {
    const idm_matrix sum = zeros(t, op->value.rows, op->cols);
    for (int64_t i = 0; i < sum.rows * sum.cols; i++) {
        for (int k = op->term_count - 1; k >= 0; k--) sum.data[i] += op->terms[k].data[i];
        if (op->relu && !(op->value.data[i] > 0.0f)) sum.data[i] = 0.0f;
    }
    return sum;
}

static void apply(const idm_update *update, float *weights, idm_matrix gradient) {
    const int64_t count = gradient.rows * gradient.cols;
    ref_update_row(update, gradient.data, 0, count, weights, (float *[]){weights + count, NULL});
}

static void linear_backward(tape *t, const tape_op *op, idm_matrix g, const idm_update *update) {
    const idm_matrix weight = weight_of(t, op), of_weight = zeros(t, weight.rows, weight.cols),
                     of_bias = zeros(t, 1, op->cols);
    ref_layer_input_gradient(
        t->group, &(idm_input_gradient_args){g, weight, {0}, new_term(t, op->inputs[0])});
    ref_layer_weight_gradient(t->group, &(idm_weight_gradient_args){g, t->ops[op->inputs[0]].value,
                                                                    of_weight, of_bias.data});
    apply(update, op->weight, of_weight);
    if (!op->no_bias) apply(update, op->bias, of_bias);
}

static void cross_backward(tape *t, const tape_op *op, idm_matrix g) {
    const tape_op *base = &t->ops[op->inputs[0]], *product = &t->ops[op->inputs[1]];
    const idm_matrix of_base =
        base->term_count ? base->terms[base->term_count - 1] : new_term(t, op->inputs[0]);
    const idm_matrix of_input = new_term(t, op->inputs[2]), of_product = new_term(t, op->inputs[1]);
    for (int64_t i = 0; i < g.rows * g.cols; i++) {
        of_base.data[i] = fmaf(g.data[i], product->value.data[i], of_base.data[i]);
        of_product.data[i] = g.data[i] * base->value.data[i];
        of_input.data[i] = g.data[i];
    }
}

static void norm_backward(tape *t, const tape_op *op, idm_matrix g, const idm_update *update) {
    const idm_matrix of_gain = zeros(t, 1, op->cols), of_bias = zeros(t, 1, op->cols);
    ref_norm_backward(&(idm_norm_args){new_term(t, op->inputs[0]), op->kept[0], op->kept[1], g,
                                       op->weight, op->bias, of_gain.data, of_bias.data});
    apply(update, op->weight, of_gain);
    apply(update, op->bias, of_bias);
}

/* All slices of a value give it one term, in the place of the first. */
static void slice_backward(tape *t, const tape_op *op, idm_matrix g) {
    const idm_matrix all = t->ops[op->inputs[0]].of_slices;
    copy_columns(all, op->first, g, 0, g.cols);
    if (op->first == 0) copy_columns(new_term(t, op->inputs[0]), 0, all, 0, all.cols);
}

static void mixture_backward(tape *t, const tape_op *op, idm_matrix g) {
    const idm_matrix of_vectors = new_term(t, op->inputs[0]),
                     of_scores = new_term(t, op->inputs[1]);
    ref_mix_backward(&(idm_mix_args){of_scores, t->ops[op->inputs[0]].value, op->kept[0], g,
                                     of_vectors, .dim = op->dim});
}

static void backward(tape *t, const tape_op *op, idm_matrix g, const idm_update *update) {
    const tape_op *first = &t->ops[op->inputs[0]];
    if (op->kind == TAPE_LINEAR) linear_backward(t, op, g, update);
    if (op->kind == TAPE_CROSS) cross_backward(t, op, g);
    if (op->kind == TAPE_DOT)
        ref_interact_backward(&(idm_interaction_args){first->value, g, new_term(t, op->inputs[0]),
                                                      op->dim, op->keeps_first, 0});
    if (op->kind == TAPE_NORM) norm_backward(t, op, g, update);
    if (op->kind == TAPE_SLICE) slice_backward(t, op, g);
    if (op->kind == TAPE_MIXTURE) mixture_backward(t, op, g);
    if (op->kind == TAPE_DROPOUT) drop(t, op, g, new_term(t, op->inputs[0]));
    if (op->kind == TAPE_PAIR_SUM)
        ref_pair_sum_backward(
            &(idm_pair_sum_args){first->value, g, new_term(t, op->inputs[0]), op->dim});
    for (int i = 1; i >= 0 && op->kind == TAPE_SUM; i--)
        copy_columns(new_term(t, op->inputs[i]), 0, g, 0, g.cols);
    if (op->kind != TAPE_CONCAT) return;
    copy_columns(new_term(t, op->inputs[0]), 0, g, 0, first->cols);
    copy_columns(new_term(t, op->inputs[1]), 0, g, first->cols, g.cols - first->cols);
}

tape_results tape_step(tape *t, const tape_batch *batch, const idm_update *update) {
    free_matrices(t);
    t->step++;
    for (int i = 1; i <= t->count; i++) forward(t, &t->ops[i], batch);
    const int64_t samples = batch->embeddings.rows;
    tape_results results = {t->ops[t->count].value,
                            .block_losses = zeros(t, (samples + 63) / 64, 1)};
    ref_loss(&(idm_loss_args){results.logits.data, batch->labels, samples, (float)samples,
                              new_term(t, t->count).data, results.block_losses.data,
                              .tasks = &(idm_loss_task){.weight = 1.0f}, .task_count = 1});
    for (int i = t->count; i >= 1; i--) {
        const idm_matrix g = gradient_of(t, &t->ops[i]);
        if (t->ops[i].kind == TAPE_EMBEDDINGS) results.embedding_gradients = g;
        backward(t, &t->ops[i], g, update);
    }
    return results;
}
