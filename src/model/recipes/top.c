/* What every model ends in. The hidden layers of model.top are one trunk, or with model.experts
 * that many copies, which a gate mixes for each task (MMoE). */
#include <inttypes.h>
#include <stdio.h>

#include "model/recipes/recipes.h"

enum { PART_SIZE = 32 };

static idm_value hidden_layers(idm_graph *graph, const idm_model_config *model, idm_value x,
                               const char *part, idm_widths widths) {
    for (int64_t i = 0; i < widths.count; i++) {
        const idm_layer_name name = {part, i};
        x = idm_graph_linear(
            graph, x,
            (idm_linear_spec){part, i, .outputs = widths.items[i], .relu = !model->layer_norm});
        if (model->layer_norm) x = idm_graph_norm_relu(graph, x, name);
        x = idm_graph_dropout(graph, x, name, model->dropout);
    }
    return x;
}

/* Returns the tasks' mixtures side by side. */
static idm_value mixed_experts(idm_graph *graph, const idm_config *config, idm_value x,
                               idm_widths widths) {
    idm_value experts = IDM_NO_VALUE;
    for (int64_t e = 0; e < config->model.experts; e++) {
        char part[PART_SIZE];
        snprintf(part, sizeof part, "expert.%" PRId64, e);
        experts =
            idm_graph_concat(graph, experts, hidden_layers(graph, &config->model, x, part, widths));
    }
    const idm_linear_spec gate = {"gate", .outputs = config->task_count * config->model.experts};
    return idm_graph_mixture(graph, experts, widths.items[widths.count - 1],
                             idm_graph_linear(graph, x, gate));
}

static idm_value tower(idm_graph *graph, const idm_model_config *model, idm_value x, int64_t task) {
    char part[PART_SIZE];
    snprintf(part, sizeof part, "tower.%" PRId64, task);
    x = hidden_layers(graph, model, x, part, model->tower);
    return idm_graph_linear(graph, x, (idm_linear_spec){part, model->tower.count, .outputs = 1});
}

idm_value idm_top(idm_graph *graph, const idm_config *config, idm_value input) {
    const idm_model_config *model = &config->model;
    const idm_widths hidden = {model->top.items, model->top.count - 1};
    const idm_value shared = model->experts ? mixed_experts(graph, config, input, hidden)
                                            : hidden_layers(graph, model, input, "top", hidden);
    if (!model->experts && model->tower.count == 0)
        return idm_graph_linear(
            graph, shared, (idm_linear_spec){"top", hidden.count, .outputs = config->task_count});
    idm_value outputs = IDM_NO_VALUE;
    for (int64_t t = 0; t < config->task_count; t++) {
        const idm_value own =
            model->experts ? idm_graph_next_slice(graph, shared, hidden.items[hidden.count - 1])
                           : shared;
        outputs = idm_graph_concat(graph, outputs, tower(graph, model, own, t));
    }
    return outputs;
}
