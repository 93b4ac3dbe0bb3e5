/* DLRM: an MLP turns the numeric columns into one more embedding, and a second MLP reads that
 * vector and the dot products of all pairs. */
#include "model/recipes/recipes.h"

idm_value idm_dlrm(idm_graph *graph, const idm_config *config) {
    const idm_model_config *model = &config->model;
    const idm_value bottom =
        idm_graph_mlp(graph, idm_graph_numeric(graph), "bottom", model->bottom, true);
    const idm_value vectors = idm_graph_concat(graph, bottom, idm_graph_embeddings(graph));
    const idm_value pairs =
        idm_graph_dot_interaction(graph, vectors, config->tables[0].dim, bottom != IDM_NO_VALUE);
    return idm_graph_mlp(graph, pairs, "top", model->top, false);
}
