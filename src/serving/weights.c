#include "serving/weights.h"

#include "base/alloc.h"
#include "base/error.h"
#include "checkpoint/stored_table.h"
#include "config/arena.h"
#include "train/state.h"

/* The tensors to read, and the memory of their names. */
typedef struct reading_list {
    idm_checkpoint_tensor *tensors;
    int64_t count;
    idm_arena *names;
} reading_list;

static int64_t bytes_of(const idm_table_config *table) {
    return idm_size_mul(table->rows, table->dim * idm_dtype_bytes(table->dtype));
}

/* A damaged config must not make us ask for more memory than the file could fill. */
static idm_status check_size(const idm_config *config, const idm_checkpoint_file *file,
                             idm_error *error) {
    idm_model_size size;
    IDM_TRY(idm_model_size_of(config, false, &size, error));
    int64_t least = size.weights; /* a weight has 4 bytes, and at most 3 floats of padding */
    for (int64_t t = 0; t < config->table_count; t++)
        least = idm_size_add(least, bytes_of(&config->tables[t]));
    if (least <= file->file_bytes) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: is too short for the model that it describes",
                    file->path);
}

/* Makes room for a keyed table's keys, and lists them. The file says how many there are. */
static idm_status allocate_keys(idm_served_weights *w, int64_t t, const char *weights,
                                const idm_checkpoint_file *file, reading_list *list,
                                idm_error *error) {
    const idm_table_config *table = &w->config->tables[t];
    const idm_file_tensor *found = idm_reader_find(file, weights);
    idm_stored_table stored = {0};
    if (found && idm_could_be_table(found))
        IDM_TRY(idm_stored_table_find(file, found, &stored, error));
    if (!stored.of_keys[IDM_KEYS] || stored.dim != table->dim)
        return idm_fail(error, IDM_ERR_DATA, "%s: lacks the keyed table '%s' that it describes",
                        file->path, table->name);
    w->any_keyed = true;
    w->keys[t] = idm_served_keys_create(stored.rows, &w->memory);
    list->tensors[list->count++] = (idm_checkpoint_tensor){.size = sizeof *list->tensors,
                                                           .name = stored.of_keys[IDM_KEYS]->name,
                                                           .values = w->keys[t].keys,
                                                           .type = "I64",
                                                           .shape = &w->keys[t].count,
                                                           .axes = 1};
    return IDM_OK;
}

static idm_status index_keys(idm_served_weights *w, const reading_list *list, const char *path,
                             idm_error *error) {
    for (const idm_checkpoint_tensor *t = list->tensors; t < list->tensors + list->count; t++)
        if (t->type) IDM_TRY(idm_check_key_order(path, t->name, t->values, 0, *t->shape, error));
    for (int64_t t = 0; t < w->config->table_count; t++)
        if (w->config->tables[t].keyed) idm_served_keys_index(&w->keys[t]);
    return IDM_OK;
}

static idm_status allocate_tables(idm_served_weights *w, const idm_checkpoint_file *file,
                                  reading_list *list, idm_error *error) {
    const idm_config *config = w->config;
    idm_shard *shards = idm_allocate_host(&w->memory, config->table_count, sizeof *shards);
    idm_shards *all = &w->tables;
    w->keys = idm_allocate_host(&w->memory, config->table_count, sizeof *w->keys);
    for (int64_t t = 0; t < config->table_count && shards && w->keys; t++) {
        const idm_table_config *table = &config->tables[t];
        const char *name = idm_arena_format(&list->names, "tables.%s.weight", table->name);
        if (!name) return idm_out_of_memory(error, "the list of tensors");
        if (table->keyed) IDM_TRY(allocate_keys(w, t, name, file, list, error));
        const int64_t stored_rows = table->keyed ? w->keys[t].count : table->rows;
        const int64_t row_bytes = table->dim * idm_dtype_bytes(table->dtype);
        char *rows = idm_allocate(&w->memory, stored_rows + table->keyed, row_bytes);
        shards[t] = (idm_shard){.weights = rows,
                                .rows = stored_rows + table->keyed,
                                .dim = table->dim,
                                .dtype = table->dtype,
                                .max_norm = (float)table->max_norm,
                                .row_step = 1};
        if (rows && stored_rows > 0)
            list->tensors[list->count++] =
                (idm_checkpoint_tensor){.size = sizeof *list->tensors,
                                        .name = name,
                                        .dtype = table->dtype,
                                        .place = IDM_ON_DEVICE,
                                        .rows = stored_rows,
                                        .cols = table->dim,
                                        .values = rows + table->keyed * row_bytes};
        all->max_dim = idm_max(all->max_dim, table->dim);
        all->unit = idm_gcd(all->unit, table->dim);
        all->any_fp16 |= table->dtype == IDM_FP16;
        all->any_bf16 |= table->dtype == IDM_BF16;
        all->any_max_norm |= table->max_norm > 0.0;
    }
    all->count = config->table_count;
    all->items = idm_allocate_copy(&w->memory, shards, all->count, sizeof *shards);
    return idm_memory_status(&w->memory, "the tables", error);
}

