/* The keys under `data` and `tasks`, and the rules for the columns that other sections name. */
#include <float.h>
#include <iconv.h>
#include <math.h>

#include "config/names.h"
#include "config/reader.h"

const idm_node *idm_synthetic_key(idm_config_reader *reader, const idm_node *map, const char *key,
                                  const idm_data_config *data) {
    const idm_node *node = idm_node_find(map, key);
    if (node && data->format != IDM_FORMAT_SYNTHETIC)
        idm_refuse(reader, node, "only data.format synthetic has this key");
    return node;
}

static bool has_criteo_columns(const idm_data_config *data) {
    return data->format == IDM_FORMAT_CRITEO || data->format == IDM_FORMAT_TORCHREC;
}

static char *read_column(idm_config_reader *reader, const idm_node *node,
                         const idm_config *config) {
    const idm_data_config *data = &config->data;
    char *name = idm_read_name(reader, node, NULL);
    if (!name || reader->status != IDM_OK) return NULL;
    for (int64_t t = 0; t < config->task_count; t++)
        if (strcmp(name, config->tasks[t].label) == 0)
            idm_refuse(reader, node, "'%s' is the label, so it cannot be an input too", name);
    if (has_criteo_columns(data) && idm_criteo_column(name) < 0)
        idm_refuse(reader, node, "the %s format has I1 to I13 and C1 to C26, but no '%s'",
                   idm_format_names[data->format], name);
    return name;
}

char *idm_read_input_column(idm_config_reader *reader, const idm_node *node,
                            const idm_config *config) {
    char *name = read_column(reader, node, config);
    if (!name || config->data.format != IDM_FORMAT_TORCHREC) return name;
    if (strcmp(node->key, "weights") == 0)
        idm_refuse(reader, node, "the torchrec format has no weights");
    if (idm_criteo_column(name) < IDM_CRITEO_FIRST_ID)
        idm_refuse(reader, node, "'%s' holds logarithms; the columns of ids are C1 to C26", name);
    return name;
}

static void read_numeric(idm_config_reader *reader, const idm_node *node, idm_config *config) {
    idm_data_config *data = &config->data;
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, 0, IDM_MAX_INPUTS);
    data->numeric_count = items.count;
    data->numeric =
        idm_allocated(reader, idm_arena_alloc(reader->arena, items.count, sizeof(char *)));
    json_t *seen = idm_allocated(reader, json_object());
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next) {
        const char *name = data->numeric[i] = read_column(reader, item, config);
        if (!name) break;
        if (json_object_get(seen, name)) idm_refuse(reader, item, "'%s' is listed twice", name);
        if (has_criteo_columns(data) && idm_criteo_column(name) >= IDM_CRITEO_FIRST_ID)
            idm_refuse(reader, item, "'%s' holds ids; the numeric columns are I1 to I13", name);
        if (json_object_set_new_nocheck(seen, name, json_true())) idm_allocated(reader, NULL);
    }
    json_decref(seen);
}

static void read_file_entry(idm_config_reader *reader, const idm_node *node,
                            idm_file_config *file) {
    file->to = -1;
    file->place = idm_read_place(reader, node);
    if (node->kind == IDM_NODE_MAP) {
        const idm_node *map = idm_read_map(reader, node, IDM_WORDS("path", "rows"));
        const idm_node *rows = idm_node_find(map, "rows");
        if (rows && (rows->kind != IDM_NODE_LIST || rows->count != 2)) {
            idm_refuse(reader, rows, "expected [from, to]");
        } else if (rows) {
            file->from = idm_read_integer(reader, rows->first, 0, IDM_MAX_COUNT - 1, 0);
            file->to = idm_read_integer(reader, rows->last, file->from + 1, IDM_MAX_COUNT, 1);
        }
        node = idm_require(reader, map, "path");
    }
    file->path = idm_read_path(reader, node, &file->pattern);
}

static void read_files(idm_config_reader *reader, const idm_node *node, idm_split_config *split) {
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, 1, IDM_MAX_INPUTS);
    split->file_count = items.count;
    split->files =
        idm_allocated(reader, idm_arena_alloc(reader->arena, items.count, sizeof *split->files));
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next)
        read_file_entry(reader, item, &split->files[i]);
}

