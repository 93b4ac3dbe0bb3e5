/* From a config to its tables, and their places on the trainer's ranks. Rank 0 plans for all. */
#include "base/error.h"
#include "plan/file.h"
#include "survey/survey.h"
#include "train/trainer.h"

static idm_status describe_tables(idm_trainer *trainer, idm_error *error) {
    const idm_config *config = trainer->config;
    idm_memory *memory = &trainer->memory;
    idm_table_spec *tables = idm_allocate_host(memory, config->table_count, sizeof *tables);
    idm_feature_spec *features = idm_allocate_host(memory, config->feature_count, sizeof *features);
    trainer->plan = idm_allocate_host(memory, config->table_count, sizeof(idm_placement));
    IDM_TRY(idm_memory_status(memory, "the plan", error));
    trainer->spec = idm_spec_of_config(config, tables, features);
    trainer->spec.atomics = trainer->nondeterminism.atomics;
    return IDM_OK;
}

/* Chooses a plan, unless a file gave it, and checks that it fits. */
static idm_status place(idm_trainer *trainer, const idm_trainer_options *options,
                        const idm_workload *workload, idm_error *error) {
    const idm_hardware hardware = idm_hardware_of(trainer->device);
    idm_sharding sharding = IDM_SHARD_AUTO;
    IDM_TRY(idm_read_sharding(options->sharding, &sharding, error));
    if (!options->plan)
        IDM_TRY(idm_plan_choose(workload, &hardware, sharding, trainer->plan, error));
    return idm_plan_check(workload, &hardware, trainer->plan, NULL, error);
}

static idm_status check_before_data(idm_trainer *trainer, const idm_trainer_options *options,
                                    idm_error *error) {
    const idm_comm *comm = trainer->device->comm;
    idm_sharding sharding = IDM_SHARD_AUTO;
    IDM_TRY(idm_read_sharding(options->sharding, &sharding, error));
    IDM_TRY(idm_plan_check_wish(options->plan, sharding, error));
    IDM_TRY(describe_tables(trainer, error));
    if (comm->rank != 0) return IDM_OK;
    if (options->plan)
        IDM_TRY(idm_plan_read(options->plan, &trainer->spec, comm->size, trainer->plan, error));
    idm_workload tables_alone;
    idm_status status =
        idm_workload_init(&tables_alone, &trainer->spec, (idm_partition){0, comm->size}, error);
    if (status == IDM_OK) status = place(trainer, options, &tables_alone, error);
    idm_workload_release(&tables_alone);
    return status;
}

idm_status idm_trainer_check_plan(idm_trainer *trainer, const idm_trainer_options *options,
                                  idm_error *error) {
    return idm_agree(trainer->device->comm, check_before_data(trainer, options, error), error);
}

static idm_status place_for_data(idm_trainer *trainer, const idm_trainer_options *options,
                                 idm_error *error) {
    idm_workload workload;
    int64_t sampled = 0;
    /* A survey looks at training samples, and a trainer that only predicts may have none. */
    idm_data *data = idm_data_samples(trainer->data, IDM_TRAIN) > 0 ? trainer->data : NULL;
    idm_status status = idm_survey(trainer->config, data, &trainer->spec, trainer->partition,
                                   &workload, &sampled, error);
    if (status == IDM_OK) status = place(trainer, options, &workload, error);
    idm_workload_release(&workload);
    return status;
}

idm_status idm_trainer_place_tables(idm_trainer *trainer, const idm_trainer_options *options,
                                    idm_error *error) {
    idm_comm *comm = trainer->device->comm;
    IDM_TRY(
        idm_agree(comm, comm->rank == 0 ? place_for_data(trainer, options, error) : IDM_OK, error));
    return idm_comm_broadcast(comm, trainer->plan,
                              trainer->spec.table_count * IDM_SIZE_OF(idm_placement), 0, error);
}
