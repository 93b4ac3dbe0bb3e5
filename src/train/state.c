/* A trainer's state as named tensors: drawing it, loading it and saving it. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/files.h"
#include "base/float_mode.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "train/trainer.h"

static void add_layers(const idm_trainer *trainer, idm_tensor_list *list, int state) {
    const idm_dlrm *model = trainer->model;
    const idm_optimizer optimizer = trainer->config->dense_optimizer.type;
    float *array =
        state == IDM_THE_WEIGHTS ? model->parameters.weights : model->parameters.state[state];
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
        idm_list_parameter(list, weight, idm_format("%s.weight", layer->name), optimizer, state);
        idm_list_parameter(list, bias, idm_format("%s.bias", layer->name), optimizer, state);
    }
}

static void add_statistics(const idm_trainer *trainer, idm_tensor_list *list, const char *name,
                           const double *values) {
    const int64_t count = trainer->config->data.numeric_count;
    const idm_tensor tensor = {.kind = IDM_STATISTICS,
                               .dtype = IDM_FP64,
                               .is_vector = true,
                               .rows = 1,
                               .cols = count,
                               .data = (void *)values,
                               .stride = count};
    if (values && count > 0) idm_list_tensor(list, tensor, idm_format("numeric.%s", name));
}

/* In the checkpoint's order. */
static void add_everything(const idm_trainer *trainer, idm_tensor_list *list) {
    add_statistics(trainer, list, "mean", idm_data_means(trainer->data));
    add_statistics(trainer, list, "deviation", idm_data_deviations(trainer->data));
    for (int state = IDM_THE_WEIGHTS; state < IDM_MAX_STATES; state++) {
        idm_embedding_list_tensors(trainer->embedding, state, list);
        add_layers(trainer, list, state);
    }
}

static void draw_weights(idm_trainer *trainer) {
    const idm_config *config = trainer->config;
    idm_embedding_initialise(trainer->embedding, config->init_seed);
    idm_dlrm_initialise(trainer->model, config->model.init, config->init_seed);
}

static idm_status load_weights(idm_trainer *trainer, const char *path, idm_error *error) {
    idm_tensor_list list = {0};
    idm_embedding_list_tensors(trainer->embedding, IDM_THE_WEIGHTS, &list);
    for (int64_t i = 0; i < list.count; i++) list.items[i].convertible = true;
    add_layers(trainer, &list, IDM_THE_WEIGHTS);
    idm_status status = idm_tensor_list_agree(&list, trainer->device.comm, error);
    if (status == IDM_OK)
        status = idm_checkpoint_load(&trainer->device, path, list.items, list.count, error);
    idm_tensor_list_release(&list);
    IDM_TRY(status);
    return idm_replicated_broadcast(&trainer->model->parameters, error);
}

idm_status idm_trainer_set_weights(idm_trainer *trainer, idm_error *error) {
    const char *path = trainer->config->train.init_from;
    if (path)
        IDM_TRY(load_weights(trainer, path, error));
    else
        draw_weights(trainer);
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
    json_t *metadata = idm_checkpoint_metadata(trainer->steps_done, trainer->control);
    json_t *digest = json_sprintf("%016" PRIx64, idm_data_digest(trainer->data));
    if (json_object_set_new(metadata, "data_digest", digest) != 0 ||
        json_object_set_new(metadata, "config", json_string(config)) != 0) {
        json_decref(metadata);
        metadata = NULL;
    }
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
    idm_tensor_list list = {0};
    add_everything(trainer, &list);
    idm_status status = idm_tensor_list_agree(&list, trainer->device.comm, error);
    if (status == IDM_OK)
        status =
            idm_checkpoint_save(&trainer->device, path, list.items, list.count, metadata, error);
    idm_tensor_list_release(&list);
    json_decref(metadata);
    idm_float_mode_leave(&mode);
    return status;
}
