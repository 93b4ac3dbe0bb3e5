#include "train/state.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "checkpoint/checkpoint.h"
#include "train/metadata.h"

static void add_layers(const idm_trainer *trainer, idm_tensor_list *list, int state) {
    for (int64_t i = 0; i < idm_model_parameter_count(trainer->model); i++) {
        const idm_model_parameter p = idm_model_parameter_at(trainer->model, i);
        const idm_tensor tensor = {.is_vector = p.is_vector,
                                   .rows = p.rows,
                                   .cols = p.cols,
                                   .data = state == IDM_THE_WEIGHTS ? p.weights : p.state[state],
                                   .stride = p.stride};
        if (tensor.data)
            idm_list_parameter(list, tensor, strdup(p.name), trainer->config->dense_optimizer.type,
                               state);
    }
}

static void add_statistics(const idm_trainer *trainer, idm_tensor_list *list, const double *means,
                           const double *deviations) {
    const int64_t count = trainer->config->data.numeric_count;
    if (!means || count == 0) return;
    idm_tensor tensor = {.kind = IDM_STATISTICS,
                         .dtype = IDM_FP64,
                         .is_vector = true,
                         .rows = 1,
                         .cols = count,
                         .data = (void *)means,
                         .stride = count};
    idm_list_tensor(list, tensor, strdup(IDM_MEAN_TENSOR));
    tensor.data = (void *)deviations;
    idm_list_tensor(list, tensor, strdup(IDM_DEVIATION_TENSOR));
}

static const idm_state_parts everything = {.statistics = true, .optimizers = true};

/* The tensors come in the checkpoint's order. */
static idm_tensor_list list_state(const idm_trainer *trainer, idm_state_parts parts) {
    idm_tensor_list list = {0};
    if (parts.statistics)
        add_statistics(trainer, &list, idm_data_means(trainer->data),
                       idm_data_deviations(trainer->data));
    for (int state = IDM_THE_WEIGHTS; state < (parts.optimizers ? IDM_MAX_STATES : 0); state++) {
        const int64_t first_table = list.count;
        idm_embedding_list_tensors(trainer->embedding, state, &list);
        for (int64_t i = first_table; i < list.count; i++)
            list.items[i].convertible = !parts.optimizers;
        add_layers(trainer, &list, state);
    }
    return list;
}

idm_status idm_trainer_draw_weights(idm_trainer *trainer, idm_error *error) {
    const idm_config *config = trainer->config;
    idm_embedding_initialise(trainer->embedding, config->init_seed);
    idm_model_initialise(trainer->model);
    return idm_context_sync_and_agree(trainer->device, IDM_OK, error);
}

/* A load leaves each weight with one rank, though several may keep a copy. */
static idm_status spread_loaded(idm_trainer *trainer, bool with_state, idm_error *error) {
    IDM_TRY(idm_model_broadcast(trainer->model, with_state, error));
    return idm_embedding_refresh(trainer->embedding, error);
}

idm_status idm_trainer_load_state(idm_trainer *trainer, const char *path, idm_state_parts parts,
                                  uint64_t *digest, idm_error *error) {
    const idm_context *device = trainer->device;
    idm_tensor_list list = list_state(trainer, parts);
    idm_resumption loaded = {0};
    idm_status status = idm_tensor_list_agree(&list, device->comm, error);
    if (status == IDM_OK)
        status =
            parts.optimizers
                ? idm_checkpoint_resume(device, path, list.items, list.count, &loaded, error)
                : idm_checkpoint_load(device, path, list.items, list.count, &loaded.digest, error);
    idm_tensor_list_release(&list);
    IDM_TRY(status);
    trainer->steps_done = loaded.step;
    *digest = loaded.digest;
    IDM_TRY(spread_loaded(trainer, parts.optimizers, error));
    return idm_context_sync_and_agree(trainer->device, IDM_OK, error);
}

idm_status idm_trainer_digest_file(const idm_trainer *trainer, const idm_reader *file,
                                   idm_state_parts parts, uint64_t *digest, idm_error *error) {
    idm_tensor_list list = list_state(trainer, parts);
    const idm_status status =
        list.incomplete ? idm_out_of_memory(error, "the list of tensors")
                        : idm_checkpoint_digest(file, list.items, list.count, digest, error);
    idm_tensor_list_release(&list);
    return status;
}

idm_status idm_trainer_load_statistics(const idm_trainer *trainer, const char *path,
                                       double *statistics, idm_error *error) {
    const int64_t columns = trainer->config->data.numeric_count;
    idm_comm *comm = trainer->device->comm;
    idm_tensor_list list = {0};
    add_statistics(trainer, &list, statistics, statistics + columns);
    idm_status status = idm_tensor_list_agree(&list, comm, error);
    if (status == IDM_OK)
        status = idm_checkpoint_load(trainer->device, path, list.items, list.count, NULL, error);
    idm_tensor_list_release(&list);
    IDM_TRY(status);
    return idm_comm_broadcast(comm, statistics, 2 * columns * IDM_SIZE_OF(double), 0, error);
}

idm_status idm_trainer_check_savable(const idm_trainer *trainer, idm_error *error) {
    json_t *metadata = idm_trainer_metadata(trainer);
    idm_tensor_list list = list_state(trainer, everything);
    const idm_status status =
        list.incomplete ? idm_out_of_memory(error, "the list of tensors")
                        : idm_checkpoint_check_header(list.items, list.count, metadata, error);
    idm_tensor_list_release(&list);
    json_decref(metadata);
    return status;
}

static idm_status save(idm_trainer *trainer, const char *path, idm_error *error) {
    const idm_context *device = trainer->device;
    IDM_TRY(idm_model_gather_state(trainer->model, error));
    /* A copy to the host would block behind a failed transfer, so any fault is agreed on first. */
    IDM_TRY(
        idm_context_sync_and_agree(device, idm_data_check_unchanged(trainer->data, error), error));
    /* Without memory this is NULL, and the save reports that. */
    json_t *metadata = device->comm->rank == 0 ? idm_trainer_metadata(trainer) : NULL;
    idm_tensor_list list = list_state(trainer, everything);
    idm_status status = idm_tensor_list_agree(&list, device->comm, error);
    if (status == IDM_OK)
        status = idm_checkpoint_save(device, path, list.items, list.count, metadata, error);
    idm_tensor_list_release(&list);
    json_decref(metadata);
    return status;
}

idm_status idm_trainer_save(idm_trainer *trainer, const char *path, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (!path) return idm_fail(error, IDM_ERR_INVALID, "the checkpoint's path is NULL");
    const idm_float_mode mode = idm_float_mode_enter();
    const idm_activity before = idm_comm_set_activity(trainer->device->comm, IDM_SAVING);
    const idm_status status = save(trainer, path, error);
    idm_comm_set_activity(trainer->device->comm, before);
    idm_float_mode_leave(&mode);
    return status;
}
