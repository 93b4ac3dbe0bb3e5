/* A trainer's state as named tensors: drawing it, loading it and saving it. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"
#include "base/float_mode.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "idembed/version.h"
#include "train/trainer.h"

typedef struct tensor_list {
    idm_tensor *items;
    int64_t count;
    bool whole;
} tensor_list;

/* Takes the name. */
static void add(tensor_list *list, idm_tensor tensor, char *name) {
    tensor.name = name;
    list->whole &= name != NULL;
    list->items[list->count++] = tensor;
}

/* Adds `weights` itself for a `state` of -1, else that state of theirs, if the optimizer has it. */
static void add_array(tensor_list *list, idm_tensor weights, const char *owner, const char *part,
                      idm_optimizer optimizer, int state) {
    static const char *const moments[] = {"first_moment", "second_moment"};
    if (state < 0) {
        add(list, weights, idm_format("%s.%s", owner, part));
        return;
    }
    if (idm_state_width(optimizer, state, 1) == 0) return;
    weights.kind = IDM_STATE;
    if (optimizer == IDM_ROWWISE_ADAGRAD) {
        weights.is_vector = true;
        weights.cols = weights.stride = 1;
    }
    add(list, weights,
        idm_format("optimizer.%s.%s.%s", owner, part,
                   optimizer == IDM_ADAM ? moments[state] : "sum"));
}

static void add_tables(const idm_trainer *trainer, tensor_list *list, int state) {
    for (int64_t t = 0; t < trainer->spec.table_count; t++) {
        const idm_table_spec *table = &trainer->spec.tables[t];
        const idm_shard *shard = idm_embedding_shard(trainer->embedding, t);
        const idm_tensor tensor = {.rows = table->rows,
                                   .cols = table->dim,
                                   .owner = trainer->plan[t].owner,
                                   .spread = trainer->plan[t].by_rows,
                                   .data = state < 0 ? shard->weights : shard->state[state],
                                   .stride = table->dim};
        char *owner = idm_format("tables.%s", table->name);
        list->whole &= owner != NULL;
        if (owner) add_array(list, tensor, owner, "weight", trainer->spec.optimizer, state);
        free(owner);
    }
}

static void add_layers(const idm_trainer *trainer, tensor_list *list, int state) {
    const idm_dlrm *model = trainer->model;
    const idm_optimizer optimizer = trainer->config->dense_optimizer.type;
    float *array = state < 0 ? model->parameters.weights : model->parameters.state[state];
    for (int64_t i = 0; array && i < model->layer_count; i++) {
        const idm_layer *layer = &model->layers[i];
        const idm_matrix *shape = &layer->weight;
        const idm_tensor weight = {.rows = shape->rows,
                                   .cols = shape->cols,
                                   .data = array + layer->weight_at,
                                   .stride = shape->stride};
        const idm_tensor bias = {.is_vector = true,
                                 .rows = 1,
                                 .cols = shape->rows,
                                 .data = array + layer->bias_at,
                                 .stride = shape->rows};
        add_array(list, weight, layer->name, "weight", optimizer, state);
        add_array(list, bias, layer->name, "bias", optimizer, state);
    }
}

static void add_statistics(const idm_trainer *trainer, tensor_list *list, const char *name,
                           const double *values) {
    const int64_t count = trainer->config->data.numeric_count;
    const idm_tensor tensor = {.kind = IDM_STATISTICS,
                               .is_vector = true,
                               .rows = 1,
                               .cols = count,
                               .data = (void *)values,
                               .stride = count};
    if (values && count > 0) add(list, tensor, idm_format("numeric.%s", name));
}

static void release_list(tensor_list *list) {
    for (int64_t i = 0; i < list->count; i++) free(list->items[i].name);
    free(list->items);
}

