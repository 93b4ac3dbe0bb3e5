/* A graph, and the program that it is compiled to: a flat list of kernel calls, forward and then
 * backward, on buffers that have a size but no memory yet. Each kind of op adds its own calls. */
#ifndef IDM_MODEL_PROGRAM_H
#define IDM_MODEL_PROGRAM_H

#include "kernels/backend.h"
#include "model/graph.h"

enum {
    IDM_MAX_OPS = 2048,
    IDM_MAX_OP_INPUTS = 3,
    IDM_MAX_OPERANDS = 7,
    /* An op makes up to two calls each way, and each of its inputs may cost a sum. */
    IDM_MAX_CALLS = IDM_MAX_OPS * (4 + IDM_MAX_OP_INPUTS),
    IDM_MAX_TERMS = IDM_MAX_OPS * IDM_MAX_OP_INPUTS,
    /* An op has its result, up to four buffers of its own, and one for its slices' gradients. */
    IDM_MAX_BUFFERS = 6 * IDM_MAX_OPS + IDM_MAX_TERMS,
    IDM_TENSOR_NAME_SIZE = 40
};

/* A matrix with a row for each sample. Buffer 0 stands for none. */
typedef struct idm_graph_buffer {
    int64_t cols, stride;
    bool external; /* the model's caller reads or writes it, so it shares memory with no other */
    int parent;    /* the buffer that it is a part of, or 0 */
    int64_t first_in_parent;
    int first_call, free_from; /* it is in use from the one call until just before the other */
    int storage;               /* the buffer whose memory it uses, or 0 if it needs none */
} idm_graph_buffer;

/* Some columns of a buffer. */
typedef struct idm_columns {
    int buffer;
    int64_t first, count;
} idm_columns;

/* One reader's share of a value's gradient. Term 0 stands for none. */
typedef struct idm_gradient_term {
    idm_columns columns;
    int64_t gated_cols; /* the leading columns that have passed the ReLU's gate already */
    int next;           /* the term of the next op that reads the value */
} idm_gradient_term;

typedef enum idm_layer_kind {
    IDM_LINEAR_LAYER,
    IDM_NORM_LAYER,     /* its weight is the gain, in one row */
    IDM_ATTENTION_LAYER /* in place of a bias it has the score's weight */
} idm_layer_kind;

/* An op's weights: a matrix and a vector. Offsets count floats in the flat array of all weights. */
typedef struct idm_layer {
    idm_layer_kind kind;
    /* The names are such as "top.0.bias", and empty for no bias. */
    char weight_name[IDM_TENSOR_NAME_SIZE], bias_name[IDM_TENSOR_NAME_SIZE];
    idm_matrix weight; /* the shape, [outputs][inputs], with no data */
    int64_t weight_at, bias_at, bias_count;
    bool xavier_normal, is_rounded;
    int gradient_end; /* the number of calls after which its backward pass is done */
} idm_layer;

/* The layer's matrix in the flat array of all weights, or in one of their gradients. */
static inline idm_matrix idm_weight_in(const idm_layer *layer, float *array) {
    idm_matrix weight = layer->weight;
    weight.data = array + layer->weight_at;
    return weight;
}

typedef struct idm_op idm_op;
typedef struct idm_executor idm_executor;

/* Any entry may be NULL. */
typedef struct idm_op_type {
    /* These two add the op's calls to the program. */
    void (*forward)(idm_graph *graph, idm_op *op);
    void (*backward)(idm_graph *graph, idm_op *op);
    int64_t (*scratch_bytes)(const idm_graph *graph, const idm_op *op, idm_backend *backend,
                             int64_t rows);
} idm_op_type;

/* An op has one result, whose idm_value is the op's index. */
struct idm_op {
    const idm_op_type *type;
    idm_value inputs[IDM_MAX_OP_INPUTS];
    int buffer;
    int64_t relu_cols; /* the result's leading columns that a ReLU wrote */
    bool is_read, needs_gradient;
    int first_term;
    int64_t sliced_cols;   /* those of the result that slices have taken */
    idm_columns of_slices; /* their gradients */
    idm_columns kept[2];   /* what the forward calls leave for the backward calls */
    idm_layer *layer;      /* or NULL */
    int64_t dim;           /* of an op that reads a row as vectors */
    bool keeps_first;      /* of a dot interaction */
    int64_t history;       /* of attention: its number among the histories */
    uint64_t key;          /* these two are of dropout */
    int32_t threshold;
};

