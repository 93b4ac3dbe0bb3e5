/* DLRM: an MLP turns the numeric columns into one more embedding, and a second MLP reads that
 * vector and the dot products of all pairs. */
#include "model/recipes/recipes.h"

idm_value idm_dlrm(idm_graph *graph, const idm_config *config) {
    const int64_t dim = idm_largest_dim(config);
    const idm_value vectors = idm_vectors(graph, config, dim);
    return idm_top(graph, config,
                   idm_graph_dot_interaction(graph, vectors, dim, config->model.bottom.count > 0));
}
