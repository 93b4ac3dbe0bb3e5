/* Reading data as training does, and checking what the kernels take on trust. */
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/files.h"
#include "tests/fuzz/fuzz.h"

enum { BATCH = 130, MOST_SAMPLES = 16 * BATCH };

idm_config *config_with(const char *data, const char *features) {
    char *text = idm_format("data: {%s}\nfeatures: [%s]\n"
                            "tables: {a: {rows: 1000, dim: 4}, b: {rows: 50, dim: 4},\n"
                            "  c: {rows: 1099511627776, dim: 4}}\n"
                            "model: {bottom: [4], top: [1]}\n"
                            "optimizer: {tables: {type: sgd, lr: 1}, dense: {type: sgd, lr: 1}}\n"
                            "train: {batch: 8}\n",
                            data, features);
    require(text);
    idm_config *config = NULL;
    idm_error error;
    if (idm_config_parse(text, "config.yaml", NULL, 0, &config, &error) != IDM_OK)
        broken(__FILE__, __LINE__, error.message);
    free(text);
    return config;
}

static void check_batch(const idm_config *config, const idm_batch *batch) {
    for (int64_t i = 0; i < batch->samples * config->task_count; i++) {
        const float label = batch->labels[i];
        if (isnan(label))
            require(config->task_count > 1);
        else if (config->tasks[i % config->task_count].loss == IDM_LOSS_MSE)
            require(isfinite(label));
        else
            require(label == 0.0f || label == 1.0f);
    }
    for (int64_t i = 0; i < batch->samples * config->data.numeric_count; i++)
        require(isfinite(batch->numeric[i]));
    require(batch->offsets[0] == 0);
    for (int64_t bag = 0; bag < batch->samples * config->feature_count; bag++) {
        const int64_t first = batch->offsets[bag], end = batch->offsets[bag + 1];
        const int64_t table = config->features[bag % config->feature_count].table;
        require(first <= end && end - first <= IDM_MAX_BAG && end <= batch->id_capacity);
        for (int64_t i = first; i < end; i++) {
            require(config->tables[table].keyed ||
                    (batch->ids[i] >= 0 && batch->ids[i] < config->tables[table].rows));
            require(!batch->weights || isfinite(batch->weights[i]));
        }
    }
}

static uint64_t mixed(uint64_t digest, const void *items, int64_t count, size_t size) {
    return items ? XXH3_64bits_withSeed(items, (size_t)count * size, digest) : digest;
}

static uint64_t with_batch(uint64_t digest, const idm_config *config, const idm_batch *batch) {
    const int64_t bags = batch->samples * config->feature_count;
    digest = mixed(digest, batch->labels, batch->samples * config->task_count, sizeof(float));
    digest =
        mixed(digest, batch->numeric, batch->samples * config->data.numeric_count, sizeof(float));
    digest = mixed(digest, batch->offsets, bags + 1, sizeof(int64_t));
    digest = mixed(digest, batch->ids, batch->offsets[bags], sizeof(int64_t));
    return mixed(digest, batch->weights, batch->offsets[bags], sizeof(float));
}

static idm_status read_split(const idm_config *config, idm_data *data, idm_split split,
                             idm_batch *batch, reading *r) {
    const int64_t samples = idm_min(idm_data_samples(data, split), MOST_SAMPLES);
    for (int64_t first = 0; first < samples; first += BATCH) {
        const int64_t count = idm_min(BATCH, samples - first);
        IDM_TRY(idm_data_read(data, split, 1, first, count, batch, &r->error));
        require(batch->samples == count);
        check_batch(config, batch);
        r->digest = with_batch(r->digest, config, batch);
    }
    return IDM_OK;
}

reading read_samples(const idm_config *config, const idm_data_options *options) {
    static idm_threads *threads;
    if (!threads) require(idm_threads_create(1, false, &threads, NULL) == IDM_OK);
    reading r = {0};
    idm_data *data = NULL;
    idm_batch batch = {0};
    r.status = idm_data_open(config, options, lone_comm(), threads, &data, &r.error);
    if (r.status == IDM_OK) require(idm_data_samples(data, IDM_TRAIN) > 0);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT && r.status == IDM_OK; split++)
        r.status = read_split(config, data, split, &batch, &r);
    const bool misfit = config->data.format == IDM_FORMAT_PREPARED && r.status == IDM_ERR_INVALID;
    if (r.status != IDM_OK)
        require_refusal(r.status, misfit ? IDM_ERR_INVALID : IDM_ERR_DATA, &r.error);
    idm_batch_release(&batch);
    idm_data_close(data);
    return r;
}
