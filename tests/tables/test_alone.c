/* The public tables without MPI, where a sanitizer can look for leaks. */
#include <fenv.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/tables/job.h"

static idm_comm *comm;
static job *j;

static void the_callers_floating_point_mode_is_ignored_and_restored(void **state) {
    (void)state;
    const idm_tables_options options = {sizeof options, "cpu", .threads = 2};
    const float values[] = {1.0f, 0x1p-30f};
    float sum = 0.0f;
    idm_error error;
    idm_tables *tables = NULL;
    fesetround(FE_UPWARD);
    idm_status status = idm_tables_create(&j->config, comm, &options, &tables, &error);
    if (status == IDM_OK) status = job_take_step(j, tables, IDM_ON_HOST, 0, &error);
    if (status == IDM_OK) status = idm_tables_sum_samples(tables, 2, values, 1, &sum, &error);
    const idm_status refused = idm_tables_backward(tables, values, IDM_ON_HOST, 1, NULL);
    idm_tables_destroy(tables);
    const int rounding = fegetround();
    fesetround(FE_TONEAREST);
    assert_ok(status);
    assert_true(rounding == FE_UPWARD && sum == 1.0f && refused == IDM_ERR_INVALID);
}

static void arrays_of_older_and_newer_programs_are_understood(void **state) {
    (void)state;
    struct {
        idm_table known;
        int64_t later;
    } newer[TABLES];
    struct {
        size_t size;
        int64_t table;
    } older[TABLES];
    for (int t = 0; t < TABLES; t++) {
        newer[t].known = j->tables[t];
        newer[t].known.size = sizeof *newer;
        newer[t].later = 0;
        older[t].size = sizeof *older;
        older[t].table = t;
    }
    const idm_tables_config config = {sizeof config,        &newer->known, TABLES,
                                      (idm_feature *)older, TABLES,        .max_batch = 1};
    idm_error error;
    idm_tables *tables = NULL;
    assert_ok(idm_tables_create(&config, comm, NULL, &tables, &error));
    assert_int_equal(idm_tables_width(tables), 20 + 5 + 8 + 1);
    idm_tables_destroy(tables);
    newer[2].later = 1;
    assert_int_equal(idm_tables_create(&config, comm, NULL, &tables, &error), IDM_ERR_INVALID);
    assert_contains(error.message, "tables[2]: idm_table sets a field that this version lacks");
}

static void the_device_and_any_warning_can_be_asked_for(void **state) {
    (void)state;
    idm_tables_options options = {sizeof options, "cpu", .threads = 1, .nondeterministic = "all"};
    idm_error error;
    idm_tables *tables = NULL;
    assert_ok(idm_tables_create(&j->config, comm, &options, &tables, &error));
    assert_true(idm_tables_gpu(tables) == -1 && !idm_tables_stream(tables));
    assert_contains(idm_tables_warning(tables), "cannot vary");
    idm_tables_destroy(tables);
    options.device = "cuda";
    assert_ok(idm_tables_create(&j->config, comm, &options, &tables, &error));
    assert_true(idm_tables_gpu(tables) == 0 && idm_tables_stream(tables));
    assert_string_equal(idm_tables_warning(tables), "");
    idm_tables_destroy(tables);
}

static void no_tables_are_an_error(void **state) {
    (void)state;
    idm_tables *tables = NULL;
    int64_t first = 0, count = 0;
    const idm_status statuses[] = {idm_tables_create(&j->config, NULL, NULL, &tables, NULL),
                                   idm_tables_share(NULL, 1, &first, &count, NULL),
                                   idm_tables_forward(NULL, NULL, NULL, IDM_ON_HOST, NULL),
                                   idm_tables_backward(NULL, NULL, IDM_ON_HOST, 1, NULL),
                                   idm_tables_sum_samples(NULL, 1, NULL, 1, NULL, NULL),
                                   idm_tables_sum_blocks(NULL, 1, NULL, 1, NULL, NULL),
                                   idm_tables_read_rows(NULL, 0, NULL, 0, NULL, NULL),
                                   idm_tables_save(NULL, NULL, NULL),
                                   idm_tables_load(NULL, NULL, NULL)};
    for (int64_t i = 0; i < IDM_COUNT_OF(statuses); i++)
        assert_int_equal(statuses[i], IDM_ERR_INVALID);
    assert_true(idm_tables_width(NULL) == 0 && idm_tables_steps_done(NULL) == 0);
    assert_true(idm_tables_gpu(NULL) == -1 && !idm_tables_stream(NULL) &&
                !*idm_tables_warning(NULL));
    idm_tables_destroy(NULL);
}

