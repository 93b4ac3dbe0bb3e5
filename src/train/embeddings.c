/* Plans and makes the tables that a trainer's config describes. */
#include "base/alloc.h"
#include "base/error.h"
#include "train/keys.h"
#include "train/planning.h"

/* NULL if idm_tables_config says all that there is to say of the table's optimizer. */
static const idm_table_optimizer *describe_optimizer(const idm_config *config, int64_t table,
                                                     idm_table_optimizer *room) {
    const idm_optimizer_config *optimizer = idm_optimizer_of_table(config, table);
    *room = (idm_table_optimizer){.size = sizeof *room,
                                  .type = optimizer->type,
                                  .eps = optimizer->eps,
                                  .weight_decay = optimizer->weight_decay,
                                  .has_betas = optimizer->beta1 != IDM_USUAL_BETA1 ||
                                               optimizer->beta2 != IDM_USUAL_BETA2,
                                  .beta1 = optimizer->beta1,
                                  .beta2 = optimizer->beta2,
                                  .decoupled_decay = optimizer->decoupled_decay};
    return config->tables[table].optimizer || room->has_betas || room->decoupled_decay ? room
                                                                                       : NULL;
}

/* Local: describes the tables. Release the description even if this fails. */
static idm_status describe(const idm_trainer *trainer, bool will_load, idm_tables_config *out,
                           idm_error *error) {
    const idm_config *config = trainer->config;
    /* The optimizers follow the tables in one allocation. */
    idm_table *tables =
        idm_calloc(config->table_count, sizeof *tables + sizeof(idm_table_optimizer));
    idm_feature *features = idm_calloc(idm_bags_per_sample(config), sizeof *features);
    *out = (idm_tables_config){.size = sizeof *out,
                               .tables = tables,
                               .table_count = config->table_count,
                               .features = features,
                               .feature_count = idm_bags_per_sample(config),
                               .optimizer = config->table_optimizer.type,
                               .eps = config->table_optimizer.eps,
                               .weight_decay = config->table_optimizer.weight_decay,
                               .seed = config->init_seed,
                               .rounding_seed = &config->rounding_seed,
                               .max_batch = idm_max(trainer->max_batch, 1),
                               .start_at_zero = will_load};
    if (!tables || !features) return idm_out_of_memory(error, "the tables");
    idm_table_optimizer *optimizers = (idm_table_optimizer *)(tables + config->table_count);
    for (int64_t t = 0; t < config->table_count; t++) {
        const idm_table_config *table = &config->tables[t];
        tables[t] = (idm_table){.size = sizeof *tables,
                                .name = table->name,
                                .rows = table->rows,
                                .dim = table->dim,
                                .dtype = table->dtype,
                                .max_norm = table->max_norm,
                                .optimizer = describe_optimizer(config, t, &optimizers[t]),
                                .origin = table->place,
                                .keyed = table->keyed,
                                .admit_after = table->admit_after,
                                .evict_after = table->evict_after,
                                .max_rows = table->max_rows};
    }
    for (int64_t f = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        for (int64_t i = 0; i < idm_bags_of_feature(feature); i++)
            *features++ = (idm_feature){.size = sizeof *features,
                                        .table = feature->table,
                                        .pooling = feature->pooling,
                                        .weighted = feature->weights != NULL};
    }
    return IDM_OK;
}

static void release(const idm_tables_config *description) {
    free((void *)description->tables);
    free((void *)description->features);
}

/* A rank that has already failed passes that `status`. */
static idm_status plan(idm_trainer *trainer, idm_status status, const idm_tables_options *options,
                       const idm_expected_use *use, idm_error *error) {
    idm_tables_config description = {0};
    if (status == IDM_OK) status = describe(trainer, false, &description, error);
    status = idm_agree(trainer->comm, status, error);
    if (status == IDM_OK)
        status = idm_tables_plan(trainer->context, &description, options, use, trainer->placements,
                                 error);
    release(&description);
    return status;
}

idm_status idm_trainer_check_plan(idm_trainer *trainer, const idm_trainer_options *options,
                                  idm_error *error) {
    const idm_tables_options wish = {.size = sizeof wish,
                                     .sharding = options->sharding,
                                     .nondeterministic = options->nondeterministic,
                                     .plan = options->plan,
                                     .table_memory = options->table_memory,
                                     .table_dir = options->table_dir};
    trainer->placements = idm_calloc(trainer->config->table_count, sizeof *trainer->placements);
    return plan(trainer, trainer->placements ? IDM_OK : idm_out_of_memory(error, "the plan"), &wish,
                NULL, error);
}

idm_status idm_trainer_choose_plan(idm_trainer *trainer, const idm_trainer_options *options,
                                   const idm_checkpoint_file *stored, idm_error *error) {
    /* A plan file has been read already, and may be a pipe. */
    const idm_tables_options wish = {.size = sizeof wish,
                                     .sharding = options->sharding,
                                     .nondeterministic = options->nondeterministic,
                                     .placements = options->plan ? trainer->placements : NULL,
                                     .table_memory = options->table_memory};
    idm_expectation expected = {0};
    idm_status status = IDM_OK;
    if (idm_comm_rank(trainer->comm) == 0)
        status = idm_expectation_init(&expected, trainer->config, trainer->data, trainer->max_batch,
                                      idm_trainer_has_gpu(trainer), error);
    if (status == IDM_OK && stored)
        status = idm_expect_stored_rows(&expected, trainer->config, stored, error);
    status = plan(trainer, status, &wish, &expected.use, error);
    idm_expectation_release(&expected);
    return status;
}

idm_status idm_trainer_create_tables(idm_trainer *trainer, const idm_trainer_options *theirs,
                                     bool will_load, idm_error *error) {
    /* The data's reader has checked every id. A gradient that is not finite shows in the loss, or
     * in the weights, which a save checks. */
    const idm_tables_options options = {.size = sizeof options,
                                        .nondeterministic = theirs->nondeterministic,
                                        .placements = trainer->placements,
                                        .unchecked = true,
                                        .table_memory = theirs->table_memory,
                                        .table_dir = theirs->table_dir};
    idm_tables_config description = {0};
    /* A cache draws a row only when it is needed, and a load stores only those that differ. */
    const bool draws = !will_load || idm_trainer_has_caches(trainer);
    idm_status status = describe(trainer, !draws, &description, error);
    if (status == IDM_OK && idm_has_keyed_table(trainer->config)) {
        trainer->key_counts = idm_calloc(description.table_count, 2 * sizeof *trainer->key_counts);
        if (!trainer->key_counts) status = idm_out_of_memory(error, "the tables");
    }
    status = idm_agree(trainer->comm, status, error);
    if (status == IDM_OK)
        status =
            idm_tables_create_in(trainer->context, &description, &options, &trainer->tables, error);
    release(&description);
    return status;
}
