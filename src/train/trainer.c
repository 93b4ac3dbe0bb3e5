/* Putting a trainer together, cheapest checks first. */
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/float_mode.h"
#include "base/sized.h"
#include "config/arena.h"
#include "train/basis.h"
#include "train/consistency.h"
#include "train/held_out.h"
#include "train/label_scale.h"
#include "train/step.h"

static void count_steps(idm_trainer *trainer) {
    const idm_train_config *train = &trainer->config->train;
    trainer->steps_per_epoch =
        idm_ceil_div(idm_data_samples(trainer->data, IDM_TRAIN), train->batch);
    trainer->steps_planned = idm_size_add(
        trainer->lineage.first_step,
        train->steps >= 0 ? train->steps : idm_size_mul(train->epochs, trainer->steps_per_epoch));
    /* A batch larger than the data needs no room for more than the data. */
    int64_t most = 1;
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        most = idm_max(most, idm_data_samples(trainer->data, (idm_split)split));
    trainer->max_batch = idm_min(train->batch, most);
}

idm_status idm_trainer_open_context(idm_trainer *trainer, idm_comm *comm,
                                    const idm_trainer_options *options, idm_error *error) {
    const idm_context_options request = {.size = sizeof request,
                                         .device = options->device,
                                         .isa = options->isa,
                                         .comm = options->comm,
                                         .threads = options->threads,
                                         .share_unit = trainer->config->numerics.group};
    trainer->comm = comm;
    trainer->phase = IDM_NO_PHASE;
    return idm_context_create(comm, &request, &trainer->context, error);
}

/* An agreement gives all ranks the message of the first that has one. */
static idm_status share_model_warning(idm_trainer *trainer, idm_error *error) {
    const char *own = idm_model_warning(trainer->model);
    idm_error *shared = &trainer->model_warning;
    const int rank = idm_comm_rank(trainer->comm);
    if (*own && rank == 0) idm_describe(shared, "%s", own);
    if (*own && rank > 0) idm_describe(shared, "rank %d: %s", rank, own);
    if (idm_comm_agree(trainer->comm, *own ? IDM_ERR_INVALID : IDM_OK, shared) != IDM_ERR_COMM)
        return IDM_OK;
    return idm_fail(error, IDM_ERR_COMM, "%s", shared->message);
}

idm_status idm_trainer_allocate(idm_trainer *trainer, const idm_trainer_options *options,
                                bool will_load, const idm_checkpoint_file *stored,
                                idm_error *error) {
    count_steps(trainer);
    IDM_TRY(idm_trainer_choose_plan(trainer, options, stored, error));
    const idm_status status =
        idm_model_create(trainer->config, trainer->context, trainer->max_batch,
                         trainer->nondeterminism.allreduce, &trainer->model, error);
    IDM_TRY(idm_context_sync_and_agree(trainer->context, status, error));
    IDM_TRY(share_model_warning(trainer, error));
    IDM_TRY(idm_trainer_create_tables(trainer, options, will_load, error));
    IDM_TRY(idm_trainer_allocate_steps(trainer, error));
    if (will_load) return idm_context_sync_and_agree(trainer->context, IDM_OK, error);
    idm_model_initialise(trainer->model);
    return idm_context_sync_and_agree(
        trainer->context, idm_measure_labels(trainer->config, trainer->data, trainer->model, error),
        error);
}

/* A refusal comes before the data is read. The tables give any warning later. */
static idm_status read_nondeterminism(idm_trainer *trainer, const char *word, idm_error *error) {
    IDM_TRY(idm_nondeterminism_read(word, &trainer->nondeterminism, error));
    return idm_nondeterminism_permit(trainer->nondeterminism, "training", NULL, error);
}

static idm_status open_basis(idm_trainer *trainer, const idm_trainer_options *options,
                             idm_basis *basis, idm_error *error) {
    const idm_train_config *train = &trainer->config->train;
    if (options->resume_from)
        return idm_basis_open(basis, trainer, options->resume_from, IDM_USE_RESUMING, NULL, error);
    if (train->continue_from)
        return idm_basis_open(basis, trainer, train->continue_from, IDM_USE_CONTINUING, NULL,
                              error);
    return idm_basis_open(basis, trainer, train->init_from, IDM_USE_WEIGHTS, NULL, error);
}