typedef enum idm_call_order {
    IDM_IN_SEQUENCE,
    IDM_BESIDE,      /* later calls need not wait for it: it runs on the weights' stream */
    IDM_AFTER_BESIDE /* it waits for all such calls, which frees the buffers that they read */
} idm_call_order;

typedef struct idm_kernel_call idm_kernel_call;

/* `m` has the operands' rows in the current batch. One that is not set is all zeros. */
typedef void idm_queue_fn(const idm_executor *executor, const idm_kernel_call *call,
                          const idm_matrix *m);

struct idm_kernel_call {
    idm_queue_fn *queue;
    const idm_op *op;
    idm_columns operands[IDM_MAX_OPERANDS];
    idm_call_order order;
    int64_t relu_cols; /* for the kernels that take these three */
    bool accumulates, adds;
    int64_t fmas; /* for each sample, unless it is a linear layer's; for the prediction of time */
    int rounded_operand, rounded_result; /* indices into idm_rounded_layers' rows_between */
};

struct idm_graph {
    const idm_config *config;
    const char *mistake; /* the recipe's first, or NULL */
    bool lacks_memory;
    idm_op ops[IDM_MAX_OPS];
    idm_layer layers[IDM_MAX_OPS];
    idm_graph_buffer buffers[IDM_MAX_BUFFERS];
    idm_gradient_term terms[IDM_MAX_TERMS];
    idm_kernel_call calls[IDM_MAX_CALLS];
    int op_count, layer_count, buffer_count, term_count, call_count;
    int64_t weight_count, history_count;
    bool reads_step;

    idm_columns numeric, embeddings, embedding_gradients, logits;
    /* Where the passes begin among the calls. The bottom's forward pass begins at 0. */
    int top_forward, top_backward, bottom_backward;
};

/* Runs the recipe and compiles its graph. Release the result with free(). */
IDM_NODISCARD idm_status idm_graph_compile(idm_recipe *recipe, const idm_config *config,
                                           idm_graph **out, idm_error *error);

/* Gives buffers that are never in use at the same time one storage. */
void idm_graph_share_buffers(idm_graph *graph);

/* The floats between the rows of a buffer of `cols`. */
int64_t idm_activation_stride(int64_t cols);

/* While a recipe runs: */

/* Keeps `mistake` unless `holds`. Returns whether the graph is still sound. */
bool idm_graph_require(idm_graph *graph, bool holds, const char *mistake);

/* Adds `op`, whose result has `cols` columns. Returns IDM_NO_VALUE after any mistake. */
idm_value idm_graph_add(idm_graph *graph, idm_op op, int64_t cols);

typedef struct idm_layer_spec {
    idm_layer_kind kind;
    idm_layer_name name;
    const char *weight, *bias; /* the ends of the tensors' names; NULL for no bias */
    int64_t rows, cols;
} idm_layer_spec;

/* The same for an op with weights. */
idm_value idm_graph_add_with_layer(idm_graph *graph, idm_op op, int64_t cols, idm_layer_spec spec);

/* Ends the graph with the mean loss of the config's tasks. */
void idm_graph_loss(idm_graph *graph, idm_value logits);

/* While an op adds its calls: */

idm_columns idm_result_of(const idm_graph *graph, const idm_op *op);
idm_columns idm_input_of(const idm_graph *graph, const idm_op *op, int input);
idm_columns idm_new_columns(idm_graph *graph, int64_t cols);
void idm_add_call(idm_graph *graph, idm_kernel_call call);

/* Gives `term` to the gradient of one of the op's inputs, which may then overwrite it. */
void idm_give_term(idm_graph *graph, const idm_op *op, int input, idm_gradient_term term);

/* Adds up the terms of the gradient of the op's result. With `gated`, the sum has passed the gate
 * in all of the op's relu_cols. */
idm_gradient_term idm_sum_terms(idm_graph *graph, const idm_op *op, bool gated);

/* Queues the sum of the first three operands, as far as they are set, into the fourth. The fifth is
 * the gate for the call's relu_cols. */
void idm_queue_sum(const idm_executor *executor, const idm_kernel_call *call, const idm_matrix *m);

#endif
