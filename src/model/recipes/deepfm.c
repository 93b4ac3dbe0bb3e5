/* DeepFM: the sum of an MLP and a factorisation machine on the same vectors. The machine's term for
 * a single id is a linear layer on that id's vector, so it needs no tables of its own. */
#include "model/recipes/recipes.h"

idm_value idm_deepfm(idm_graph *graph, const idm_config *config) {
    const int64_t dim = idm_largest_dim(config), tasks = config->task_count;
    const idm_value vectors = idm_vectors(graph, config, dim),
                    x = idm_with_numbers(graph, config, vectors);
    const idm_value pairs = idm_graph_pair_sum(graph, vectors, dim, tasks);
    const idm_value singles =
        idm_graph_linear(graph, x, (idm_linear_spec){"wide", .outputs = tasks, .no_bias = true});
    const idm_value machine = idm_graph_sum(graph, singles, pairs);
    return idm_graph_sum(graph, machine, idm_top(graph, config, x));
}
