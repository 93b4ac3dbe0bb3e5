/* What every model begins with: the bottom MLP, and the features as vectors. */
#include <stdlib.h>

#include "model/recipes/recipes.h"

static int64_t dim_of(const idm_config *config, int64_t feature) {
    return config->tables[config->features[feature].table].dim;
}

typedef struct feature_part {
    bool is_alone;   /* an op reads it by itself */
    idm_value slice; /* of it and of the plain features after it; none if it is one of those */
} feature_part;

/* Cuts the embeddings into as few slices as give each feature that is alone its own. */
static void slice_features(idm_graph *graph, const idm_config *config, int64_t dim,
                           feature_part *parts) {
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        parts[f].is_alone |= feature->attention || (dim && dim_of(config, f) != dim);
        if (feature->attention) parts[feature->query].is_alone = true;
    }
    const idm_value embeddings = idm_graph_embeddings(graph);
    for (int64_t f = 0, first = 0, cols = 0; f < config->feature_count; f++) {
        cols += idm_bags_of_feature(&config->features[f]) * dim_of(config, f);
        if (f + 1 < config->feature_count && !parts[f].is_alone && !parts[f + 1].is_alone) continue;
        parts[first].slice = idm_graph_next_slice(graph, embeddings, cols);
        first = f + 1;
        cols = 0;
    }
}

idm_value idm_vectors(idm_graph *graph, const idm_config *config, int64_t dim) {
    idm_value vectors = IDM_NO_VALUE;
    if (config->model.bottom.count > 0)
        vectors =
            idm_graph_mlp(graph, idm_graph_numeric(graph), "bottom", config->model.bottom, true);
    feature_part *parts = calloc((size_t)config->feature_count, sizeof *parts);
    if (!parts) return idm_graph_out_of_memory(graph);
    slice_features(graph, config, dim, parts);
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        idm_value value = parts[f].slice;
        if (feature->attention)
            value = idm_graph_attention(graph, value, parts[feature->query].slice,
                                        (idm_layer_name){"attention", f},
                                        config->model.attention_units);
        if (dim && dim_of(config, f) != dim)
            value = idm_graph_linear(
                graph, value, (idm_linear_spec){"project", f, .outputs = dim, .no_bias = true});
        vectors = idm_graph_concat(graph, vectors, value);
    }
    free(parts);
    return vectors;
}

idm_value idm_with_numbers(idm_graph *graph, const idm_config *config, idm_value vectors) {
    if (config->model.bottom.count > 0) return vectors;
    return idm_graph_concat(graph, vectors, idm_graph_numeric(graph));
}
