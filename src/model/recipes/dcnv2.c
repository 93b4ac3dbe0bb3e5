/* DCNv2: DLRM's two MLPs around a low-rank cross network, whose layers are x = x0 * (W V x + b) +
 * x.
 */
#include "model/recipes/recipes.h"

idm_value idm_dcnv2(idm_graph *graph, const idm_config *config) {
    const idm_model_config *model = &config->model;
    const idm_value x0 = idm_with_numbers(graph, config, idm_vectors(graph, config, 0));
    const bool normal = model->init == IDM_INIT_TORCHREC;
    idm_value x = x0;
    for (int64_t i = 0; i < model->cross_layers; i++) {
        const idm_linear_spec v = {
            "cross", i, "v", model->cross_rank, .no_bias = true, .xavier_normal = normal};
        const idm_linear_spec w = {"cross", i, "w", idm_graph_cols(graph, x0),
                                   .xavier_normal = normal};
        const idm_value narrow = idm_graph_linear(graph, x, v);
        x = idm_graph_cross(graph, x0, idm_graph_linear(graph, narrow, w), x);
    }
    return idm_top(graph, config, x);
}
