/* The dense ops of layer norm, dropout, factorisation machines, mixtures and attention.
 * docs/reference/numerics.md has their arithmetic, and kernels/dense_ops.h the words used here.
 *
 * Each matrix but the weights has a row for each sample. A backward op's gradients of weights are
 * sums over samples, with the blocks numbered from its first row. */
#ifndef IDM_KERNELS_LAYER_OPS_H
#define IDM_KERNELS_LAYER_OPS_H

#include "kernels/dense_ops.h"

#define IDM_NORM_EPS 1e-5f

/* Forward, `normalized` is the input with a mean of 0 and a variance of 1 in each row, `scales` has
 * the row's factor, and output = relu(fma(normalized, gain, bias)).
 *
 * The backward op reads `output` as its gradient, which has passed the gate, and writes the input's
 * gradient to `input`. */
typedef struct idm_norm_args {
    idm_matrix input, normalized, scales, output;
    const float *gain, *bias;
    float *gain_gradient, *bias_gradient; /* backward only */
} idm_norm_args;

enum { IDM_DROPOUT_LEVELS = 1 << 16 };

/* output = input * scale where idm_dropout_noise is at least `threshold`, and +0 elsewhere. At
 * step 0 it is a copy. `output` may be `input`, and the op is its own backward op. */
typedef struct idm_dropout_args {
    idm_matrix input, output;
    uint64_t key;
    const int64_t *step;  /* in the backend's memory, so that a captured graph serves every step */
    int64_t first_sample; /* row 0's place in the global batch */
    int32_t threshold;    /* below IDM_DROPOUT_LEVELS */
} idm_dropout_args;

/* A row of `vectors` holds vectors of `dim`. Every column of `output` gets the sum of the dot
 * products of all their pairs. The backward op reads `output` as its gradient. */
typedef struct idm_pair_sum_args {
    idm_matrix vectors, output;
    idm_matrix gradient; /* backward only; shaped like `vectors` */
    int64_t dim;
} idm_pair_sum_args;

/* A row of `vectors` holds n vectors of `dim`, and a row of `scores` n scores for each of several
 * heads. A head's `shares` are the softmax of its scores, and its part of `output` is the sum of
 * the vectors by those shares. With `lengths`, only a row's first so many vectors count, and
 * nothing that belongs to the others is read or written.
 *
 * The backward op reads `output` as its gradient, and writes the scores' gradient to `scores`. */
typedef struct idm_mix_args {
    idm_matrix scores, vectors, shares, output;
    idm_matrix gradient; /* backward only; shaped like `vectors` */
    int64_t dim;
    const int32_t *lengths; /* or NULL */
    bool gates;             /* backward only: a ReLU wrote the vectors, which gate their gradient */
} idm_mix_args;

/* Scores each of a row's first `lengths` keys against its query, with one hidden layer. A key's
 * part of `hidden` is relu(starts + weight * [key, query * key]), and its score is the dot product
 * of that with `score_weight`. Nothing that belongs to the other keys is read or written.
 *
 * The backward op reads `scores` as their gradient, and writes that of `starts` to `starts`. It
 * adds to `key_gradient`, and may overwrite `hidden`. */
typedef struct idm_attention_args {
    idm_matrix queries, keys, starts, hidden, scores;
    const int32_t *lengths;
    idm_matrix weight; /* [hidden unit][twice the dim] */
    const float *score_weight;
    /* These are for the backward op only. */
    idm_matrix query_gradient, key_gradient, weight_gradient;
    float *score_weight_gradient;
} idm_attention_args;

typedef struct idm_attention_shape {
    int64_t rows, max_length, dim, units;
} idm_attention_shape;

IDM_INLINE idm_attention_shape idm_attention_shape_of(const idm_attention_args *args) {
    const idm_attention_shape shape = {args->keys.rows, args->scores.cols, args->queries.cols,
                                       args->weight.rows};
    return shape;
}

typedef struct idm_layer_ops {
    int64_t (*norm_scratch)(idm_backend *backend, int64_t rows, int64_t cols);
    void (*norm)(idm_backend *backend, const idm_norm_args *args);
    void (*norm_backward)(idm_backend *backend, const idm_norm_args *args, void *scratch);

    /* Writes a step's number in the stream's order, with no host memory that must stay as it is. */
    void (*set_step)(idm_backend *backend, int64_t *to, int64_t step);
    void (*dropout)(idm_backend *backend, const idm_dropout_args *args);

    void (*pair_sum)(idm_backend *backend, const idm_pair_sum_args *args);
    void (*pair_sum_backward)(idm_backend *backend, const idm_pair_sum_args *args);

    void (*mix)(idm_backend *backend, const idm_mix_args *args);
    void (*mix_backward)(idm_backend *backend, const idm_mix_args *args);

    int64_t (*attention_scratch)(idm_backend *backend, idm_attention_shape shape);
    void (*attention)(idm_backend *backend, const idm_attention_args *args, void *scratch);
    void (*attention_backward)(idm_backend *backend, const idm_attention_args *args, void *scratch);
} idm_layer_ops;

#endif
