/* The resolved config, written out again.
 *
 * Each function returns NULL without memory, and jansson passes a NULL on as its own failure. */
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "config/config.h"
#include "config/names.h"

/* Both use up their arguments. */
static json_t *with_key(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *with_item(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0) return array;
    json_decref(array);
    return NULL;
}

json_t *idm_path_as_json(const char *path) {
    json_t *json = json_string(path);
    char *plain = json ? NULL : idm_format("%s", path);
    for (char *c = plain; c && *c; c++)
        if (*c & 0x80) *c = '?';
    if (plain) json = json_string(plain);
    free(plain);
    return json;
}

json_t *idm_absolute_path_as_json(const char *path) {
    char *directory = *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole = directory ? idm_format("%s/%s", directory, path) : idm_format("%s", path);
    json_t *json = whole ? idm_path_as_json(whole) : NULL;
    free(whole);
    free(directory);
    return json;
}

static json_t *files_json(const idm_split_config *split) {
    json_t *list = json_array();
    for (int64_t i = 0; i < split->file_count; i++) {
        const idm_file_config *file = &split->files[i];
        json_t *entry = idm_absolute_path_as_json(file->pattern ? file->pattern : file->path);
        if (file->to >= 0)
            entry = json_pack("{so s[II]}", "path", entry, "rows", (json_int_t)file->from,
                              (json_int_t)file->to);
        list = with_item(list, entry);
    }
    return list;
}

static json_t *names_json(idm_names names) {
    json_t *list = json_array();
    for (int64_t i = 0; i < names.count; i++) list = with_item(list, json_string(names.items[i]));
    return list;
}

/* These leave out a key that is at its default. */
static json_t *with_text(json_t *object, const char *key, const char *text) {
    return text ? with_key(object, key, json_string(text)) : object;
}

static json_t *with_names(json_t *object, const char *key, idm_names names) {
    return names.count > 0 ? with_key(object, key, names_json(names)) : object;
}

static json_t *with_count(json_t *object, const char *key, int64_t count, int64_t fallback) {
    return count != fallback ? with_key(object, key, json_integer(count)) : object;
}

static json_t *with_real(json_t *object, const char *key, double real, double fallback) {
    return real != fallback ? with_key(object, key, json_real(real)) : object;
}

static json_t *with_spelling(json_t *object, idm_spelling spelling, idm_spelling fallback) {
    const bool exact = spelling == IDM_SPELLING_EXACT;
    if (exact == (fallback == IDM_SPELLING_EXACT)) return object;
    return with_text(object, "spelling", exact ? "exact" : "canonical");
}

static json_t *data_json(const idm_config *config, bool paths) {
    const idm_data_config *data = &config->data;
    json_t *numeric = names_json((idm_names){data->numeric, data->numeric_count});
    json_t *json = json_pack("{ss sI ss* so ss sb}", "format", idm_format_names[data->format],
                             "seed", (json_int_t)data->seed, "label",
                             config->lists_tasks ? NULL : config->tasks->label, "numeric", numeric,
                             "numeric_transform", idm_transform_names[data->transform], "shuffle",
                             data->shuffle);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        const idm_split_config *source = &data->splits[split];
        if (source->samples > 0)
            json = with_key(json, idm_split_name(split), json_integer(source->samples));
        if (source->file_count > 0 && paths)
            json = with_key(json, idm_split_name(split), files_json(source));
    }
    json = with_real(json, "test_fraction", data->test_fraction, 0.0);
    json = with_real(json, "validation_fraction", data->validation_fraction, 0.0);
    json = with_text(json, "weight", data->weight);
    json = with_text(json, "group", data->group);
    json = with_names(json, "split_by", data->split_by);
    json = with_text(json, "separator", data->separator);
    json = with_text(json, "encoding", data->encoding);
    json = with_names(json, "columns", data->columns);
    if (!config->lists_tasks) json = with_names(json, "positive", config->tasks->positive.values);
    json = with_spelling(json, data->spelling, IDM_SPELLING_CANONICAL);
    if (data->format != IDM_FORMAT_SYNTHETIC) return json;
    json = with_count(json, "keys", data->keys, IDM_USUAL_KEYS);
    json = with_key(json, "distribution", json_string(idm_distribution_names[data->distribution]));
    return data->distribution == IDM_ZIPF ? with_key(json, "exponent", json_real(data->exponent))
                                          : json;
}

static json_t *tasks_json(const idm_config *config) {
    json_t *list = json_array();
    for (int64_t t = 0; t < config->task_count; t++) {
        const idm_task_config *task = &config->tasks[t];
        json_t *json = json_pack("{ss ss sf}", "label", task->label, "loss",
                                 idm_loss_names[task->loss], "weight", task->weight);
        list = with_item(list, with_names(json, "positive", task->positive.values));
    }
    return list;
}

static json_t *optimizer_json(const idm_optimizer_config *optimizer) {
    json_t *json =
        json_pack("{ss sf sf}", "type",
                  optimizer->decoupled_decay ? "adamw" : idm_optimizer_names[optimizer->type], "lr",
                  optimizer->lr, "eps", optimizer->eps);
    if (optimizer->beta1 != IDM_USUAL_BETA1 || optimizer->beta2 != IDM_USUAL_BETA2)
        json = with_key(json, "betas", json_pack("[ff]", optimizer->beta1, optimizer->beta2));
    if (optimizer->weight_decay > 0.0 || optimizer->decoupled_decay)
        json = with_key(json, "weight_decay", json_real(optimizer->weight_decay));
    if (optimizer->warmup_steps > 0)
        json = with_key(json, "warmup_steps", json_integer(optimizer->warmup_steps));
    if (optimizer->decay_steps == 0) return json;
    json = with_key(json, "decay_start", json_integer(optimizer->decay_start));
    return with_key(json, "decay_steps", json_integer(optimizer->decay_steps));
}

