/* The keys under `tables` and `features`. */
#include <float.h>

#include "base/spelling.h"
#include "config/names.h"
#include "config/reader.h"
#include "kernels/embedding_ops.h"

enum { USUAL_HISTORY = 50 };

static int64_t read_keyed_limit(idm_config_reader *reader, const idm_node *map, const char *key,
                                const idm_table_config *table, int64_t most, int64_t fallback) {
    const idm_node *node = idm_node_find(map, key);
    if (table->keyed) return idm_read_integer(reader, node, 1, most, fallback);
    if (node)
        idm_refuse(reader, node, "only a keyed table has this key; leave out `rows` to get one");
    return 0;
}

static void read_table(idm_config_reader *reader, const idm_node *node, idm_table_config *table) {
    table->name = idm_checked_name(reader, node, node->key);
    table->place = idm_read_place(reader, node);
    const idm_node *map = idm_read_map(reader, node,
                                       IDM_WORDS("dim", "rows", "dtype", "max_norm", "max_rows",
                                                 "admit_after", "evict_after", "optimizer"));
    table->rows = idm_read_integer(reader, idm_node_find(map, "rows"), 1, IDM_MAX_ROWS, 0);
    table->keyed = table->rows == 0;
    table->dim = idm_read_integer(reader, idm_require(reader, map, "dim"), 1, IDM_MAX_DIM, 1);
    table->dtype = (idm_dtype)idm_read_choice(reader, idm_node_find(map, "dtype"), idm_dtype_names);
    table->max_norm = idm_read_positive(reader, idm_node_find(map, "max_norm"), FLT_MIN, 0.0);
    table->max_rows = read_keyed_limit(reader, map, "max_rows", table, IDM_MAX_ROWS, 0);
    table->admit_after = read_keyed_limit(reader, map, "admit_after", table, INT32_MAX, 1);
    table->evict_after = read_keyed_limit(reader, map, "evict_after", table, IDM_MAX_COUNT, 0);
    const idm_node *optimizer = idm_node_find(map, "optimizer");
    if (!optimizer) return;
    idm_optimizer_config *own =
        idm_allocated(reader, idm_arena_alloc(reader->arena, 1, sizeof *own));
    if (own) *own = idm_read_optimizer(reader, optimizer, false);
    table->optimizer = own;
}

/* `numbers` gets each table's index under its name. */
static void read_tables(idm_config_reader *reader, const idm_node *node, json_t *numbers,
                        idm_config *config) {
    const idm_items items = idm_read_items(reader, node, IDM_NODE_MAP, 1, IDM_MAX_INPUTS);
    config->table_count = items.count;
    config->tables =
        idm_allocated(reader, idm_arena_alloc(reader->arena, items.count, sizeof *config->tables));
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next) {
        read_table(reader, item, &config->tables[i]);
        if (json_object_set_new_nocheck(numbers, item->key, json_integer(i)))
            idm_allocated(reader, NULL);
    }
}

static int64_t read_table_name(idm_config_reader *reader, const idm_node *node,
                               const json_t *numbers, const idm_config *config) {
    const char *name = idm_read_name(reader, node, NULL);
    if (!name || reader->status != IDM_OK) return 0;
    const json_t *number = json_object_get(numbers, name);
    if (number) return json_integer_value(number);
    const char **names =
        idm_allocated(reader, idm_arena_alloc(reader->arena, config->table_count + 1, sizeof name));
    if (!names) return 0;
    for (int64_t i = 0; i < config->table_count; i++) names[i] = config->tables[i].name;
    idm_refuse(reader, node, "unknown table '%s'; the nearest is '%s'", name,
               idm_nearest(name, names));
    return 0;
}

static void read_bag(idm_config_reader *reader, const idm_node *node, idm_feature_config *feature) {
    const bool range = node && node->kind == IDM_NODE_LIST;
    if (range && node->count != 2) {
        idm_refuse(reader, node, "expected a count or [least, most]");
        return;
    }
    feature->min_bag = idm_read_integer(reader, range ? node->first : node, 0, IDM_MAX_BAG, 1);
    feature->max_bag =
        idm_read_integer(reader, range ? node->last : node, feature->min_bag, IDM_MAX_BAG, 1);
}

