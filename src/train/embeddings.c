/* Makes the tables that a trainer's config describes. */
#include "base/alloc.h"
#include "base/error.h"
#include "train/trainer.h"

static idm_status create(idm_trainer *trainer, idm_table *tables, idm_feature *features,
                         const char *nondeterministic, bool will_load, idm_error *error) {
    const idm_config *config = trainer->config;
    for (int64_t t = 0; t < config->table_count; t++) {
        const idm_table_config *table = &config->tables[t];
        tables[t] = (idm_table){.size = sizeof *tables,
                                .name = table->name,
                                .rows = table->rows,
                                .dim = table->dim,
                                .dtype = table->dtype,
                                .max_norm = table->max_norm,
                                .origin = table->place};
    }
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        features[f] = (idm_feature){.size = sizeof *features,
                                    .table = feature->table,
                                    .pooling = feature->pooling,
                                    .weighted = feature->weights != NULL};
    }
    const idm_tables_config description = {.size = sizeof description,
                                           .tables = tables,
                                           .table_count = config->table_count,
                                           .features = features,
                                           .feature_count = config->feature_count,
                                           .optimizer = config->table_optimizer.type,
                                           .eps = config->table_optimizer.eps,
                                           .weight_decay = config->table_optimizer.weight_decay,
                                           .seed = config->init_seed,
                                           .rounding_seed = &config->rounding_seed,
                                           .max_batch = trainer->max_batch,
                                           .start_at_zero = will_load};
    /* The data's reader has checked every id. A gradient that is not finite shows in the loss, or
     * in the weights, which a save checks. */
    const idm_tables_options options = {.size = sizeof options,
                                        .nondeterministic = nondeterministic,
                                        .placements = idm_placing_plan(trainer->placing),
                                        .unchecked = true};
    return idm_tables_create_in(trainer->context, &description, &options, &trainer->tables, error);
}

idm_status idm_trainer_create_tables(idm_trainer *trainer, const char *nondeterministic,
                                     bool will_load, idm_error *error) {
    idm_table *tables = idm_calloc(trainer->config->table_count, sizeof *tables);
    idm_feature *features = idm_calloc(trainer->config->feature_count, sizeof *features);
    idm_status status = idm_agree(
        trainer->comm, tables && features ? IDM_OK : idm_out_of_memory(error, "the tables"), error);
    if (status == IDM_OK)
        status = create(trainer, tables, features, nondeterministic, will_load, error);
    free(features);
    free(tables);
    return status;
}
