#include "tests/data/fixture.h"

#include <ftw.h>
#include <unistd.h>
#include <xxhash.h>

#include "data/prepare.h"

static const char config_text[] =
    "data: {train: d.csv, label: y, numeric: [x], shuffle: false}\n"
    "tables: {a: {rows: 1000, dim: 4}, b: {rows: 50, dim: 4}}\n"
    "features: [{column: a, table: a}, {column: b, table: b, ids: index, weights: w}]\n"
    "model: {bottom: [4], top: [1]}\n"
    "optimizer: {tables: {type: sgd, lr: 1}, dense: {type: sgd, lr: 1}}\n"
    "train: {batch: 8}\n";

static char scratch[] = "/tmp/idembed-test-XXXXXX";

int enter_scratch(void **state) {
    (void)state;
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    return nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void write_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) { write_bytes(path, text, strlen(text)); }

data_set configure(request how) {
    data_set set = {0};
    size_t count = 0;
    while (how.sets && how.sets[count]) count++;
    set.status = how.config ? idm_config_load(how.config, how.sets, count, &set.config, &set.error)
                            : idm_config_parse(config_text, "c.yaml", how.sets, count, &set.config,
                                               &set.error);
    if (set.status != IDM_OK) fail_msg("%s", set.error.message);
    assert_int_equal(idm_comm_create_single(&set.own_comm, NULL), IDM_OK);
    assert_int_equal(idm_threads_create(how.threads ? how.threads : 1, false, &set.threads, NULL),
                     IDM_OK);
    return set;
}

data_set try_open(request how) {
    data_set set = configure(how);
    set.status = idm_data_open(set.config, &how.options, how.comm ? how.comm : set.own_comm,
                               set.threads, &set.data, &set.error);
    return set;
}

data_set must_open(request how) {
    const data_set set = try_open(how);
    if (set.status != IDM_OK) fail_msg("%s", set.error.message);
    return set;
}

void close_set(data_set *set) {
    idm_batch_release(&set->batch);
    idm_data_close(set->data);
    idm_threads_destroy(set->threads);
    idm_comm_destroy(set->own_comm);
    idm_config_destroy(set->config);
}

const idm_batch *read_all(data_set *set, idm_split split, int64_t epoch) {
    assert_int_equal(idm_data_read(set->data, split, epoch, 0, idm_data_samples(set->data, split),
                                   &set->batch, NULL),
                     IDM_OK);
    return &set->batch;
}

static uint64_t mixed(uint64_t digest, const void *items, int64_t count, size_t size) {
    return items ? XXH3_64bits_withSeed(items, (size_t)count * size, digest) : digest;
}

uint64_t batch_digest(const data_set *set) {
    const idm_batch *batch = &set->batch;
    const int64_t bags = batch->samples * set->config->feature_count;
    uint64_t digest =
        mixed(0, batch->labels, batch->samples * set->config->task_count, sizeof(float));
    digest = mixed(digest, batch->sample_weights, batch->samples, sizeof(float));
    digest = mixed(digest, batch->groups, batch->samples, sizeof(int64_t));
    digest = mixed(digest, batch->numeric, batch->samples * set->config->data.numeric_count,
                   sizeof(float));
    digest = mixed(digest, batch->offsets, bags + 1, sizeof(int64_t));
    digest = mixed(digest, batch->ids, batch->offsets[bags], sizeof(int64_t));
    return mixed(digest, batch->weights, batch->offsets[bags], sizeof(float));
}

uint64_t digest_of_set(data_set *set) {
    const int64_t columns = set->config->data.numeric_count;
    uint64_t digest =
        mixed(idm_data_digest(set->data), idm_data_means(set->data), columns, sizeof(double));
    digest = mixed(digest, idm_data_deviations(set->data), columns, sizeof(double));
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        read_all(set, split, 1);
        digest = digest * 31 + batch_digest(set);
    }
    return digest;
}

uint64_t digest_of(request how) {
    data_set set = must_open(how);
    const uint64_t digest = digest_of_set(&set);
    close_set(&set);
    return digest;
}

void must_prepare(request how, const char *path) {
    data_set set = configure(how);
    idm_preparation result;
    if (idm_prepare(set.config, path, 0, set.own_comm, set.threads, &result, &set.error) != IDM_OK)
        fail_msg("%s", set.error.message);
    close_set(&set);
}

void assert_not_opened(request how, const char *expected) {
    data_set set = try_open(how);
    if (set.status == IDM_OK || !strstr(set.error.message, expected))
        fail_msg("'%s' lacks '%s'", set.error.message, expected);
    close_set(&set);
}

void assert_refused(request how, const char *expected) {
    data_set set = try_open(how);
    if (!strstr(set.error.message, expected))
        fail_msg("'%s' lacks '%s'", set.error.message, expected);
    assert_int_equal(set.status, IDM_ERR_DATA);
    assert_null(set.data);
    close_set(&set);
}
