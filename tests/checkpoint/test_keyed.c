/* A keyed table's rows by key, and its file on any ranks. The table spans many chunks, which cut
 * its rows. */
#include "idembed/idembed.h"
#include "kernels/common/key_order.h"
#include "tests/support/ranks.h"

enum { KEYS = 9000, DIM = 7, FILE_ROOM = 1 << 21 };

static char directory[] = "/tmp/idembed-keyed-XXXXXX", path[64], other_path[64];
static int64_t keys[KEYS];
static float rows[KEYS][DIM];

typedef struct setting {
    int ranks;
    const char *device, *sharding;
    int64_t table_memory;
} setting;

static const setting settings[] = {{1, "cpu", NULL, 0},
                                   {3, "auto", "row", 0},
                                   {2, "cpu", "row", 2000},
                                   {3, "cpu", "table", 0},
                                   {2, "auto", "table", 5000}};

typedef struct model {
    idm_comm *comm;
    idm_tables *tables;
} model;

/* Returns false on the ranks that take no part. */
static bool open_model(model *m, setting how) {
    idm_error error;
    *m = (model){.comm = first_ranks(how.ranks)};
    if (!m->comm) return false;
    const idm_table table = {.size = sizeof table, .name = "item", .dim = DIM, .keyed = true};
    const idm_feature feature = {.size = sizeof feature};
    const idm_tables_config config = {.size = sizeof config,
                                      .tables = &table,
                                      .table_count = 1,
                                      .features = &feature,
                                      .feature_count = 1,
                                      .optimizer = IDM_ADAM,
                                      .max_batch = 64};
    const idm_tables_options options = {.size = sizeof options,
                                        .device = how.device,
                                        .threads = 1,
                                        .sharding = how.sharding,
                                        .table_memory = how.table_memory};
    assert_ok(idm_tables_create(&config, m->comm, &options, &m->tables, &error));
    return true;
}

static void close_model(model *m) {
    idm_tables_destroy(m->tables);
    idm_comm_destroy(m->comm);
}

/* One step on the first rank's one bag, which has `count` keys. */
static void train(const model *m, const int64_t *ids, int64_t count) {
    idm_error error;
    const int64_t offsets[] = {0, count};
    const bool has_sample = idm_comm_rank(m->comm) == 0;
    const idm_tables_input input = {.size = sizeof input,
                                    .batch = 1,
                                    .offsets = offsets,
                                    .id_count = has_sample ? count : 0,
                                    .ids = ids};
    float pooled[DIM];
    assert_ok(idm_tables_forward(m->tables, &input, pooled, IDM_ON_HOST, &error));
    assert_ok(idm_tables_backward(m->tables, pooled, IDM_ON_HOST, 0.1, &error));
}

static bool bytes_differ(const void *a, const void *b, size_t bytes) {
    return memcmp(a, b, bytes) != 0;
}

static bool files_differ(const char *a, const char *b) {
    static char contents[2][FILE_ROOM];
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        FILE *file = fopen(i ? b : a, "rb");
        if (!file) return true;
        sizes[i] = fread(contents[i], 1, FILE_ROOM, file);
        fclose(file);
    }
    return sizes[0] == FILE_ROOM || sizes[0] != sizes[1] ||
           bytes_differ(contents[0], contents[1], sizes[0]);
}

static int64_t rows_of(const model *m) {
    idm_error error;
    idm_key_counts counts;
    assert_ok(idm_tables_key_counts(m->tables, &counts, &error));
    return counts.rows;
}

