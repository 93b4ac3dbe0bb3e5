/* Arguments of the backend's dense ops. Pointers in them lead to the backend's memory.
 *
 * A chain is the sum acc = fma(a, b, acc) in index order. A block is 64 consecutive samples, and a
 * tree adds values in adjacent pairs, level by level. Every sum is ended, which turns -0 into +0
 * and any NaN into one canonical NaN. A gate is ReLU's derivative: it keeps a gradient where the
 * ReLU's output is positive. */
#ifndef IDM_KERNELS_DENSE_OPS_H
#define IDM_KERNELS_DENSE_OPS_H

#include "kernels/common/digest.h"
#include "kernels/common/optimizer.h"

/* A row-major matrix, at least 1 by 1. What lies between `cols` and `stride` belongs to others: it
 * may be loaded, but never counts and is never written. No alignment is promised, though the model
 * keeps its large matrices 16-byte aligned. */
typedef struct idm_matrix {
    float *data;
    int64_t rows, cols, stride;
} idm_matrix;

/* output[s][o] is the chain over i of input[s][i] * weight[o][i], started at bias[o]. */
typedef struct idm_linear_args {
    idm_matrix input, weight, output;
    const float *bias;
    bool relu;
} idm_linear_args;

/* input_gradient[s][i] is the chain over o of output_gradient[s][o] * weight[o][i]. If
 * `gate.data` is set, it then passes idm_gate with gate[s][i]. */
typedef struct idm_input_gradient_args {
    idm_matrix output_gradient, weight, gate, input_gradient;
} idm_input_gradient_args;

/* weight_gradient[o][i]: in each block of rows the chain over s of output_gradient[s][o] *
 * input[s][i], then the tree over the blocks, numbered from 0. bias_gradient[o] is the same with
 * an input of 1. */
typedef struct idm_weight_gradient_args {
    idm_matrix output_gradient, input, weight_gradient;
    float *bias_gradient;
} idm_weight_gradient_args;

/* A row of `vectors` holds vectors.cols / dim vectors, at least 2. A row of `output` holds a copy
 * of vector 0 if `keeps_first`, and then the chain over c of v_i[c] * v_j[c] for each pair i < j,
 * ordered by i and then by j.
 *
 * The backward op reads `output` as its gradient G, with G(j, i) = G(i, j) and G(i, i) = +0, and
 * writes gradient_i[c], the chain over all j of G(i, j) * v_j[c]. If `keeps_first`, vector 0's
 * chain starts at its own column of `output`. The first `relu_cols` of a row are then gated by
 * `vectors`. */
typedef struct idm_interaction_args {
    idm_matrix vectors, output;
    idm_matrix gradient; /* backward only; shaped like `vectors` */
    int64_t dim;
    bool keeps_first;
    int64_t relu_cols; /* backward only: the leading columns of `vectors` that a ReLU wrote */
} idm_interaction_args;

/* output = fma(base, product, input), value by value. */
typedef struct idm_cross_args {
    idm_matrix base, product, input, output;
} idm_cross_args;

/* Takes the gradient back through idm_cross_args, value by value. The output's gradient is g =
 * gradient + addend, or `gradient` alone if `addend.data` is NULL. It writes gradient = g, which is
 * also the input's, product_gradient = g * base, and base_gradient = fma(g, product, sum), where
 * sum is the old base_gradient if `accumulates` and else +0. */
typedef struct idm_cross_backward_args {
    idm_matrix base, product, addend;
    idm_matrix gradient, product_gradient, base_gradient;
    bool accumulates;
} idm_cross_backward_args;

enum { IDM_MAX_ADDED = 3 };

/* sum = the terms added from first to last and ended, value by value. Its first `relu_cols` columns
 * then pass idm_gate with `gate`. There is at least one term, and `sum` may be one of them. */
typedef struct idm_add_args {
    idm_matrix terms[IDM_MAX_ADDED];
    int count;
    idm_matrix sum, gate;
    int64_t relu_cols;
} idm_add_args;

typedef struct idm_loss_task {
    float weight;
    bool is_regression;
} idm_loss_task;

/* Applies idm_sample_loss to each sample. block_losses[b] is the ended left-to-right sum of those
 * losses over block b. `samples` is at least 1. */
typedef struct idm_loss_args {
    const float *logits, *labels; /* [sample][task], as the gradients are */
    int64_t samples;
    float batch; /* samples in the global batch */
    float *gradients, *block_losses;
    const idm_loss_task *tasks;
    int64_t task_count;
    const float *means, *deviations; /* by task; they standardise a regression's labels */
    const float *sample_weights;     /* NULL for ones */
} idm_loss_args;

/* Adds up the ranks' partial sums of `size` gradients as a tree, and applies the optimizer. Partial
 * p, at partials + p * stride, is the sum of the subtree that starts at blocks[p]; there is at
 * least one, and the blocks ascend. `size` and `stride` are multiples of 4, and every array is
 * 16-byte aligned. `gradient` may be the first partial. */
typedef struct idm_dense_update_args {
    const float *partials;
    const uint32_t *blocks;
    int64_t partial_count, stride, size;
    float *weights; /* NULL to finish the gradients only */
    float *state[IDM_MAX_STATES];
    idm_update update;   /* never row-wise */
    float *gradient;     /* if set, receives the finished gradients, with the canonical NaN */
    float divisor;       /* unless it is 0, each sum is divided by it first */
    const float *factor; /* if set, the optimizer sees each gradient times this one value */
} idm_dense_update_args;

/* A part of a tensor: matrix[r][c] is its value at (first_row + r, first_column + c). */
typedef struct idm_digest_piece {
    idm_matrix matrix;
    int64_t first_row, first_column;
    uint64_t key;
    int64_t digest; /* the number of the digest that it adds to */
    int64_t start;  /* the values in the pieces before it */
} idm_digest_piece;

/* Adds each value's idm_digest_term to digests + piece.digest * IDM_DIGEST_CELLS. */
typedef struct idm_digest_args {
    const idm_digest_piece *pieces;
    int64_t piece_count, values; /* both may be 0 */
    uint64_t *digests;
} idm_digest_args;

typedef struct idm_backend idm_backend;

/* The backend's dense ops. */
typedef struct idm_dense_ops {
    int64_t (*linear_scratch)(idm_backend *backend, int64_t rows, int64_t inputs, int64_t outputs);
    void (*linear)(idm_backend *backend, const idm_linear_args *args, void *scratch);
    void (*input_gradient)(idm_backend *backend, const idm_input_gradient_args *args,
                           void *scratch);
    void (*weight_gradient)(idm_backend *backend, const idm_weight_gradient_args *args,
                            void *scratch);

    int64_t (*interaction_scratch)(idm_backend *backend, int64_t vectors, int64_t dim);
    void (*interact)(idm_backend *backend, const idm_interaction_args *args, void *scratch);
    void (*interact_backward)(idm_backend *backend, const idm_interaction_args *args,
                              void *scratch);
    void (*cross)(idm_backend *backend, const idm_cross_args *args);
    void (*cross_backward)(idm_backend *backend, const idm_cross_backward_args *args);
    void (*add)(idm_backend *backend, const idm_add_args *args);

    void (*loss)(idm_backend *backend, const idm_loss_args *args);
    void (*update)(idm_backend *backend, const idm_dense_update_args *args);

    const struct idm_rounded_ops *rounded; /* kernels/rounded_ops.h declares them */
    const struct idm_layer_ops *layers;    /* kernels/layer_ops.h declares them */
    const struct idm_clip_ops *clip;       /* kernels/clip_ops.h declares them */
} idm_dense_ops;

#endif
