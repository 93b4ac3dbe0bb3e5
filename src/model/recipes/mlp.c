/* A plain MLP over the features and the numeric columns. */
#include "model/recipes/recipes.h"

idm_value idm_mlp(idm_graph *graph, const idm_config *config) {
    return idm_top(graph, config, idm_with_numbers(graph, config, idm_vectors(graph, config, 0)));
}
