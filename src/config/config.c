/* From a YAML file to a checked config: the seeds, `numerics` and `train`, and the order in which
 * the sections are read. */
#include "config/config.h"

#include <errno.h>
#include <float.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/float_mode.h"
#include "config/names.h"
#include "config/reader.h"
#include "kernels/common/rounding.h"
#include "kernels/embedding_ops.h"

enum { USUAL_GROUP = 1024 };

static void read_seeds(idm_config_reader *reader, const idm_node *root, idm_config *config) {
    const int64_t seed = idm_read_integer(reader, idm_node_find(root, "seed"), 0, INT64_MAX, 0);
    const idm_node *map = idm_read_map(reader, idm_node_find(root, "seeds"),
                                       IDM_WORDS("init", "shuffle", "rounding", "dropout"));
    config->init_seed =
        (uint64_t)idm_read_integer(reader, idm_node_find(map, "init"), 0, INT64_MAX, seed);
    config->shuffle_seed =
        (uint64_t)idm_read_integer(reader, idm_node_find(map, "shuffle"), 0, INT64_MAX, seed);
    config->rounding_seed =
        (uint64_t)idm_read_integer(reader, idm_node_find(map, "rounding"), 0, INT64_MAX, seed);
    config->dropout_seed =
        (uint64_t)idm_read_integer(reader, idm_node_find(map, "dropout"), 0, INT64_MAX, seed);
}

/* fp32 ignores a group, so that one override switches a config between the two. */
static void read_numerics(idm_config_reader *reader, const idm_node *node,
                          idm_numerics_config *numerics) {
    const idm_node *map = idm_read_map(reader, node, IDM_WORDS("products", "group"));
    const idm_node *products = map ? idm_require(reader, map, "products") : NULL,
                   *group = idm_node_find(map, "group");
    numerics->products = (idm_products)idm_read_choice(reader, products, idm_products_names);
    const int64_t samples =
        idm_read_integer(reader, group, IDM_BLOCK, IDM_ROUNDED_PIECE, USUAL_GROUP);
    if (samples & (samples - 1))
        idm_refuse(reader, group, "is %s, must be a power of two", group->text);
    numerics->group = numerics->products == IDM_PRODUCTS_ROUNDED ? samples : 0;
}

static bool has_split(const idm_data_config *data, idm_split split) {
    return data->splits[split].file_count > 0 || data->splits[split].samples > 0 ||
           idm_fraction_of(data, split) > 0.0;
}

static double read_target_auc(idm_config_reader *reader, const idm_node *node,
                              const idm_config *config) {
    const double target = idm_read_real(reader, node, 0.0);
    if (!node) return target;
    if (!(target > 0.5 && target <= 1.0))
        idm_refuse(reader, node, "is %s, must be above 0.5 and at most 1", node->text);
    if (reader->status == IDM_OK && config->tasks->loss != IDM_LOSS_BCE)
        idm_refuse(reader, node, "is about the first task, '%s', which has no AUC",
                   config->tasks->label);
    if (!has_split(&config->data, IDM_VALIDATION) && !has_split(&config->data, IDM_TEST))
        idm_refuse(reader, node,
                   "needs samples to evaluate: give data.validation, data.test or "
                   "data.test_fraction");
    return target;
}

/* A prepared file may hold a validation split that the config does not name. */
static int64_t read_patience(idm_config_reader *reader, const idm_node *node,
                             const idm_data_config *data) {
    const int64_t patience = idm_read_integer(reader, node, 1, IDM_MAX_COUNT, 0);
    if (node && !has_split(data, IDM_VALIDATION) && data->format != IDM_FORMAT_PREPARED)
        idm_refuse(reader, node,
                   "needs data.validation or data.validation_fraction: the best model is never "
                   "chosen on the test split");
    return patience;
}

static void read_train(idm_config_reader *reader, const idm_node *node, idm_config *config) {
    idm_train_config *train = &config->train;
    const idm_node *map =
        idm_read_map(reader, node,
                     IDM_WORDS("batch", "epochs", "steps", "eval_every", "target_auc", "patience",
                               "clip_norm", "init_from", "continue_from"));
    train->batch = idm_read_integer(reader, idm_require(reader, map, "batch"), 1, IDM_MAX_BATCH, 1);
    const idm_node *epochs = idm_node_find(map, "epochs"), *steps = idm_node_find(map, "steps");
    if (epochs && steps) idm_refuse(reader, steps, "give train.epochs or train.steps, not both");
    train->epochs = idm_read_integer(reader, epochs, 1, IDM_MAX_COUNT, steps ? -1 : 1);
    train->steps = idm_read_integer(reader, steps, 0, IDM_MAX_COUNT, -1);
    train->eval_every =
        idm_read_integer(reader, idm_node_find(map, "eval_every"), 0, IDM_MAX_COUNT, 0);
    train->target_auc = read_target_auc(reader, idm_node_find(map, "target_auc"), config);
    train->patience = read_patience(reader, idm_node_find(map, "patience"), &config->data);
    train->clip_norm = idm_read_positive(reader, idm_node_find(map, "clip_norm"), FLT_MIN, 0.0);
    train->init_from = idm_read_path(reader, idm_node_find(map, "init_from"), NULL);
    const idm_node *parent = idm_node_find(map, "continue_from");
    train->continue_from = idm_read_path(reader, parent, NULL);
    if (parent && train->init_from)
        idm_refuse(reader, parent, "give train.init_from or train.continue_from, not both");
}

