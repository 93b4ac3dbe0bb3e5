/* The keys under `data`, and the rules for the columns that other sections name. */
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
                         const idm_data_config *data) {
    char *name = idm_read_name(reader, node, NULL);
    if (!name || reader->status != IDM_OK) return NULL;
    if (strcmp(name, data->label) == 0)
        idm_refuse(reader, node, "'%s' is the label, so it cannot be an input too", name);
    if (has_criteo_columns(data) && idm_criteo_column(name) < 0)
        idm_refuse(reader, node, "the %s format has I1 to I13 and C1 to C26, but no '%s'",
                   idm_format_names[data->format], name);
    return name;
}

char *idm_read_input_column(idm_config_reader *reader, const idm_node *node,
                            const idm_data_config *data) {
    char *name = read_column(reader, node, data);
    if (!name || data->format != IDM_FORMAT_TORCHREC) return name;
    if (strcmp(node->key, "weights") == 0)
        idm_refuse(reader, node, "the torchrec format has no weights");
    if (idm_criteo_column(name) < IDM_CRITEO_FIRST_ID)
        idm_refuse(reader, node, "'%s' holds logarithms; the columns of ids are C1 to C26", name);
    return name;
}

static void read_numeric(idm_config_reader *reader, const idm_node *node, idm_data_config *data) {
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, 0, IDM_MAX_INPUTS);
    data->numeric_count = items.count;
    data->numeric =
        idm_allocated(reader, idm_arena_alloc(reader->arena, items.count, sizeof(char *)));
    json_t *seen = idm_allocated(reader, json_object());
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next) {
        const char *name = data->numeric[i] = read_column(reader, item, data);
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
    const idm_node *fraction = idm_node_find(map, "test_fraction");
    if (!fraction) return;
    data->test_fraction = idm_read_real(reader, fraction, 0.0);
    if (!(data->test_fraction >= 0.0 && data->test_fraction < 1.0))
        idm_refuse(reader, fraction, "is %s, must be at least 0 and below 1", fraction->text);
    if (data->test_fraction == 0.0) return;
    if (synthetic)
        idm_refuse(reader, fraction, "synthetic data takes a count in data.test instead");
    if (idm_node_find(map, "test"))
        idm_refuse(reader, fraction, "give data.test or data.test_fraction, not both");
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
    data->separator = read_separator(reader, text_key(reader, map, "separator", data));
    data->encoding = read_encoding(reader, text_key(reader, map, "encoding", data));
    data->positive = read_positive(reader, text_key(reader, map, "positive", data));
    data->spelling =
        read_spelling(reader, text_key(reader, map, "spelling", data), IDM_SPELLING_OPEN);
    const idm_node *columns = text_key(reader, map, "columns", data);
    data->columns = read_column_list(reader, columns);
    if (columns && data->format == IDM_FORMAT_CRITEO)
        idm_refuse(reader, columns, "the criteo format has its own columns; use data.format csv");
    /* It may stay when data.test replaces the fraction, and then has no effect. */
    data->split_by = read_column_list(reader, text_key(reader, map, "split_by", data));
    if (data->test_fraction == 0.0) data->split_by.count = 0;
}

void idm_read_data_section(idm_config_reader *reader, const idm_node *node, idm_data_config *data) {
    const idm_node *map = idm_read_map(
        reader, node,
        IDM_WORDS("train", "validation", "test", "test_fraction", "format", "seed", "label",
                  "numeric", "numeric_transform", "shuffle", "distribution", "exponent", "split_by",
                  "separator", "columns", "encoding", "positive", "spelling"));
    data->format =
        (idm_data_format)idm_read_choice(reader, idm_node_find(map, "format"), idm_format_names);
    read_splits(reader, map, data);
    read_text_keys(reader, map, data);
    data->seed = (uint64_t)idm_read_integer(reader, idm_node_find(map, "seed"), 0, INT64_MAX, 0);
    data->shuffle = idm_read_boolean(reader, idm_node_find(map, "shuffle"), true);

    if (data->format == IDM_FORMAT_CSV) idm_require(reader, map, "label");
    const idm_node *label = idm_node_find(map, "label");
    data->label = idm_read_name(reader, label, "label");
    if (label && has_criteo_columns(data) && idm_criteo_column(label->text) != 0)
        idm_refuse(reader, label, "the %s format's label is the column 'label'",
                   idm_format_names[data->format]);
    read_numeric(reader, idm_node_find(map, "numeric"), data);
    data->transform = (idm_transform)idm_read_choice(
        reader, idm_node_find(map, "numeric_transform"), idm_transform_names);

    data->distribution = (idm_distribution)idm_read_choice(
        reader, idm_synthetic_key(reader, map, "distribution", data), idm_distribution_names);
    const idm_node *exponent = idm_synthetic_key(reader, map, "exponent", data);
    data->exponent = idm_read_real(reader, exponent, 1.05);
    if (exponent && !(data->exponent > 0.0 && data->exponent <= 16.0))
        idm_refuse(reader, exponent, "is %s, must be above 0 and at most 16", exponent->text);
}