/* A checkpoint's header holds this, so a key at its default is left out: the bytes of a checkpoint
 * do not depend on keys that its config does not use. */
static json_t *table_json(const idm_table_config *table) {
    json_t *json = with_count(json_object(), "rows", table->rows, 0);
    json = with_key(json, "dim", json_integer(table->dim));
    if (table->dtype != IDM_FP32)
        json = with_key(json, "dtype", json_string(idm_dtype_names[table->dtype]));
    json = with_real(json, "max_norm", table->max_norm, 0.0);
    json = with_count(json, "max_rows", table->max_rows, 0);
    json = with_count(json, "admit_after", table->admit_after, table->keyed);
    json = with_count(json, "evict_after", table->evict_after, 0);
    return table->optimizer ? with_key(json, "optimizer", optimizer_json(table->optimizer)) : json;
}

static json_t *tables_json(const idm_config *config) {
    json_t *json = json_object();
    for (int64_t i = 0; i < config->table_count; i++)
        json = with_key(json, config->tables[i].name, table_json(&config->tables[i]));
    return json;
}

static json_t *seeds_json(const idm_config *config) {
    json_t *json = json_pack("{sI sI}", "init", (json_int_t)config->init_seed, "shuffle",
                             (json_int_t)config->shuffle_seed);
    if (config->model.dropout > 0.0)
        json = with_key(json, "dropout", json_integer((json_int_t)config->dropout_seed));
    for (int64_t i = 0; i < config->table_count; i++)
        if (config->tables[i].dtype != IDM_FP32) /* no other table is rounded at random */
            return with_key(json, "rounding", json_integer((json_int_t)config->rounding_seed));
    return json;
}

static json_t *features_json(const idm_config *config) {
    const bool synthetic = config->data.format == IDM_FORMAT_SYNTHETIC;
    json_t *list = json_array();
    for (int64_t i = 0; i < config->feature_count; i++) {
        const idm_feature_config *feature = &config->features[i];
        json_t *json = json_pack(
            "{ss ss ss ss ss*}", "column", feature->column, "table",
            config->tables[feature->table].name, "ids", idm_id_mapping_names[feature->ids],
            "pooling", feature->attention ? "attention" : idm_pooling_names[feature->pooling],
            "weights", feature->weights);
        if (feature->attention)
            json = with_text(json, "query", config->features[feature->query].column);
        json = with_count(json, "max_length", feature->max_length, 0);
        json = with_text(json, "separator", feature->separator);
        json = with_spelling(json, feature->spelling, config->data.spelling);
        if (synthetic)
            json = with_key(
                json, "bag",
                json_pack("[II]", (json_int_t)feature->min_bag, (json_int_t)feature->max_bag));
        list = with_item(list, json);
    }
    return list;
}

static json_t *widths_json(idm_widths widths) {
    json_t *list = json_array();
    for (int64_t i = 0; i < widths.count; i++)
        list = with_item(list, json_integer(widths.items[i]));
    return list;
}

static json_t *model_json(const idm_model_config *model) {
    json_t *json = json_pack("{ss ss so so}", "type", idm_model_names[model->type], "init",
                             idm_init_names[model->init], "bottom", widths_json(model->bottom),
                             "top", widths_json(model->top));
    json = with_count(json, "experts", model->experts, 0);
    if (model->tower.count > 0) json = with_key(json, "tower", widths_json(model->tower));
    json = with_count(json, "attention_units", model->attention_units, 0);
    json = with_real(json, "dropout", model->dropout, 0.0);
    if (model->layer_norm) json = with_key(json, "layer_norm", json_true());
    if (model->type != IDM_MODEL_DCNV2) return json;
    json = with_key(json, "cross_layers", json_integer(model->cross_layers));
    return with_key(json, "cross_rank", json_integer(model->cross_rank));
}

static json_t *train_json(const idm_train_config *train, bool paths) {
    const bool by_steps = train->steps >= 0;
    json_t *json =
        json_pack("{sI sI sI}", "batch", (json_int_t)train->batch, by_steps ? "steps" : "epochs",
                  (json_int_t)(by_steps ? train->steps : train->epochs), "eval_every",
                  (json_int_t)train->eval_every);
    if (train->target_auc > 0.0) json = with_key(json, "target_auc", json_real(train->target_auc));
    json = with_count(json, "patience", train->patience, 0);
    json = with_real(json, "clip_norm", train->clip_norm, 0.0);
    if (paths && train->init_from)
        json = with_key(json, "init_from", idm_absolute_path_as_json(train->init_from));
    if (paths && train->continue_from)
        json = with_key(json, "continue_from", idm_absolute_path_as_json(train->continue_from));
    return json;
}

json_t *idm_config_to_json(const idm_config *config, bool paths) {
    json_t *json = json_pack("{so}", "seeds", seeds_json(config));
    json = with_key(json, "data", data_json(config, paths));
    if (config->lists_tasks) json = with_key(json, "tasks", tasks_json(config));
    json = with_key(json, "tables", tables_json(config));
    json = with_key(json, "features", features_json(config));
    json = with_key(json, "model", model_json(&config->model));
    if (config->numerics.products != IDM_PRODUCTS_FP32)
        json =
            with_key(json, "numerics",
                     json_pack("{ss sI}", "products", idm_products_names[config->numerics.products],
                               "group", (json_int_t)config->numerics.group));
    json = with_key(json, "optimizer",
                    json_pack("{so so}", "tables", optimizer_json(&config->table_optimizer),
                              "dense", optimizer_json(&config->dense_optimizer)));
    return with_key(json, "train", train_json(&config->train, paths));
}
