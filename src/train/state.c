#include "train/state.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "train/metadata.h"

enum { STATISTICS_TENSORS = 2 };

/* What a checkpoint holds of a trainer, with the memory that the description needs. */
typedef struct description {
    idm_checkpoint_contents contents;
    idm_checkpoint_tensor *tensors;
    idm_metadata_entry *entries;
    json_t *metadata;
} description;

static void describe_statistics(const idm_config *config, const double *means,
                                const double *deviations, idm_checkpoint_tensor *tensors) {
    tensors[0] = tensors[1] = (idm_checkpoint_tensor){.size = sizeof *tensors,
                                                      .name = IDM_MEAN_TENSOR,
                                                      .dtype = IDM_FP64,
                                                      .cols = config->data.numeric_count,
                                                      .values = (void *)means};
    tensors[1].name = IDM_DEVIATION_TENSOR;
    tensors[1].values = (void *)deviations;
}

int64_t idm_most_dense_tensors(const idm_model *model) {
    return STATISTICS_TENSORS + idm_model_parameter_count(model);
}

int64_t idm_describe_dense_tensors(const idm_config *config, const idm_model *model,
                                   const double *means, const double *deviations,
                                   idm_checkpoint_tensor *tensors) {
    int64_t count = 0;
    if (means && config->data.numeric_count > 0) {
        describe_statistics(config, means, deviations, tensors);
        count = STATISTICS_TENSORS;
    }
    for (int64_t i = 0; i < idm_model_parameter_count(model); i++) {
        const idm_model_parameter p = idm_model_parameter_at(model, i);
        tensors[count++] = (idm_checkpoint_tensor){
            .size = sizeof *tensors,
            .name = p.name,
            .place = IDM_ON_DEVICE,
            .rows = p.is_vector ? 0 : p.rows,
            .cols = p.cols,
            .stride = p.stride,
            .values = p.weights,
            .optimizer = p.is_constant ? IDM_SGD : config->dense_optimizer.type,
            .state = {p.state[0], p.state[1]}};
    }
    return count;
}

/* Release `d` even if this fails. */
static idm_status describe(const idm_trainer *trainer, idm_state_parts parts, description *d,
                           idm_error *error) {
    memset(d, 0, sizeof *d);
    d->tensors = idm_calloc(idm_most_dense_tensors(trainer->model), sizeof *d->tensors);
    if (!d->tensors) return idm_out_of_memory(error, "the list of tensors");
    const int64_t count = idm_describe_dense_tensors(
        trainer->config, trainer->model, parts.statistics ? idm_data_means(trainer->data) : NULL,
        idm_data_deviations(trainer->data), d->tensors);
    d->contents = (idm_checkpoint_contents){.size = sizeof d->contents,
                                            .tables = trainer->tables,
                                            .tensors = d->tensors,
                                            .tensor_count = count,
                                            .weights_only = !parts.optimizers};
    return IDM_OK;
}

/* Describes all that a save writes. Only rank 0 needs the metadata. */
static idm_status describe_everything(const idm_trainer *trainer, description *d,
                                      idm_error *error) {
    IDM_TRY(describe(trainer, (idm_state_parts){.statistics = true, .optimizers = true}, d, error));
    if (idm_comm_rank(trainer->comm) != 0) return IDM_OK;
    d->metadata = idm_trainer_metadata(trainer);
    d->entries = idm_calloc((int64_t)json_object_size(d->metadata), sizeof *d->entries);
    if (!d->metadata || !d->entries) return idm_out_of_memory(error, "a checkpoint's header");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(d->metadata, key, value) {
        d->entries[d->contents.metadata_count++] =
            (idm_metadata_entry){key, json_string_value(value)};
    }
    d->contents.metadata = d->entries;
    return IDM_OK;
}

static void release(description *d) {
    free(d->tensors);
    free(d->entries);
    json_decref(d->metadata);
}

idm_status idm_trainer_load_state(idm_trainer *trainer, const char *path, idm_state_parts parts,
                                  uint64_t *digest, idm_error *error) {
    description d;
    idm_status status = idm_agree(trainer->comm, describe(trainer, parts, &d, error), error);
    if (status == IDM_OK)
        status = idm_checkpoint_read(trainer->context, path, &d.contents, digest, error);
    release(&d);
    trainer->steps_done = trainer->steps_queued = idm_tables_steps_done(trainer->tables);
    return status;
}

idm_status idm_trainer_digest_file(const idm_trainer *trainer, const idm_checkpoint_file *file,
                                   idm_state_parts parts, uint64_t *digest, idm_error *error) {
    description d;
    idm_status status = describe(trainer, parts, &d, error);
    if (status == IDM_OK) status = idm_checkpoint_digest_of(file, &d.contents, digest, error);
    release(&d);
    return status;
}

idm_status idm_trainer_load_statistics(const idm_trainer *trainer, const char *path,
                                       double *statistics, idm_error *error) {
    idm_checkpoint_tensor tensors[STATISTICS_TENSORS];
    describe_statistics(trainer->config, statistics,
                        statistics + trainer->config->data.numeric_count, tensors);
    const idm_checkpoint_contents contents = {
        .size = sizeof contents, .tensors = tensors, .tensor_count = STATISTICS_TENSORS};
    return idm_checkpoint_read(trainer->context, path, &contents, NULL, error);
}

idm_status idm_trainer_check_savable(const idm_trainer *trainer, idm_error *error) {
    description d;
    idm_status status = describe_everything(trainer, &d, error);
    if (status == IDM_OK) status = idm_checkpoint_check(&d.contents, error);
    release(&d);
    return status;
}

static idm_status save(idm_trainer *trainer, const char *path, idm_error *error) {
    IDM_TRY(idm_model_gather_state(trainer->model, error));
    description d;
    idm_status status = describe_everything(trainer, &d, error);
    if (status == IDM_OK) status = idm_data_check_unchanged(trainer->data, error);
    status = idm_context_sync_and_agree(trainer->context, status, error);
    if (status == IDM_OK) status = idm_checkpoint_write(trainer->context, path, &d.contents, error);
    release(&d);
    return status;
}

idm_status idm_trainer_save(idm_trainer *trainer, const char *path, idm_error *error) {
    IDM_TRY(idm_trainer_check_usable(trainer, error));
    if (!path) return idm_fail(error, IDM_ERR_INVALID, "the checkpoint's path is NULL");
    const idm_float_mode mode = idm_float_mode_enter();
    const idm_activity before = idm_comm_set_activity(trainer->comm, IDM_SAVING);
    const idm_status status = save(trainer, path, error);
    idm_comm_set_activity(trainer->comm, before);
    idm_float_mode_leave(&mode);
    return status;
}