static void read_pooling(idm_config_reader *reader, const idm_node *map,
                         idm_feature_config *feature) {
    const char *const *names = IDM_WORDS("sum", "mean", "sqrtn", "max", "attention");
    const int choice = idm_read_choice(reader, idm_node_find(map, "pooling"), names);
    feature->attention = !names[choice + 1];
    feature->pooling = feature->attention ? IDM_SUM : (idm_reduction)choice;
    feature->max_length = idm_read_integer(reader, idm_node_find(map, "max_length"), 1, IDM_MAX_BAG,
                                           feature->attention ? USUAL_HISTORY : 0);
    const idm_node *query =
        feature->attention ? idm_require(reader, map, "query") : idm_node_find(map, "query");
    if (query && !feature->attention)
        idm_refuse(reader, query, "only pooling: attention has this key");
    if (feature->attention && feature->weights)
        idm_refuse(reader, idm_node_find(map, "weights"),
                   "pooling: attention learns the ids' weights, and takes none from the data");
}

/* Of several features with the column, one on the history's own table is preferred. */
static void find_query(idm_config_reader *reader, const idm_node *node, const idm_config *config,
                       idm_feature_config *history) {
    const char *column = idm_read_name(reader, node, NULL);
    if (reader->status != IDM_OK) return;
    const idm_feature_config *query = NULL;
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        if (feature->attention || strcmp(feature->column, column) != 0) continue;
        if (!query || (query->table != history->table && feature->table == history->table))
            query = feature;
    }
    if (!query) {
        idm_refuse(reader, node, "'%s' is not the column of a feature without attention", column);
        return;
    }
    history->query = query - config->features;
    const idm_table_config *ours = &config->tables[history->table],
                           *theirs = &config->tables[query->table];
    if (ours->dim != theirs->dim)
        idm_refuse(reader, node,
                   "the query's table '%s' has dim %lld, but '%s' has %lld; attention compares "
                   "vectors of one dim",
                   theirs->name, (long long)theirs->dim, ours->name, (long long)ours->dim);
}

static void read_feature(idm_config_reader *reader, const idm_node *node, const json_t *numbers,
                         const idm_config *config, idm_feature_config *feature) {
    const idm_data_config *data = &config->data;
    const idm_node *map =
        idm_read_map(reader, node,
                     IDM_WORDS("column", "table", "ids", "pooling", "weights", "bag", "separator",
                               "spelling", "query", "max_length"));
    feature->table = read_table_name(reader, idm_require(reader, map, "table"), numbers, config);
    if (data->format != IDM_FORMAT_SYNTHETIC) idm_require(reader, map, "column");
    feature->column = idm_read_input_column(reader, idm_node_find(map, "column"), config);
    if (!feature->column) feature->column = config->tables[feature->table].name;
    feature->weights = idm_read_input_column(reader, idm_node_find(map, "weights"), config);
    feature->ids =
        (idm_id_mapping)idm_read_choice(reader, idm_node_find(map, "ids"), idm_id_mapping_names);
    read_pooling(reader, map, feature);
    idm_read_cell_keys(reader, map, data, feature);
    read_bag(reader, idm_synthetic_key(reader, map, "bag", data), feature);
}

static void read_features(idm_config_reader *reader, const idm_node *root, json_t *numbers,
                          idm_config *config) {
    const idm_node *node = idm_require(reader, root, "features");
    const idm_items items = idm_read_items(reader, node, IDM_NODE_LIST, 1, IDM_MAX_INPUTS);
    config->feature_count = items.count;
    config->features = idm_allocated(
        reader, idm_arena_alloc(reader->arena, items.count, sizeof *config->features));
    bool *used =
        idm_allocated(reader, idm_arena_alloc(reader->arena, config->table_count, sizeof *used));
    const idm_node *item = items.first;
    for (int64_t i = 0; i < items.count && reader->status == IDM_OK; i++, item = item->next) {
        read_feature(reader, item, numbers, config, &config->features[i]);
        used[config->features[i].table] = true;
    }
    if (reader->status != IDM_OK) return;

    for (const idm_node *table = idm_node_find(root, "tables")->first; table; table = table->next)
        if (!*used++) idm_refuse(reader, table, "no feature uses this table");
    item = items.first;
    for (int64_t i = 0; i < items.count; i++, item = item->next)
        if (config->features[i].attention)
            find_query(reader, idm_node_find(item, "query"), config, &config->features[i]);
}

void idm_read_tables_and_features(idm_config_reader *reader, const idm_node *root,
                                  idm_config *config) {
    json_t *table_numbers = idm_allocated(reader, json_object());
    read_tables(reader, idm_require(reader, root, "tables"), table_numbers, config);
    read_features(reader, root, table_numbers, config);
    json_decref(table_numbers);
}