static void tables_that_run_out_of_device_memory_can_still_be_saved(void **state) {
    (void)state;
    static const char *const shardings[] = {"table", "row", "column", "replicated"};
    char path[] = "/tmp/idembed-alone-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    int refusals = 0;
    for (int bytes = 4000, done = 0; !done; bytes += bytes / 3) {
        char text[32];
        snprintf(text, sizeof text, "%d", bytes);
        setenv("IDM_STANDIN_MEMORY", text, 1);
        const idm_tables_options options = {sizeof options, "cuda", .threads = 1,
                                            .comm = refusals % 3 ? "nccl" : "auto",
                                            .sharding = shardings[refusals % 4]};
        idm_error error;
        idm_tables *tables = NULL;
        idm_status status = idm_tables_create(&j->config, comm, &options, &tables, &error);
        if (status == IDM_OK) status = job_take_step(j, tables, IDM_ON_HOST, 0, &error);
        done = status == IDM_OK;
        refusals += !done;
        if (!done) assert_contains(error.message, "memory");
        if (!done && tables) {
            assert_int_equal(job_take_step(j, tables, IDM_ON_HOST, 0, &error), IDM_ERR_NOMEM);
            assert_ok(idm_tables_save(tables, path, &error));
        }
        idm_tables_destroy(tables);
    }
    unsetenv("IDM_STANDIN_MEMORY");
    unlink(path);
    assert_true(refusals > 10);
}

/* An output of this size goes past the CPU's caches, but only if it starts a cache line. */
static void a_large_output_has_the_same_bytes_at_any_alignment(void **state) {
    (void)state;
    enum { IDS = 33000, DIM = 128, FLOATS = IDS * DIM };
    static int64_t ids[IDS];
    const int64_t offsets[] = {0, IDS};
    for (int64_t i = 0; i < IDS; i++) ids[i] = i * i % 997;
    const idm_table table = {sizeof table, "t", 997, DIM, IDM_FP16, .max_norm = 0.2};
    const idm_feature feature = {.size = sizeof feature};
    const idm_tables_config config = {sizeof config,     &table, 1, &feature, 1, .max_batch = 1,
                                      .row_per_id = true};
    const idm_tables_options options = {sizeof options, "cpu", .threads = 2};
    const idm_tables_input input = {sizeof input, 1, offsets, IDS, ids, .inference_only = true};
    float *out = aligned_alloc(64, (2 * FLOATS + 16) * sizeof *out);
    idm_tables *tables = NULL;
    idm_error error;
    assert_ok(idm_tables_create(&config, comm, &options, &tables, &error));
    assert_ok(idm_tables_forward(tables, &input, out, IDM_ON_HOST, &error));
    assert_ok(idm_tables_forward(tables, &input, out + FLOATS + 1, IDM_ON_HOST, &error));
    assert_memory_equal(out, out + FLOATS + 1, FLOATS * sizeof *out);
    idm_tables_destroy(tables);
    free(out);
}

int main(void) {
    if (idm_comm_create_single(&comm, NULL) != IDM_OK) abort();
    j = job_create(IDM_ADAM);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_callers_floating_point_mode_is_ignored_and_restored),
        cmocka_unit_test(arrays_of_older_and_newer_programs_are_understood),
        cmocka_unit_test(the_device_and_any_warning_can_be_asked_for),
        cmocka_unit_test(a_large_output_has_the_same_bytes_at_any_alignment),
        cmocka_unit_test(no_tables_are_an_error),
        cmocka_unit_test(tables_that_run_out_of_device_memory_can_still_be_saved)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    free(j);
    idm_comm_destroy(comm);
    return failed;
}