static idm_status read_config(const idm_node *node, idm_config *config, idm_error *error) {
    idm_config_reader reader = {.arena = &config->arena, .error = error};
    reader.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!reader.c_locale) return idm_out_of_memory(error, "the config");

    const idm_node *root =
        idm_read_map(&reader, node,
                     IDM_WORDS("data", "tables", "features", "model", "optimizer", "train", "seed",
                               "seeds", "numerics", "tasks"));
    read_seeds(&reader, root, config);
    idm_read_data_and_tasks(&reader, root, config);
    idm_read_tables_and_features(&reader, root, config);
    idm_read_model(&reader, root, config);
    read_numerics(&reader, idm_node_find(root, "numerics"), &config->numerics);
    idm_read_optimizers(&reader, root, config);
    read_train(&reader, idm_require(&reader, root, "train"), config);

    freelocale(reader.c_locale);
    return reader.status;
}

/* A run's run.json stands for the config that it holds. */
static idm_node *config_within(idm_node *root) {
    const bool is_summary = root->kind == IDM_NODE_MAP && idm_node_find(root, "numerics_version");
    idm_node *config = is_summary ? idm_node_find(root, "config") : NULL;
    if (!config) return root;
    config->parent = NULL;
    config->key = NULL;
    return config;
}

static idm_status resolve(const char *text, int64_t length, const char *path,
                          const char *const *overrides, size_t override_count, idm_config **out,
                          idm_error *error) {
    idm_config *config = calloc(1, sizeof *config);
    if (!config) return idm_out_of_memory(error, "the config");
    const idm_float_mode mode = idm_float_mode_enter();
    idm_document document = {0};
    idm_status status = idm_document_parse(&document, (idm_origin){.text = path}, text, length,
                                           &document.root, error);
    if (status == IDM_OK) document.root = config_within(document.root);
    for (size_t i = 0; i < override_count && status == IDM_OK; i++)
        if (document.root->kind == IDM_NODE_MAP || document.root->kind == IDM_NODE_NULL)
            status = idm_document_override(&document, overrides[i], error);
    if (status == IDM_OK) status = read_config(document.root, config, error);
    idm_arena_destroy(document.arena);
    idm_float_mode_leave(&mode);
    if (status == IDM_OK)
        *out = config;
    else
        idm_config_destroy(config);
    return status;
}

idm_status idm_config_parse(const char *text, const char *path, const char *const *overrides,
                            size_t override_count, idm_config **out, idm_error *error) {
    *out = NULL;
    return resolve(text, (int64_t)strlen(text), path, overrides, override_count, out, error);
}

static idm_status load_file(const char *path, const char *const *overrides, size_t override_count,
                            idm_config **out, idm_error *error) {
    /* One byte more shows that a file is too large. Pages that stay unused cost nothing. */
    const size_t room = (size_t)IDM_MAX_CONFIG_BYTES + 1;
    char *text = malloc(room);
    if (!text) return idm_out_of_memory(error, "the config");
    FILE *file = fopen(path, "rbe");
    const size_t length = file ? fread(text, 1, room, file) : 0;
    idm_status status = IDM_ERR_INVALID;
    if (!file || ferror(file))
        idm_describe(error, "%s: cannot read the config: %s", path, strerror(errno));
    else
        status = resolve(text, (int64_t)length, path, overrides, override_count, out, error);
    if (file) fclose(file);
    free(text);
    return status;
}

idm_status idm_config_load(const char *path, const char *const *overrides, size_t override_count,
                           idm_config **out, idm_error *error) {
    *out = NULL;
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return load_file(path, overrides, override_count, out, error);
    char *summary = idm_format("%s/run.json", path);
    const idm_status status = summary ? load_file(summary, overrides, override_count, out, error)
                                      : idm_out_of_memory(error, "the config");
    free(summary);
    return status;
}

void idm_config_destroy(idm_config *config) {
    if (!config) return;
    idm_arena_destroy(config->arena);
    free(config);
}
