/* Putting a trainer together, cheapest checks first. */
#include "train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/float_mode.h"
#include "base/sized.h"
#include "config/arena.h"
#include "embedding/nondeterministic_mode.h"
#include "train/basis.h"
#include "train/consistency.h"
#include "train/held_out.h"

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
    trainer->partition = (idm_partition){idm_min(train->batch, most), trainer->device->comm->size};
}

static idm_status allocate_parts(idm_trainer *trainer, idm_error *error) {
    const idm_partition *partition = &trainer->partition;
    idm_memory *memory = &trainer->memory;
    trainer->block_losses =
        idm_allocate_host(memory, idm_blocks_in(partition->batch), sizeof(float));
    trainer->sends = idm_allocate_host(memory, partition->ranks, sizeof(idm_extent));
    trainer->receives = idm_allocate_host(memory, partition->ranks, sizeof(idm_extent));
    const idm_extent share =
        idm_samples_of(partition, trainer->device->comm->rank, partition->batch);
    idm_reserve_mirrored(memory, &trainer->results, share.count, sizeof(float));
    IDM_TRY(idm_memory_status(memory, "the trainer", error));
    IDM_TRY(idm_model_create(trainer->config, trainer->device, partition->batch,
                             trainer->nondeterminism.allreduce, &trainer->model, error));
    IDM_TRY(idm_embedding_create(&trainer->spec, trainer->plan, trainer->device, partition,
                                 &trainer->embedding, error));
    IDM_TRY(idm_routed_create(trainer->embedding, idm_model_embeddings_of(trainer->model).stride,
                              &trainer->routed, error));
    trainer->batches[0] = trainer->batches[1] = idm_trainer_new_batch(trainer);
    return IDM_OK;
}

idm_status idm_trainer_open_device(idm_trainer *trainer, idm_comm *comm,
                                   const idm_trainer_options *options, idm_error *error) {
    const idm_context_options request = {.size = sizeof request,
                                         .device = options->device,
                                         .isa = options->isa,
                                         .comm = options->comm,
                                         .threads = options->threads};
    IDM_TRY(idm_context_create(comm, &request, &trainer->device, error));
    trainer->memory.backend = trainer->device->backend;
    return IDM_OK;
}

idm_status idm_trainer_allocate(idm_trainer *trainer, const idm_trainer_options *options,
                                idm_error *error) {
    count_steps(trainer);
    IDM_TRY(idm_trainer_place_tables(trainer, options, error));
    return idm_context_sync_and_agree(trainer->device, allocate_parts(trainer, error), error);
}

static idm_status read_first_batch(idm_trainer *trainer, idm_error *error) {
    const idm_status status = idm_trainer_begin_read(trainer, trainer->steps_done, error);
    idm_data_end_read(trainer->data);
    return idm_context_sync_and_agree(trainer->device, status, error);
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
    IDM_TRY(idm_trainer_open_device(trainer, comm, options, error));
    IDM_TRY(idm_choose_nondeterminism(trainer->device, options->nondeterministic, "training",
                                      &trainer->nondeterminism, error));
    IDM_TRY(open_basis(trainer, options, basis, error));
    IDM_TRY(idm_trainer_check_plan(trainer, options, error));
    const idm_data_options data_options = {.spill_directory = options->spill_directory};
    IDM_TRY(idm_basis_open_data(basis, trainer, data_options, error));
    if (comm->rank == 0) trainer->training_files = idm_list_training_files(trainer->config);
    IDM_TRY(idm_trainer_allocate(trainer, options, error));
    IDM_TRY(idm_basis_load(basis, trainer, error));
    return read_first_batch(trainer, error);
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
    idm_batch_release(&trainer->batches[0]);
    idm_batch_release(&trainer->batches[1]);
    idm_model_destroy(trainer->model);
    idm_routed_destroy(trainer->routed);
    idm_embedding_destroy(trainer->embedding);
    idm_data_close(trainer->data);
    idm_memory_release(&trainer->memory);
    idm_context_destroy(trainer->device);
    free(trainer->own_config.features);
    free(trainer->readings);
    idm_arena_destroy(trainer->arena);
    json_decref(trainer->training_files);
    free(trainer);
}

int64_t idm_trainer_steps_done(const idm_trainer *trainer) { return trainer->steps_done; }

int64_t idm_trainer_steps_planned(const idm_trainer *trainer) { return trainer->steps_planned; }

idm_status idm_trainer_check_usable(const idm_trainer *trainer, idm_error *error) {
    if (!trainer->failed) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "the trainer is unusable, because step %" PRId64 " failed",
                    trainer->steps_done + 1);
}