static double read_fraction(idm_config_reader *reader, const idm_node *map, const char *key,
                            idm_split split, const idm_data_config *data) {
    const idm_node *node = idm_node_find(map, key);
    const char *name = idm_split_name(split);
    const double fraction = idm_read_fraction(reader, node, 0.0);
    if (fraction == 0.0) return 0.0;
    if (data->format == IDM_FORMAT_SYNTHETIC)
        idm_refuse(reader, node, "synthetic data takes a count in data.%s instead", name);
    if (idm_node_find(map, name))
        idm_refuse(reader, node, "give data.%s or data.%s, not both", name, key);
    if (data->test_fraction + fraction >= 1.0)
        idm_refuse(reader, node, "is %s, which with data.test_fraction leaves nothing to train on",
                   node->text);
    return fraction;
}

static void read_splits(idm_config_reader *reader, const idm_node *map, idm_data_config *data) {
    const bool synthetic = data->format == IDM_FORMAT_SYNTHETIC;
    idm_require(reader, map, "train");
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        const idm_node *node = idm_node_find(map, idm_split_name(split));
        if (synthetic)
            data->splits[split].samples =
                idm_read_integer(reader, node, split == IDM_TRAIN, IDM_MAX_COUNT, 0);
        else
            read_files(reader, node, &data->splits[split]);
    }
    data->test_fraction = read_fraction(reader, map, "test_fraction", IDM_TEST, data);
    data->validation_fraction =
        read_fraction(reader, map, "validation_fraction", IDM_VALIDATION, data);
}

/* As idm_node_find, for a key about text. A prepared file's config may keep those that made it. */
static const idm_node *text_key(idm_config_reader *reader, const idm_node *map, const char *key,
                                const idm_data_config *data) {
    const idm_node *node = idm_node_find(map, key);
    if (!node || idm_comes_from_text(data->format)) return node;
    idm_refuse(reader, node, "data.format %s has no text for this key to apply to",
               idm_format_names[data->format]);
    return NULL;
}

static char *read_text(idm_config_reader *reader, const idm_node *node) {
    if (!node) return NULL;
    if (node->kind != IDM_NODE_SCALAR) idm_refuse(reader, node, "expected text; put it in quotes");
    return idm_allocated(reader, idm_arena_format(reader->arena, "%s", node->text));
}

static idm_names read_texts(idm_config_reader *reader, const idm_node *node) {
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, 1, IDM_MAX_INPUTS);
    char **texts =
        idm_allocated(reader, idm_arena_alloc(reader->arena, items.count, sizeof *texts));
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next)
        texts[i] = read_text(reader, item);
    return (idm_names){.items = texts, .count = reader->status == IDM_OK ? items.count : 0};
}

static idm_names read_column_list(idm_config_reader *reader, const idm_node *node) {
    const idm_names names = read_texts(reader, node);
    json_t *seen = idm_allocated(reader, json_object());
    for (int64_t i = 0; i < names.count && reader->status == IDM_OK; i++) {
        const char *name = idm_checked_name(reader, node, names.items[i]);
        if (!name) break;
        if (json_object_get(seen, name)) idm_refuse(reader, node, "'%s' is listed twice", name);
        if (json_object_set_new_nocheck(seen, name, json_true())) idm_allocated(reader, NULL);
    }
    json_decref(seen);
    return names;
}

static char *read_separator(idm_config_reader *reader, const idm_node *node) {
    char *text = read_text(reader, node);
    if (!text) return NULL;
    /* Outside double quotes, YAML leaves this escape as two characters. */
    if (strcmp(text, "\\t") == 0) memcpy(text, "\t", sizeof "\t");
    if (!*text || strlen(text) > IDM_MAX_SEPARATOR_BYTES || strpbrk(text, "\"\r\n"))
        idm_refuse(reader, node, "a separator is 1 to %d bytes, with no double quote or line end",
                   IDM_MAX_SEPARATOR_BYTES);
    return text;
}

static char *read_encoding(idm_config_reader *reader, const idm_node *node) {
    char *name = idm_read_name(reader, node, NULL);
    if (!name || reader->status != IDM_OK) return NULL;
    /* After a slash come iconv's options for dropping or replacing what it cannot convert. */
    iconv_t converter = iconv_open("UTF-8", name);
    const bool known = (intptr_t)converter != -1;
    if (known) iconv_close(converter);
    if (!known || strchr(name, '/'))
        idm_refuse(reader, node, "unknown encoding '%s'; `iconv -l` lists the names", name);
    return name;
}

