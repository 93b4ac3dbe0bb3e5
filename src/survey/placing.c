#include "survey/placing.h"

#include "base/agree.h"
#include "base/alloc.h"
#include "base/error.h"
#include "base/nondeterminism.h"
#include "plan/file.h"
#include "plan/plan.h"
#include "survey/survey.h"

struct idm_placing {
    const idm_context *context;
    const idm_config *config;
    idm_sharding sharding;
    bool is_given; /* by a plan file */
    idm_table_spec *tables;
    idm_feature_spec *features;
    idm_embedding_spec spec;
    idm_placement *plan;
};

static idm_status describe_tables(idm_placing *self, const char *nondeterministic,
                                  idm_error *error) {
    const idm_config *config = self->config;
    idm_nondeterminism nondeterminism = {0};
    IDM_TRY(idm_nondeterminism_read(nondeterministic, &nondeterminism, error));
    self->tables = idm_calloc(config->table_count, sizeof *self->tables);
    self->features = idm_calloc(config->feature_count, sizeof *self->features);
    self->plan = idm_calloc(config->table_count, sizeof *self->plan);
    if (!self->tables || !self->features || !self->plan)
        return idm_out_of_memory(error, "the plan");
    self->spec = idm_spec_of_config(config, self->tables, self->features);
    self->spec.atomics = nondeterminism.atomics;
    return IDM_OK;
}

static idm_status place(idm_placing *self, const idm_workload *workload, idm_error *error) {
    const idm_hardware hardware = idm_hardware_of(self->context);
    if (!self->is_given)
        IDM_TRY(idm_plan_choose(workload, &hardware, self->sharding, self->plan, error));
    return idm_plan_check(workload, &hardware, self->plan, NULL, error);
}

static idm_status check_before_data(idm_placing *self, const idm_trainer_options *options,
                                    idm_error *error) {
    const idm_comm *comm = idm_context_comm(self->context);
    const int ranks = idm_comm_size(comm);
    IDM_TRY(idm_read_sharding(options->sharding, &self->sharding, error));
    IDM_TRY(idm_plan_check_wish(options->plan, self->sharding, error));
    IDM_TRY(describe_tables(self, options->nondeterministic, error));
    if (idm_comm_rank(comm) != 0) return IDM_OK;
    if (options->plan) IDM_TRY(idm_plan_read(options->plan, &self->spec, ranks, self->plan, error));
    idm_workload tables_alone;
    idm_status status =
        idm_workload_init(&tables_alone, &self->spec, (idm_partition){0, ranks}, error);
    if (status == IDM_OK) status = place(self, &tables_alone, error);
    idm_workload_release(&tables_alone);
    return status;
}

idm_status idm_placing_create(const idm_context *context, const idm_config *config,
                              const idm_trainer_options *options, idm_placing **out,
                              idm_error *error) {
    idm_placing *self = *out = calloc(1, sizeof *self);
    if (self)
        *self =
            (idm_placing){.context = context, .config = config, .is_given = options->plan != NULL};
    const idm_status status =
        self ? check_before_data(self, options, error) : idm_out_of_memory(error, "the plan");
    return idm_agree(idm_context_comm(context), status, error);
}

void idm_placing_destroy(idm_placing *placing) {
    if (!placing) return;
    free(placing->tables);
    free(placing->features);
    free(placing->plan);
    free(placing);
}

static idm_status place_for_data(idm_placing *self, idm_data *data, idm_partition partition,
                                 idm_error *error) {
    idm_workload workload;
    int64_t sampled = 0;
    /* A survey looks at training samples, and a trainer that only predicts may have none. */
    if (idm_data_samples(data, IDM_TRAIN) == 0) data = NULL;
    idm_status status =
        idm_survey(self->config, data, &self->spec, partition, &workload, &sampled, error);
    if (status == IDM_OK) status = place(self, &workload, error);
    idm_workload_release(&workload);
    return status;
}

idm_status idm_placing_choose(idm_placing *placing, idm_data *data, int64_t batch,
                              idm_error *error) {
    idm_comm *comm = idm_context_comm(placing->context);
    const idm_partition partition = {batch, idm_comm_size(comm)};
    const bool leads = idm_comm_rank(comm) == 0;
    IDM_TRY(
        idm_agree(comm, leads ? place_for_data(placing, data, partition, error) : IDM_OK, error));
    return idm_comm_broadcast(comm, placing->plan,
                              placing->spec.table_count * IDM_SIZE_OF(idm_placement), 0, error);
}

const idm_placement *idm_placing_plan(const idm_placing *placing) { return placing->plan; }

json_t *idm_placing_to_json(const idm_placing *placing) {
    return idm_plan_to_json(&placing->spec, placing->plan);
}
