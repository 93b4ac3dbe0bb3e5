#include "train/planning.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"
#include "model/bags.h"
#include "train/trainer.h"

/* A sample has about this many ids or bags at most, unless one block has more. */
enum { SAMPLE_IDS = 1 << 20, LEAST_SAMPLE_BLOCKS = 64 };

static idm_status follow_synthetic_law(idm_expectation *self, const idm_config *config,
                                       idm_error *error) {
    self->use.bag_lengths = self->bag_lengths =
        idm_calloc(idm_bags_per_sample(config), sizeof(double));
    if (!self->bag_lengths) return idm_out_of_memory(error, "the plan");
    for (int64_t f = 0, bag = 0; f < config->feature_count; f++) {
        const idm_feature_config *feature = &config->features[f];
        const double mean = (double)(feature->min_bag + feature->max_bag) / 2.0;
        /* A place of a history has an id if the bag is longer. */
        for (int64_t i = 0; i < idm_bags_of_feature(feature); i++) {
            const int64_t lengths = feature->max_bag - feature->min_bag + 1,
                          longer = idm_min(idm_max(feature->max_bag - i, 0), lengths);
            self->bag_lengths[bag++] = feature->attention ? (double)longer / (double)lengths : mean;
        }
    }
    self->exponent = config->data.distribution == IDM_ZIPF ? config->data.exponent : 0.0;
    self->use.zipf_exponent = &self->exponent;
    return IDM_OK;
}

/* Reads the first samples of the first epoch. The first block shows how many are affordable. */
static idm_status read_sample(const idm_config *config, idm_data *data, int64_t batch,
                              idm_batch *sample, idm_error *error) {
    const int64_t all = idm_data_samples(data, IDM_TRAIN), block = IDM_BLOCK_SAMPLES;
    IDM_TRY(idm_data_read(data, IDM_TRAIN, 0, 0, idm_min(all, block), sample, error));
    const int64_t bags = sample->samples * config->feature_count;
    const int64_t wanted = idm_max(2 * idm_ceil_div(batch, block), LEAST_SAMPLE_BLOCKS);
    const int64_t blocks =
        idm_min(idm_min(wanted, all / block),
                SAMPLE_IDS / idm_max(sample->offsets[bags],
                                     idm_max(sample->samples * idm_bags_per_sample(config), 1)));
    if (blocks < 2) return IDM_OK;
    return idm_data_read(data, IDM_TRAIN, 0, 0, block << idm_highest_bit((uint64_t)blocks), sample,
                         error);
}

idm_status idm_expectation_init(idm_expectation *expectation, const idm_config *config,
                                idm_data *data, int64_t batch, bool on_gpu, idm_error *error) {
    idm_expected_use *use = &expectation->use;
    idm_model_size size;
    IDM_TRY(idm_model_size_of(config, on_gpu, &size, error));
    *use = (idm_expected_use){.size = sizeof *use,
                              .dense_weights = size.weights,
                              .dense_sample_floats = size.sample_floats,
                              .dense_optimizer = config->dense_optimizer.type,
                              .extra_lookups = IDM_MOST_LOOKUPS - 1};
    if (config->data.format == IDM_FORMAT_SYNTHETIC)
        return follow_synthetic_law(expectation, config, error);
    /* A trainer that only predicts may have no training samples. */
    if (!data || idm_data_samples(data, IDM_TRAIN) == 0) return IDM_OK;
    IDM_TRY(read_sample(config, data, batch, &expectation->sample, error));
    idm_split_histories(&expectation->sample, config);
    use->sample_count = expectation->sample.samples;
    use->offsets = expectation->sample.offsets;
    use->ids = expectation->sample.ids;
    return IDM_OK;
}

/* The load will report a tensor that is missing or damaged. */
idm_status idm_expect_stored_rows(idm_expectation *expectation, const idm_config *config,
                                  const idm_checkpoint_file *file, idm_error *error) {
    int64_t *rows = expectation->keyed_rows = idm_calloc(config->table_count, sizeof *rows);
    if (!rows) return idm_out_of_memory(error, "the plan");
    expectation->use.keyed_rows = rows;
    for (int64_t t = 0; t < config->table_count; t++) {
        if (!config->tables[t].keyed) continue;
        char *name = idm_format("tables.%s.keys", config->tables[t].name);
        if (!name) return idm_out_of_memory(error, "the plan");
        const char *type = NULL;
        int64_t axes = 0;
        if (idm_checkpoint_describe(file, name, &type, &axes, &rows[t], 1, NULL) != IDM_OK)
            rows[t] = 0;
        free(name);
    }
    return IDM_OK;
}

void idm_expectation_release(idm_expectation *expectation) {
    free(expectation->keyed_rows);
    idm_batch_release(&expectation->sample);
    free(expectation->bag_lengths);
}
