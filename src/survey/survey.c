#include "survey/survey.h"

#include "base/alloc.h"
#include "base/error.h"
#include "plan/expected_use.h"
#include "plan/file.h"
#include "train/planning.h"

idm_embedding_spec idm_spec_of_config(const idm_config *config, idm_table_spec *tables,
                                      idm_feature_spec *features) {
    for (int64_t t = 0; t < config->table_count; t++) {
        const idm_table_config *table = &config->tables[t];
        tables[t] = (idm_table_spec){table->name, table->place, table->rows,
                                     table->dim,  table->dtype, .max_norm = (float)table->max_norm};
    }
    for (int64_t f = 0, bag = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        for (int64_t i = 0; i < idm_bags_of_feature(feature); i++)
            features[bag++] =
                (idm_feature_spec){feature->table, feature->pooling, feature->weights != NULL};
    }
    return (idm_embedding_spec){.tables = tables,
                                .features = features,
                                .table_count = config->table_count,
                                .feature_count = idm_bags_per_sample(config),
                                .optimizer = config->table_optimizer.type,
                                .rounding_seed = config->rounding_seed};
}

json_t *idm_config_plan_to_json(const idm_config *config, const idm_placement *plan) {
    idm_table_spec *tables = idm_calloc(config->table_count, sizeof *tables);
    idm_feature_spec *features = idm_calloc(idm_bags_per_sample(config), sizeof *features);
    json_t *json = NULL;
    if (tables && features) {
        const idm_embedding_spec spec = idm_spec_of_config(config, tables, features);
        json = idm_plan_to_json(&spec, plan);
    }
    free(features);
    free(tables);
    return json;
}

idm_status idm_survey(const idm_config *config, idm_data *data, const idm_embedding_spec *spec,
                      idm_partition partition, idm_workload *workload, int64_t *sampled,
                      idm_error *error) {
    *sampled = 0;
    IDM_TRY(idm_workload_init(workload, spec, partition, error));
    idm_expectation expected = {0};
    idm_status status = idm_expectation_init(&expected, config, data, partition.batch, error);
    if (status == IDM_OK)
        status = idm_workload_expect(workload, &expected.use, spec->feature_count, error);
    *sampled = expected.use.sample_count;
    idm_expectation_release(&expected);
    return status;
}
