/* The keys under `model`. */
#include "config/names.h"
#include "config/reader.h"

enum { USUAL_ATTENTION_UNITS = 32, MOST_ATTENTION_UNITS = 4096, MOST_HISTORY_IDS = 1 << 16 };

static idm_widths read_widths(idm_config_reader *reader, const idm_node *node, int64_t least) {
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, least, IDM_MAX_LAYERS);
    int64_t *widths =
        idm_allocated(reader, idm_arena_alloc(reader->arena, items.count, sizeof *widths));
    if (!widths) return (idm_widths){0};
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count; i++, item = item->next)
        widths[i] = idm_read_integer(reader, item, 1, IDM_MAX_WIDTH, 1);
    return (idm_widths){.items = widths, .count = items.count};
}

static void check_last_width(idm_config_reader *reader, const idm_node *node, idm_widths widths,
                             int64_t wanted, const char *reason) {
    if (widths.count > 0 && widths.items[widths.count - 1] != wanted)
        idm_refuse(reader, node, "ends in %lld, must end in %lld, %s",
                   (long long)widths.items[widths.count - 1], (long long)wanted, reason);
}

static int64_t read_cross_key(idm_config_reader *reader, const idm_node *map, idm_model_type type,
                              const char *key, int64_t most) {
    if (type == IDM_MODEL_DCNV2)
        return idm_read_integer(reader, idm_require(reader, map, key), 1, most, 1);
    const idm_node *node = idm_node_find(map, key);
    if (node) idm_refuse(reader, node, "only model.type dcnv2 has this key");
    return 0;
}

static bool takes_dot_products(idm_model_type type) {
    return type == IDM_MODEL_DLRM || type == IDM_MODEL_DEEPFM;
}

static void check_inputs(idm_config_reader *reader, const idm_node *root,
                         const idm_config *config) {
    const idm_model_type type = config->model.type;
    if (type != IDM_MODEL_MLP && config->feature_count < 2 && config->data.numeric_count == 0)
        idm_refuse(reader, idm_node_find(root, "features"),
                   "with no numeric column, the model needs at least two features to interact");
}

/* Every place of a history takes memory in every sample, whether or not it holds an id. */
static void read_attention(idm_config_reader *reader, const idm_node *root, const idm_node *map,
                           idm_config *config) {
    const int64_t places =
        idm_bags_per_sample(config) - config->feature_count + idm_history_count(config);
    if (places > MOST_HISTORY_IDS)
        idm_refuse(reader, idm_node_find(root, "features"),
                   "the max_length of those with attention add up to %lld, must be at most %d",
                   (long long)places, MOST_HISTORY_IDS);
    const idm_node *units = idm_node_find(map, "attention_units");
    if (places > 0)
        config->model.attention_units =
            idm_read_integer(reader, units, 1, MOST_ATTENTION_UNITS, USUAL_ATTENTION_UNITS);
    else if (units)
        idm_refuse(reader, units, "no feature has pooling: attention");
}

/* Reads the keys that shape the layers from model.top on. */
static void read_top(idm_config_reader *reader, const idm_node *map, idm_config *config) {
    idm_model_config *model = &config->model;
    const idm_node *top = idm_require(reader, map, "top"), *experts = idm_node_find(map, "experts"),
                   *tower = idm_node_find(map, "tower"), *dropout = idm_node_find(map, "dropout"),
                   *norm = idm_node_find(map, "layer_norm");
    model->top = read_widths(reader, top, 1);
    check_last_width(reader, top, model->top, 1, "the logit");
    model->experts = idm_read_integer(reader, experts, 0, IDM_MAX_EXPERTS, 0);
    model->tower = read_widths(reader, tower, 0);
    model->dropout = idm_read_fraction(reader, dropout, 0.0);
    model->layer_norm = idm_read_boolean(reader, norm, false);

    if (model->experts > 0 && config->task_count < 2)
        idm_refuse(reader, experts,
                   "experts are shared among tasks, so list at least two in `tasks`");
    if (model->experts > 0 && model->top.count < 2)
        idm_refuse(reader, experts, "an expert is the hidden layers of model.top, which has none");
    if (model->tower.count > 0 && config->task_count < 2)
        idm_refuse(reader, tower,
                   "towers tell tasks apart; with one task, put these layers in model.top");
    if (model->top.count + model->tower.count < 2 && (model->dropout > 0.0 || model->layer_norm))
        idm_refuse(reader, model->layer_norm ? norm : dropout,
                   "acts on the hidden layers of model.top, which has none");
}

void idm_read_model(idm_config_reader *reader, const idm_node *root, idm_config *config) {
    idm_model_config *model = &config->model;
    const idm_node *node = idm_require(reader, root, "model");
    model->type =
        (idm_model_type)idm_read_choice(reader, idm_node_find(node, "type"), idm_model_names);
    const idm_node *map =
        idm_read_map(reader, node,
                     IDM_WORDS("top", "bottom", "type", "init", "cross_layers", "cross_rank",
                               "experts", "dropout", "layer_norm", "tower", "attention_units"));
    if (!map || reader->status != IDM_OK) return;
    check_inputs(reader, root, config);
    model->cross_layers = read_cross_key(reader, map, model->type, "cross_layers", IDM_MAX_LAYERS);
    model->cross_rank = read_cross_key(reader, map, model->type, "cross_rank", IDM_MAX_WIDTH);
    model->init = (idm_init)idm_read_choice(reader, idm_node_find(map, "init"), idm_init_names);

    const bool numeric = config->data.numeric_count > 0;
    const bool needed = numeric && model->type == IDM_MODEL_DLRM;
    const idm_node *bottom =
        needed ? idm_require(reader, map, "bottom") : idm_node_find(map, "bottom");
    model->bottom = read_widths(reader, bottom, needed);
    if (!numeric) model->bottom.count = 0;
    if (takes_dot_products(model->type))
        check_last_width(reader, bottom, model->bottom, idm_largest_dim(config),
                         "the tables' largest dim");
    read_attention(reader, root, map, config);
    read_top(reader, map, config);
}