static int count_faults_of_rows(const model *m) {
    static float found[KEYS][DIM];
    static const float zeros[KEYS][DIM];
    static int64_t listed[KEYS];
    idm_error error;
    assert_ok(idm_tables_read_rows(m->tables, 0, keys, KEYS, found[0], &error));
    int faults = bytes_differ(found, zeros, sizeof found) + (rows_of(m) != 0);
    assert_ok(idm_tables_write_rows(m->tables, 0, keys, KEYS / 2, rows[1], &error));
    assert_ok(idm_tables_write_rows(m->tables, 0, keys, KEYS - 1, rows[0], &error));
    assert_ok(idm_tables_read_rows(m->tables, 0, keys, KEYS, found[0], &error));
    faults += bytes_differ(found, rows, sizeof found - sizeof *found) +
              bytes_differ(found[KEYS - 1], zeros, sizeof *found) + (rows_of(m) != KEYS - 1);

    faults += idm_tables_read_keys(m->tables, 0, listed, KEYS, &error) != IDM_ERR_INVALID;
    assert_ok(idm_tables_read_keys(m->tables, 0, listed, KEYS - 1, &error));
    uint64_t sum = 0;
    for (int i = 0; i < KEYS - 1; i++) {
        faults += i > 0 && idm_key_order(listed[i - 1]) >= idm_key_order(listed[i]);
        sum += idm_key_order(listed[i]) - idm_key_order(keys[i]);
    }
    assert_ok(idm_tables_clear(m->tables, 0, &error));
    assert_ok(idm_tables_read_rows(m->tables, 0, keys, KEYS, found[0], &error));
    return faults + (sum != 0) + bytes_differ(found, zeros, sizeof found) + (rows_of(m) != 0);
}

static void rows_are_written_read_listed_and_cleared_by_key(void **state) {
    (void)state;
    for (int64_t i = 0; i < IDM_COUNT_OF(settings); i++) {
        model m;
        int faults = 0;
        if (open_model(&m, settings[i])) {
            faults = count_faults_of_rows(&m);
            close_model(&m);
        }
        assert_int_equal(sum_over_ranks(faults), 0);
    }
}

/* Each setting but the first drops its own keys for those of the first step's file. */
static void a_run_goes_on_from_its_file_on_any_ranks(void **state) {
    (void)state;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "%s/wanted", directory);
    for (int64_t i = 0; i < IDM_COUNT_OF(settings); i++) {
        idm_error error;
        model m;
        int faults = 0;
        if (open_model(&m, settings[i])) {
            train(&m, keys + (i ? 5000 : 0), i ? 4000 : 6000);
            if (i > 0) assert_ok(idm_tables_load(m.tables, path, &error));
            assert_ok(idm_tables_save(m.tables, i ? other_path : path, &error));
            faults += i > 0 && files_differ(path, other_path);
            train(&m, keys + 4000, 5000);
            assert_ok(idm_tables_save(m.tables, i ? other_path : wanted, &error));
            faults += (i > 0 && files_differ(wanted, other_path)) + (rows_of(&m) != KEYS);
            close_model(&m);
        }
        assert_int_equal(sum_over_ranks(faults), 0);
    }
}

/* The slots that the loaded rows get have had other keys' moments. */
static void loaded_weights_start_with_a_fresh_state(void **state) {
    (void)state;
    idm_error error;
    model m;
    if (!open_model(&m, settings[1])) abort();
    assert_ok(idm_tables_write_rows(m.tables, 0, keys, 3000, rows[0], &error));
    assert_ok(idm_tables_save(m.tables, path, &error));
    train(&m, keys + 2000, 4000);
    assert_ok(idm_tables_load_weights(m.tables, path, &error));
    train(&m, keys, 100);
    assert_ok(idm_tables_save(m.tables, other_path, &error));
    close_model(&m);

    if (!open_model(&m, settings[1])) abort();
    train(&m, keys, 0);
    assert_ok(idm_tables_write_rows(m.tables, 0, keys, 3000, rows[0], &error));
    train(&m, keys, 100);
    assert_ok(idm_tables_save(m.tables, path, &error));
    close_model(&m);
    assert_int_equal(sum_over_ranks(files_differ(path, other_path)), 0);
}

int main(void) {
    start_ranks();
    share_new_directory(directory);
    snprintf(path, sizeof path, "%s/first", directory);
    snprintf(other_path, sizeof other_path, "%s/second", directory);
    rng r = {.seed = 5};
    static const int64_t edges[] = {0, -1, 1, INT64_MAX, INT64_MIN};
    for (int i = 0; i < KEYS; i++) {
        keys[i] = i < IDM_COUNT_OF(edges) ? edges[i] : (int64_t)random_bits(&r);
        for (int c = 0; c < DIM; c++) rows[i][c] = random_float(&r);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_written_read_listed_and_cleared_by_key),
        cmocka_unit_test(a_run_goes_on_from_its_file_on_any_ranks),
        cmocka_unit_test(loaded_weights_start_with_a_fresh_state)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sum_over_ranks(0);
    remove_shared_directory(directory);
    MPI_Finalize();
    return failed;
}
