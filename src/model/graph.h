/* What a model is written in. A recipe adds ops to a graph in the order in which they run, and
 * returns an output for each task. The backward pass, the buffers and the streams follow from that.
 *
 * A value is a matrix with a row for each sample. A value's gradient is the sum of the terms from
 * the ops that read it, added in the order of those ops. A recipe checks no results: the graph
 * keeps its first mistake, and creating the model reports it. */
#ifndef IDM_MODEL_GRAPH_H
#define IDM_MODEL_GRAPH_H

#include "model/model.h"

typedef struct idm_graph idm_graph;
typedef int idm_value;

enum { IDM_NO_VALUE = 0 };

typedef idm_value idm_recipe(idm_graph *graph, const idm_config *config);

/* As idm_model_create, with this recipe in place of the one that the config names. */
IDM_NODISCARD idm_status idm_model_create_from(idm_recipe *recipe, const idm_config *config,
                                               const idm_context *context, int64_t batch,
                                               bool allreduce, idm_model **out, idm_error *error);

int64_t idm_graph_cols(const idm_graph *graph, idm_value value);

/* For a recipe that could not allocate: makes creating the model fail so. Returns IDM_NO_VALUE. */
idm_value idm_graph_out_of_memory(idm_graph *graph);

/* The numeric columns, or IDM_NO_VALUE if the config has none. Call it at most once. */
idm_value idm_graph_numeric(idm_graph *graph);

/* The vectors of the tables' features (model/bags.h), side by side. Call it once, and as late as
 * possible: the ops before it run while the embeddings and their gradients travel between ranks. */
idm_value idm_graph_embeddings(idm_graph *graph);

/* The two side by side; either may be IDM_NO_VALUE. Their ops write straight into the result. Only
 * the numeric columns, and a value that is already part of another, are copied. */
idm_value idm_graph_concat(idm_graph *graph, idm_value left, idm_value right);

/* The next `cols` columns of `whole`, with no copy. A value that is sliced must be sliced to its
 * end. */
idm_value idm_graph_next_slice(idm_graph *graph, idm_value whole, int64_t cols);

idm_value idm_graph_sum(idm_graph *graph, idm_value left, idm_value right);

typedef struct idm_linear_spec {
    const char *part; /* the tensors are PART.INDEX.weight and PART.INDEX.bias */
    int64_t index;
    const char *weight; /* if set, it takes the place of "weight" */
    int64_t outputs;
    bool no_bias, relu;
    bool xavier_normal; /* it starts so, and not as the config's model.init says */
} idm_linear_spec;

idm_value idm_graph_linear(idm_graph *graph, idm_value input, idm_linear_spec spec);

/* Linear layers PART.0, PART.1, ... of these widths. All but the last have a ReLU, and the last has
 * one with `last_relu`. */
idm_value idm_graph_mlp(idm_graph *graph, idm_value input, const char *part, idm_widths widths,
                        bool last_relu);

/* Reads each row as vectors of `dim`, and gives the dot product of every pair, after a copy of the
 * first vector if `keeps_first`. */
idm_value idm_graph_dot_interaction(idm_graph *graph, idm_value vectors, int64_t dim,
                                    bool keeps_first);

/* base * product + input, value by value. The term of the base's gradient is fused onto the term
 * of the next op that reads the base, with one rounding. */
idm_value idm_graph_cross(idm_graph *graph, idm_value base, idm_value product, idm_value input);

/* Reads each row as vectors of `dim`, and gives the sum of the dot products of all pairs in each of
 * `copies` columns. */
idm_value idm_graph_pair_sum(idm_graph *graph, idm_value vectors, int64_t dim, int64_t copies);

/* Reads each row as n vectors of `dim`. Each n columns of `scores` give one vector of the result:
 * the sum of those by the softmax of these. */
idm_value idm_graph_mixture(idm_graph *graph, idm_value vectors, int64_t dim, idm_value scores);

/* An op's tensors, and its random numbers, are named PART.INDEX and onward. */
typedef struct idm_layer_name {
    const char *part;
    int64_t index;
} idm_layer_name;

/* The sum of a history's vectors by the softmax of their scores, which one hidden layer of `units`
 * computes from the query, the vector and their product. `history` is that feature's slice of the
 * embeddings, which no other op reads, and the histories come in the config's order. */
idm_value idm_graph_attention(idm_graph *graph, idm_value history, idm_value query,
                              idm_layer_name name, int64_t units);

/* Layer norm, and then a ReLU. */
idm_value idm_graph_norm_relu(idm_graph *graph, idm_value input, idm_layer_name name);

/* In training, zeroes the share `rate` of the values and scales up the rest. A rate of 0 adds no
 * op. */
idm_value idm_graph_dropout(idm_graph *graph, idm_value input, idm_layer_name name, double rate);

#endif