static idm_status build(idm_trainer *trainer, idm_comm *comm, const idm_trainer_options *options,
                        idm_basis *basis, idm_error *error) {
    IDM_TRY(idm_check_same_training(comm, trainer->config, options, error));
    IDM_TRY(idm_trainer_open_context(trainer, comm, options, error));
    IDM_TRY(idm_agree(comm, read_nondeterminism(trainer, options->nondeterministic, error), error));
    IDM_TRY(open_basis(trainer, options, basis, error));
    IDM_TRY(idm_trainer_check_plan(trainer, options, error));
    const idm_data_options data_options = {.spill_directory = options->spill_directory};
    IDM_TRY(idm_basis_open_data(basis, trainer, data_options, error));
    if (idm_comm_rank(comm) == 0)
        trainer->training_files = idm_list_training_files(trainer->config);
    IDM_TRY(
        idm_trainer_allocate(trainer, options, basis->path != NULL, basis->run.checkpoint, error));
    IDM_TRY(idm_basis_load(basis, trainer, error));
    return idm_context_sync_and_agree(trainer->context, idm_trainer_read_next_batch(trainer, error),
                                      error);
}

idm_status idm_trainer_read_options(const idm_config *config, const idm_trainer_options *theirs,
                                    idm_trainer_options *ours, idm_error *error) {
    IDM_TRY(idm_read_sized("idm_trainer_options", theirs, ours, sizeof *ours, error));
    if (!config) return idm_fail(error, IDM_ERR_INVALID, "the config is NULL");
    if (ours->threads >= 0 && ours->threads <= IDM_MAX_THREADS) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "threads is %" PRId64 ", must be from 1 to %d",
                    ours->threads, IDM_MAX_THREADS);
}

idm_status idm_trainer_create(const idm_config *config, idm_comm *comm,
                              const idm_trainer_options *options, idm_trainer **out,
                              idm_error *error) {
    *out = NULL;
    if (!comm) return idm_fail(error, IDM_ERR_INVALID, "the group of ranks is NULL");
    const idm_float_mode mode = idm_float_mode_enter();
    idm_trainer_options known;
    idm_trainer *trainer = calloc(1, sizeof *trainer);
    idm_status status = trainer ? idm_trainer_read_options(config, options, &known, error)
                                : idm_out_of_memory(error, "the trainer");
    status = idm_agree(comm, status, error);
    if (status == IDM_OK) {
        trainer->config = config;
        idm_basis basis = {0};
        status = build(trainer, comm, &known, &basis, error);
        idm_basis_close(&basis);
    }
    if (status == IDM_OK)
        *out = trainer;
    else
        idm_trainer_destroy(trainer);
    idm_float_mode_leave(&mode);
    return status;
}

void idm_trainer_destroy(idm_trainer *trainer) {
    if (!trainer) return;
    idm_trainer_release_steps(trainer);
    idm_model_destroy(trainer->model);
    idm_tables_destroy(trainer->tables);
    free(trainer->placements);
    free(trainer->key_counts);
    idm_data_close(trainer->data);
    if (trainer->trace_cells)
        idm_context_release(trainer->context, IDM_DEVICE_MEMORY, trainer->trace_cells);
    idm_context_destroy(trainer->context);
    free(trainer->own_config.features);
    free(trainer->readings);
    idm_arena_destroy(trainer->arena);
    json_decref(trainer->training_files);
    free(trainer);
}

int64_t idm_trainer_steps_done(const idm_trainer *trainer) { return trainer->steps_done; }

int64_t idm_trainer_steps_planned(const idm_trainer *trainer) { return trainer->steps_planned; }

idm_status idm_trainer_check_usable(const idm_trainer *trainer, idm_error *error) {
    if (!trainer->failed_step) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "the trainer is unusable, because step %" PRId64 " failed",
                    trainer->failed_step);
}
