/* Chooses the sizes of a draft's tables, layers and steps. They depend on the data, and never on
 * the machine. */
#include "tools/draft/stages.h"

enum {
    STEPS_PER_EPOCH = 128, /* at least, where the batch allows */
    LEAST_BATCH = 16,
    MOST_BATCH = 4096,
    MOST_EVAL_EVERY = 1000,
    MOST_DOT_FEATURES = 64 /* the dot interaction grows with their square */
};

#define MOST_WEIGHTS ((int64_t)1 << 29)    /* of all tables: 2 GiB */
#define ADAGRAD_WEIGHTS ((int64_t)1 << 25) /* up to which each has a state of its own */

/* With a validation split, the epochs are only a limit. */
static const idm_scale scales[] = {
    {0, 8, 5, IDM_MODEL_DCNV2, .bottom = "32", .top = "32"},
    {1000, 8, 20, IDM_MODEL_DCNV2, .bottom = "32", .top = "32"},
    {10000, 16, 20, IDM_MODEL_DLRM, .decays = true, .bottom = "64", .top = "64"},
    {50000, 32, 20, IDM_MODEL_DEEPFM, .decays = true, .bottom = "64", .top = "64"},
    {500000, 32, 10, IDM_MODEL_DEEPFM, .decays = true, .bottom = "128, 64", .top = "128, 64"},
    {5000000, 32, 2, IDM_MODEL_DLRM, .bottom = "256, 128", .top = "512, 256"}};

static int64_t power_of_two_from(int64_t count) { return (int64_t)1 << idm_bits_for(count); }

static void limit_tables(idm_draft *d) {
    int64_t weights = 0, most_rows = 2 * MOST_WEIGHTS;
    do {
        most_rows /= 2;
        weights = 0;
        for (idm_draft_table *table = d->tables; table < d->tables + d->table_count; table++) {
            table->max_rows = table->distinct > most_rows ? most_rows : 0;
            weights += idm_min(table->distinct, most_rows) * d->scale.dim;
        }
    } while (weights > MOST_WEIGHTS);
    d->table_optimizer = weights > ADAGRAD_WEIGHTS ? IDM_ROWWISE_ADAGRAD : IDM_ADAGRAD;
}

void idm_draft_recipe(idm_draft *d) {
    const int64_t samples = d->stats->samples;
    for (int64_t i = 0; i < IDM_COUNT_OF(scales); i++)
        if (samples >= scales[i].from_samples) d->scale = scales[i];
    limit_tables(d);
    /* Dot products alone are slow to learn what an id means by itself. */
    const bool crossed = d->numeric_count == 0 || d->feature_count > MOST_DOT_FEATURES;
    d->model = d->scale.model == IDM_MODEL_DLRM && crossed ? IDM_MODEL_DCNV2 : d->scale.model;
    d->batch = idm_min(idm_max(power_of_two_from(samples / STEPS_PER_EPOCH + 1) / 2, LEAST_BATCH),
                       MOST_BATCH);
    /* Over several epochs, a model learns rare ids by heart unless their rows decay. The loss is a
     * batch's mean, so the decay falls with the batch to weigh the same against one sample. */
    const bool decays = d->scale.decays;
    d->table_lr = decays ? 0.05 : 0.03;
    d->table_decay = decays ? 0.1 / (double)d->batch : 0.0;
    if (d->validation_fraction == 0.0) return;
    const double trained = (double)samples * (1.0 - d->test_fraction - d->validation_fraction);
    d->eval_every = idm_min(idm_round_up((int64_t)trained / d->batch / 2, 10), MOST_EVAL_EVERY);
}
