#include "survey/survey.h"

#include "base/alloc.h"
#include "base/error.h"
#include "plan/expected_use.h"
#include "plan/file.h"
#include "train/planning.h"

bool idm_spec_of_config(const idm_config *config, idm_embedding_spec *spec) {
    idm_table_spec *tables = idm_calloc(config->table_count, sizeof *tables);
    idm_optimizer *optimizers = idm_calloc(config->table_count, sizeof *optimizers);
    idm_feature_spec *features = idm_calloc(idm_bags_per_sample(config), sizeof *features);
    *spec = (idm_embedding_spec){.tables = tables,
                                 .features = features,
                                 .table_count = config->table_count,
                                 .feature_count = idm_bags_per_sample(config),
                                 .optimizers = optimizers};
    if (!tables || !optimizers || !features) return false;
    for (int64_t t = 0; t < config->table_count; t++) {
        const idm_table_config *table = &config->tables[t];
        tables[t] = (idm_table_spec){.name = table->name,
                                     .place = table->place,
                                     .rows = table->rows,
                                     .dim = table->dim,
                                     .dtype = table->dtype,
                                     .max_norm = (float)table->max_norm,
                                     .keyed = table->keyed,
                                     .max_rows = table->max_rows};
        optimizers[t] = (table->optimizer ? table->optimizer : &config->table_optimizer)->type;
    }
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        for (int64_t i = 0; i < idm_bags_of_feature(feature); i++)
            *features++ =
                (idm_feature_spec){feature->table, feature->pooling, feature->weights != NULL};
    }
    return true;
}

void idm_spec_release(const idm_embedding_spec *spec) {
    free((void *)spec->tables);
    free((void *)spec->optimizers);
    free((void *)spec->features);
}

json_t *idm_config_plan_to_json(const idm_config *config, const idm_placement *plan) {
    idm_embedding_spec spec;
    json_t *json = idm_spec_of_config(config, &spec) ? idm_plan_to_json(&spec, plan) : NULL;
    idm_spec_release(&spec);
    return json;
}

json_t *idm_caches_to_json(const idm_config *config, const idm_placement *plan) {
    json_t *caches = json_object();
    for (int64_t t = 0; t < config->table_count; t++) {
        if (!plan[t].cache_bytes ||
            !json_object_set_new(caches, config->tables[t].name, json_integer(plan[t].cache_bytes)))
            continue;
        json_decref(caches);
        return NULL;
    }
    return caches;
}

idm_status idm_survey(const idm_config *config, idm_data *data, const idm_embedding_spec *spec,
                      idm_partition partition, bool on_gpus, idm_workload *workload,
                      int64_t *sampled, idm_error *error) {
    *sampled = 0;
    IDM_TRY(idm_workload_init(workload, spec, partition, error));
    idm_expectation expected = {0};
    idm_status status =
        idm_expectation_init(&expected, config, data, partition.batch, on_gpus, error);
    if (status == IDM_OK)
        status = idm_workload_expect(workload, &expected.use, spec->feature_count, error);
    *sampled = expected.use.sample_count;
    idm_expectation_release(&expected);
    return status;
}