static idm_positive_config read_positive(idm_config_reader *reader, const idm_node *node) {
    idm_positive_config positive = {.values = read_texts(reader, node)};
    for (int64_t i = 0; i < positive.values.count; i++) {
        const char *text = positive.values.items[i];
        if (!*text) idm_refuse(reader, node, "is empty; put a comparison in quotes, as \">=4\"");
        if (*text == '=' || strncmp(text, "!=", 2) == 0)
            idm_refuse(reader, node, "is '%s'; use >=, <=, > or <, or list the values", text);
        if (*text != '<' && *text != '>') continue;
        int sign = 0;
        while (strncmp(text, idm_comparison_names[sign], strlen(idm_comparison_names[sign])) != 0)
            sign++;
        const char *number = text + strlen(idm_comparison_names[sign]);
        /* Text such as ">50K" is a value. */
        if (!idm_parse_real(reader, number + strspn(number, " "), &positive.threshold)) continue;
        positive.comparison = (idm_comparison)(sign + 1);
        if (positive.values.count > 1 || !isfinite(positive.threshold))
            idm_refuse(reader, node, "give one comparison with a finite number, or list values");
    }
    return positive;
}

static idm_spelling read_spelling(idm_config_reader *reader, const idm_node *node,
                                  idm_spelling fallback) {
    return node ? (idm_spelling)(idm_read_choice(reader, node, idm_spelling_names) + 1) : fallback;
}

void idm_read_cell_keys(idm_config_reader *reader, const idm_node *map, const idm_data_config *data,
                        idm_feature_config *feature) {
    feature->separator = read_separator(reader, text_key(reader, map, "separator", data));
    feature->spelling =
        read_spelling(reader, text_key(reader, map, "spelling", data), data->spelling);
}

static void read_text_keys(idm_config_reader *reader, const idm_node *map, idm_data_config *data) {
    for (const char *const *key = IDM_WORDS("separator", "encoding", "columns"); *key; key++)
        if (data->format == IDM_FORMAT_PARQUET && idm_node_find(map, *key))
            idm_refuse(reader, idm_node_find(map, *key),
                       "a Parquet file has no lines of text for this key to apply to");
    data->separator = read_separator(reader, text_key(reader, map, "separator", data));
    data->encoding = read_encoding(reader, text_key(reader, map, "encoding", data));
    data->spelling =
        read_spelling(reader, text_key(reader, map, "spelling", data), IDM_SPELLING_OPEN);
    const idm_node *columns = text_key(reader, map, "columns", data);
    data->columns = read_column_list(reader, columns);
    if (columns && data->format == IDM_FORMAT_CRITEO)
        idm_refuse(reader, columns, "the criteo format has its own columns; use data.format csv");
    /* It may stay when data.test replaces the fraction, and then has no effect. */
    data->split_by = read_column_list(reader, text_key(reader, map, "split_by", data));
    if (!idm_has_fractions(data)) data->split_by.count = 0;
}

/* `map` is an entry of `tasks`, or else `data`. */
static void read_label(idm_config_reader *reader, const idm_node *map, const idm_data_config *data,
                       idm_task_config *task) {
    const idm_node *label = idm_node_find(map, "label");
    task->name = task->label = idm_read_name(reader, label, "label");
    if (label && has_criteo_columns(data) && idm_criteo_column(label->text) != 0)
        idm_refuse(reader, label, "the %s format's label is the column 'label'",
                   idm_format_names[data->format]);
    task->positive = read_positive(reader, text_key(reader, map, "positive", data));
}

static void read_task(idm_config_reader *reader, const idm_node *node, const idm_config *config,
                      idm_task_config *task) {
    const idm_node *map =
        idm_read_map(reader, node, IDM_WORDS("label", "loss", "weight", "positive"));
    idm_require(reader, map, "label");
    read_label(reader, map, &config->data, task);
    task->loss = (idm_loss_type)idm_read_choice(reader, idm_node_find(map, "loss"), idm_loss_names);
    task->weight = idm_read_positive(reader, idm_node_find(map, "weight"), FLT_MIN, 1.0);
    if (task->loss == IDM_LOSS_MSE && task->positive.values.count > 0)
        idm_refuse(reader, idm_node_find(map, "positive"),
                   "loss: mse predicts the number itself; only bce has this key");
    for (const idm_task_config *other = config->tasks; other < task && reader->status == IDM_OK;
         other++) {
        if (strcmp(other->label, task->label) != 0) continue;
        if (other->loss == task->loss)
            idm_refuse(reader, node, "an earlier task has the label '%s' and the same loss",
                       task->label);
        task->name = idm_allocated(reader, idm_arena_format(reader->arena, "%s_%s", task->label,
                                                            idm_loss_names[task->loss]));
    }
    for (const idm_task_config *other = config->tasks; other < task && reader->status == IDM_OK;
         other++)
        if (strcmp(other->name, task->name) == 0)
            idm_refuse(reader, node, "the predictions of an earlier task are named '%s' too",
                       task->name);
}

