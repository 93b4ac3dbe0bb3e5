/* The keys of an optimizer, under `optimizer` or in a table. */
#include <float.h>

#include "config/reader.h"

static double read_weight_decay(idm_config_reader *reader, const idm_node *node, double fallback) {
    if (!node) return fallback;
    const double decay = idm_read_real(reader, node, 0.0);
    if (decay == 0.0) return 0.0;
    if (!((float)decay > 0.0f && (float)decay <= FLT_MAX))
        idm_refuse(reader, node, "is %s, must be 0, or positive and within fp32's range",
                   node->text);
    return decay;
}

static void read_schedule(idm_config_reader *reader, const idm_node *map,
                          idm_optimizer_config *optimizer) {
    const idm_node *start = idm_node_find(map, "decay_start"),
                   *steps = idm_node_find(map, "decay_steps");
    const int64_t warmup =
        idm_read_integer(reader, idm_node_find(map, "warmup_steps"), 0, IDM_MAX_COUNT, 0);
    const int64_t first = idm_read_integer(reader, start, 0, IDM_MAX_COUNT, warmup);
    optimizer->warmup_steps = warmup;
    optimizer->decay_steps = idm_read_integer(reader, steps, 0, IDM_MAX_COUNT, 0);
    optimizer->decay_start = optimizer->decay_steps > 0 ? first : warmup;
    if (!steps && first > warmup)
        idm_refuse(reader, start, "needs decay_steps, the length of the decay");
    if (optimizer->decay_start < warmup)
        idm_refuse(reader, start, "is %lld, must be at least warmup_steps, which is %lld",
                   (long long)first, (long long)warmup);
}

static void read_betas(idm_config_reader *reader, const idm_node *node,
                       idm_optimizer_config *optimizer) {
    if (node && optimizer->type != IDM_ADAM)
        idm_refuse(reader, node, "only adam and adamw have this key");
    const bool is_pair = node && node->kind == IDM_NODE_LIST && node->count == 2;
    if (node && !is_pair) idm_refuse(reader, node, "expected two numbers, such as [0.9, 0.999]");
    optimizer->beta1 = idm_read_fraction(reader, is_pair ? node->first : NULL, IDM_USUAL_BETA1);
    optimizer->beta2 = idm_read_fraction(reader, is_pair ? node->last : NULL, IDM_USUAL_BETA2);
}

idm_optimizer_config idm_read_optimizer(idm_config_reader *reader, const idm_node *node,
                                        bool dense) {
    const idm_node *map = idm_read_map(reader, node,
                                       IDM_WORDS("type", "lr", "eps", "betas", "weight_decay",
                                                 "warmup_steps", "decay_start", "decay_steps"));
    const idm_node *type = idm_require(reader, map, "type");
    const char *const *names = IDM_WORDS("sgd", "adagrad", "rowwise_adagrad", "adam", "adamw");
    const int choice = idm_read_choice(reader, type, names);
    const bool is_adamw = !names[choice + 1];
    idm_optimizer_config optimizer = {.type = is_adamw ? IDM_ADAM : (idm_optimizer)choice,
                                      .decoupled_decay = is_adamw};
    if (dense && optimizer.type == IDM_ROWWISE_ADAGRAD)
        idm_refuse(reader, type,
                   "rowwise_adagrad is for tables only; use sgd, adagrad, adam or adamw");
    optimizer.lr = idm_read_positive(reader, idm_require(reader, map, "lr"), FLT_TRUE_MIN, 1.0);
    optimizer.eps = idm_read_positive(reader, idm_node_find(map, "eps"), FLT_MIN, 1e-8);
    /* The defaults are PyTorch's. */
    optimizer.weight_decay =
        read_weight_decay(reader, idm_node_find(map, "weight_decay"), is_adamw ? 0.01 : 0.0);
    read_betas(reader, idm_node_find(map, "betas"), &optimizer);
    read_schedule(reader, map, &optimizer);
    return optimizer;
}

void idm_read_optimizers(idm_config_reader *reader, const idm_node *root, idm_config *config) {
    const idm_node *map =
        idm_read_map(reader, idm_require(reader, root, "optimizer"), IDM_WORDS("tables", "dense"));
    if (!map) return;
    bool needed = idm_node_find(map, "tables") != NULL;
    for (int64_t t = 0; t < config->table_count; t++) needed |= !config->tables[t].optimizer;
    config->table_optimizer =
        needed ? idm_read_optimizer(reader, idm_require(reader, map, "tables"), false)
               : *config->tables->optimizer;
    config->dense_optimizer = idm_read_optimizer(reader, idm_require(reader, map, "dense"), true);
}