static idm_status allocate_slots(idm_served_weights *w, idm_error *error) {
    const idm_config *config = w->config;
    const int64_t count = idm_bags_per_sample(config);
    idm_slot *slots = idm_allocate_host(&w->memory, count, sizeof *slots);
    for (int64_t f = 0, bag = 0, column = 0; f < config->feature_count && slots; f++) {
        const idm_feature_config *feature = &config->features[f];
        for (int64_t i = 0; i < idm_bags_of_feature(feature); i++) {
            slots[bag++] = (idm_slot){.shard = feature->table,
                                      .column = column,
                                      .pooling = feature->pooling,
                                      .weighted = feature->weights != NULL};
            column += config->tables[feature->table].dim;
        }
        w->any_max |= feature->pooling == IDM_MAX;
    }
    w->slots = idm_allocate_copy(&w->memory, slots, count, sizeof *slots);
    return idm_memory_status(&w->memory, "the features", error);
}

static idm_status allocate(idm_served_weights *w, const idm_checkpoint_file *file,
                           reading_list *list, idm_error *error) {
    const idm_config *config = w->config;
    IDM_TRY(idm_model_create_forward(config, w->context, 1, NULL, &w->layers, error));
    list->tensors = idm_calloc(2 * config->table_count + idm_most_dense_tensors(w->layers),
                               sizeof *list->tensors);
    if (!list->tensors) return idm_out_of_memory(error, "the list of tensors");
    const int64_t columns = config->data.numeric_count;
    if (config->data.transform == IDM_TRANSFORM_STANDARDIZE)
        w->statistics = (idm_statistics){idm_allocate_host(&w->memory, columns, sizeof(double)),
                                         idm_allocate_host(&w->memory, columns, sizeof(double))};
    list->count = idm_describe_dense_tensors(config, w->layers, w->statistics.means,
                                             w->statistics.deviations, list->tensors);
    IDM_TRY(allocate_tables(w, file, list, error));
    return allocate_slots(w, error);
}

/* The config came from the open file, while the read opens the path again. */
static idm_status read_tensors(idm_context *context, const idm_checkpoint_file *file,
                               const reading_list *list, idm_error *error) {
    const idm_checkpoint_contents contents = {.size = sizeof contents,
                                              .tensors = list->tensors,
                                              .tensor_count = list->count,
                                              .weights_only = true};
    uint64_t expected = 0, digest = 0;
    IDM_TRY(idm_checkpoint_read(context, file->path, &contents, &digest, error));
    IDM_TRY(idm_checkpoint_digest_of(file, &contents, &expected, error));
    if (digest == expected) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: was replaced while it was being read; try again",
                    file->path);
}

idm_status idm_served_weights_load(idm_served_weights *weights, const idm_config *config,
                                   idm_context *context, const idm_checkpoint_file *file,
                                   idm_error *error) {
    *weights = (idm_served_weights){
        .config = config, .context = context, .memory.backend = context->backend};
    reading_list list = {0};
    idm_status status = check_size(config, file, error);
    if (status == IDM_OK) status = allocate(weights, file, &list, error);
    if (status == IDM_OK) status = read_tensors(context, file, &list, error);
    if (status == IDM_OK) status = index_keys(weights, &list, file->path, error);
    if (status == IDM_OK) {
        idm_model_freeze(weights->layers);
        status = idm_context_sync_and_agree(context, IDM_OK, error);
    }
    idm_arena_destroy(list.names);
    free(list.tensors);
    return status;
}

void idm_served_weights_release(idm_served_weights *weights) {
    idm_model_destroy(weights->layers);
    idm_memory_release(&weights->memory);
}