static void read_tasks(idm_config_reader *reader, const idm_node *node, const idm_node *data,
                       idm_config *config) {
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, 1, IDM_MAX_TASKS);
    config->lists_tasks = node != NULL;
    config->task_count = node ? items.count : 1;
    config->tasks = idm_allocated(
        reader, idm_arena_alloc(reader->arena, config->task_count, sizeof *config->tasks));
    if (reader->status != IDM_OK) return;
    if (!node) {
        if (idm_is_csv_or_parquet(config->data.format)) idm_require(reader, data, "label");
        config->tasks->weight = 1.0;
        read_label(reader, data, &config->data, config->tasks);
        return;
    }
    for (const char *const *key = IDM_WORDS("label", "positive"); *key; key++)
        if (idm_node_find(data, *key))
            idm_refuse(reader, idm_node_find(data, *key), "with `tasks`, each task has its own %s",
                       *key);
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next)
        read_task(reader, item, config, &config->tasks[i]);
}

/* The column of data.weight or data.group, which the model does not read. */
static char *read_sample_column(idm_config_reader *reader, const idm_node *node,
                                const idm_data_config *data) {
    char *name = idm_read_name(reader, node, NULL);
    if (!name || !has_criteo_columns(data)) return name;
    const int64_t column = idm_criteo_column(name);
    if (column < 0)
        idm_refuse(reader, node, "the %s format has I1 to I13 and C1 to C26, but no '%s'",
                   idm_format_names[data->format], name);
    if (data->format == IDM_FORMAT_TORCHREC)
        idm_refuse(reader, node, "the torchrec format has no weights or groups");
    return name;
}

void idm_read_data_and_tasks(idm_config_reader *reader, const idm_node *root, idm_config *config) {
    idm_data_config *data = &config->data;
    const idm_node *map = idm_read_map(
        reader, idm_require(reader, root, "data"),
        IDM_WORDS("train", "validation", "test", "test_fraction", "format", "seed", "label",
                  "numeric", "numeric_transform", "shuffle", "distribution", "exponent", "split_by",
                  "separator", "columns", "encoding", "positive", "spelling", "validation_fraction",
                  "weight", "group", "keys"));
    data->format =
        (idm_data_format)idm_read_choice(reader, idm_node_find(map, "format"), idm_format_names);
    read_splits(reader, map, data);
    read_text_keys(reader, map, data);
    data->seed = (uint64_t)idm_read_integer(reader, idm_node_find(map, "seed"), 0, INT64_MAX, 0);
    data->shuffle = idm_read_boolean(reader, idm_node_find(map, "shuffle"), true);

    read_tasks(reader, idm_node_find(root, "tasks"), map, config);
    if (reader->status != IDM_OK) return;
    data->weight = read_sample_column(reader, idm_node_find(map, "weight"), data);
    data->group = read_sample_column(reader, idm_node_find(map, "group"), data);
    read_numeric(reader, idm_node_find(map, "numeric"), config);
    data->transform = (idm_transform)idm_read_choice(
        reader, idm_node_find(map, "numeric_transform"), idm_transform_names);

    data->distribution = (idm_distribution)idm_read_choice(
        reader, idm_synthetic_key(reader, map, "distribution", data), idm_distribution_names);
    const idm_node *exponent = idm_synthetic_key(reader, map, "exponent", data);
    data->keys = idm_read_integer(reader, idm_synthetic_key(reader, map, "keys", data), 1,
                                  (int64_t)1 << 40, IDM_USUAL_KEYS);
    data->exponent = idm_read_real(reader, exponent, 1.05);
    if (exponent && !(data->exponent > 0.0 && data->exponent <= 16.0))
        idm_refuse(reader, exponent, "is %s, must be above 0 and at most 16", exponent->text);
}
