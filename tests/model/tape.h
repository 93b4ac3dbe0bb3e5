/* A scalar reference for any graph. A test's recipe adds its ops through the tape, which notes
 * them, and can then train them with a matrix of its own for every value and every gradient. */
#ifndef IDM_TESTS_MODEL_TAPE_H
#define IDM_TESTS_MODEL_TAPE_H

#include "model/graph.h"
#include "tests/reference/reference.h"

enum { TAPE_OPS = 128, TAPE_MATRICES = 1024 };

typedef enum tape_kind {
    TAPE_NUMERIC,
    TAPE_EMBEDDINGS,
    TAPE_LINEAR,
    TAPE_CONCAT,
    TAPE_DOT,
    TAPE_CROSS,
    TAPE_SLICE,
    TAPE_SUM,
    TAPE_PAIR_SUM,
    TAPE_MIXTURE,
    TAPE_NORM,
    TAPE_DROPOUT
} tape_kind;

typedef struct tape_op {
    tape_kind kind;
    int inputs[3];
    int64_t dim;
    bool relu, no_bias, keeps_first;
    bool is_read;
    idm_value in_graph;
    int64_t cols;
    int64_t first,
        sliced; /* a slice's place in its input, and the columns that slices have taken */
    idm_matrix kept[2], of_slices;
    /* Of a linear op or a layer norm: its weight and its bias, each followed by Adagrad's sums. */
    float *weight, *bias;
    idm_matrix value, terms[TAPE_OPS]; /* the terms in the order of the backward pass */
    int term_count;
} tape_op;

typedef struct tape {
    idm_graph *graph;
    uint64_t dropout_seed;
    int64_t step;
    int64_t group; /* of rounded products, or 0 */
    tape_op ops[TAPE_OPS];
    int count;
    float *matrices[TAPE_MATRICES];
    int matrix_count;
} tape;

/* Adds an op to both, and returns its index on the tape. */
int tape_add(tape *t, tape_op op);

typedef struct tape_batch {
    idm_matrix numeric, embeddings;
    const float *labels;
} tape_batch;

/* The tape owns these until its next step. */
typedef struct tape_results {
    idm_matrix logits, embedding_gradients, block_losses;
} tape_results;

/* The last op gives the logits. */
tape_results tape_step(tape *t, const tape_batch *batch, const idm_update *update);
void tape_destroy(tape *t);

#endif