/* Collective: the weights, tables first; or `everything`, in the checkpoint's order. */
static idm_status list_tensors(const idm_trainer *trainer, bool everything, tensor_list *list,
                               idm_error *error) {
    const int64_t most =
        (trainer->spec.table_count + 2 * trainer->model->layer_count) * (1 + IDM_MAX_STATES) + 2;
    *list = (tensor_list){idm_calloc(most, sizeof(idm_tensor)), 0, true};
    if (list->items && everything) {
        add_statistics(trainer, list, "mean", idm_data_means(trainer->data));
        add_statistics(trainer, list, "deviation", idm_data_deviations(trainer->data));
    }
    for (int state = -1; list->items && state < (everything ? IDM_MAX_STATES : 0); state++) {
        add_tables(trainer, list, state);
        add_layers(trainer, list, state);
    }
    return idm_agree(trainer->device.comm,
                     list->items && list->whole ? IDM_OK
                                                : idm_out_of_memory(error, "the tensors' names"),
                     error);
}

static void draw_weights(idm_trainer *trainer) {
    const idm_config *config = trainer->config;
    idm_embedding_initialise(trainer->embedding, config->init_seed);
    idm_dlrm_initialise(trainer->model, config->model.init, config->init_seed);
}

idm_status idm_trainer_set_weights(idm_trainer *trainer, idm_error *error) {
    const char *path = trainer->config->train.init_from;
    tensor_list list;
    idm_status status = list_tensors(trainer, false, &list, error);
    if (status == IDM_OK && !path) draw_weights(trainer);
    if (status == IDM_OK && path)
        status = idm_checkpoint_load(&trainer->device, path, list.items, list.count, error);
    if (status == IDM_OK && path)
        status = idm_replicated_broadcast(&trainer->model->parameters, error);
    release_list(&list);
    IDM_TRY(status);
    return idm_device_settle(&trainer->device, IDM_OK, error);
}

static void keep_only(json_t *object, const char *const *keys) {
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe(object, next, key, value) {
        const char *const *kept = keys;
        while (*kept && strcmp(*kept, key) != 0) kept++;
        if (!*kept) json_object_del(object, key);
    }
}

/* Versions of Jansson print one real in different ways, so reals are stored as our own text. */
static bool spell_reals(json_t *object) {
    bool spelt = true;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *value = json_object_iter_value(at);
        if (json_is_real(value)) {
            json_t *text = json_string(idm_real_as_text(json_real_value(value), 17).text);
            spelt &= json_object_iter_set_new(object, at, text) == 0;
        } else {
            spelt &= spell_reals(value);
        }
    }
    return spelt;
}

/* The part of the config that, with the data's digest and the step, decides the weights. It leaves
 * out where the samples came from, and how long the run was meant to be. */
static char *deciding_config(const idm_config *config) {
    static const char *const of_data[] = {"numeric", "numeric_transform", "shuffle", NULL};
    static const char *const of_train[] = {"batch", NULL};
    json_t *json = idm_config_to_json(config, false);
    if (!json) return NULL;
    keep_only(json_object_get(json, "data"), of_data);
    keep_only(json_object_get(json, "train"), of_train);
    char *text = spell_reals(json) ? json_dumps(json, JSON_COMPACT) : NULL;
    json_decref(json);
    return text;
}

static json_t *describe(const idm_trainer *trainer) {
    char *config = deciding_config(trainer->config);
    json_t *metadata =
        json_pack("{ss so so so ss}", "idembed_checkpoint", IDM_CHECKPOINT_VERSION,
                  "numerics_version", json_sprintf("%d", IDM_NUMERICS_VERSION), "step",
                  json_sprintf("%" PRId64, trainer->steps_done), "data_digest",
                  json_sprintf("%016" PRIx64, idm_data_digest(trainer->data)), "config", config);
    free(config);
    return metadata;
}

idm_status idm_trainer_save(idm_trainer *trainer, const char *path, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (!path) return idm_fail(error, IDM_ERR_INVALID, "the checkpoint's path is NULL");
    IDM_TRY(idm_replicated_gather_state(&trainer->model->parameters, error));
    const idm_float_mode mode = idm_float_mode_enter();
    /* Without memory this is NULL, and the save reports that. */
    json_t *metadata = trainer->device.comm->rank == 0 ? describe(trainer) : NULL;
    tensor_list list;
    idm_status status = list_tensors(trainer, true, &list, error);
    if (status == IDM_OK)
        status =
            idm_checkpoint_save(&trainer->device, path, list.items, list.count, metadata, error);
    release_list(&list);
    json_decref(metadata);
    idm_float_mode_leave(&mode);
    return status;
}
