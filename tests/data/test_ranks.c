/* Ranks, threads, pieces and spilling change neither the samples nor the errors. Each rank has its
 * own scratch directory, with the same files in it. */
#include <unistd.h>

#include "comm/comm.h"
#include "idembed/mpi.h"
#include "kernels/common/random.h"
#include "tests/data/fixture.h"

static idm_comm *world;
static char common_directory[4096]; /* rank 0's */

static const char *const sets[] = {"data.train=[d.csv, {path: d.csv, rows: [5, 50]}]",
                                   "data.validation={path: d.csv, rows: [0, 9]}",
                                   "data.test_fraction=0.2",
                                   "data.shuffle=true",
                                   "data.numeric_transform=standardize",
                                   NULL};

/* Sample i is on lines 2i + 2 and 2i + 3, unless `faults` has a line for it. */
enum { SAMPLES = 1500 };
static void write_samples(const char *const faults[SAMPLES]) {
    FILE *file = fopen("d.csv", "w");
    fputs("y,x,a,b,w\n", file);
    for (uint64_t i = 0; i < SAMPLES; i++) {
        const unsigned bits = (unsigned)idm_draw(5, i);
        if (faults[i])
            fprintf(file, "%s\n\n", faults[i]);
        else
            fprintf(file, "%u,%u.%ue%u,\"%x,\n#%u\",%u|%u,0.%u|2\n", bits % 2, bits % 977,
                    bits % 13, bits % 19, bits, bits % 7, bits % 50, bits % 47, bits % 99);
    }
    fclose(file);
}

typedef void check_fn(request how, const void *want);

static void in_every_setting(check_fn *check, const void *want) {
    static const int64_t piece_sizes[] = {300, 7000, 0};
    /* In memory; spilled at once; spilled midway; where ranks do not see each other's files. */
    const idm_data_options caches[] = {{0},
                                       {.memory_bytes = 1, .spill_directory = common_directory},
                                       {.memory_bytes = 30000, .spill_directory = common_directory},
                                       {.memory_bytes = 30000, .spill_directory = "."}};
    const int host = world->host;
    for (int64_t p = 0; p < IDM_COUNT_OF(piece_sizes); p++) {
        for (int64_t c = 0; c < IDM_COUNT_OF(caches); c++) {
            request how = {.sets = sets, .comm = world, .options = caches[c]};
            how.threads = 1 + (int)((p + c + world->rank) % 3);
            how.options.piece_bytes = piece_sizes[p];
            world->host = (p + c) % 2 && world->rank > 0 ? 1 : host; /* as if on two hosts */
            check(how, want);
        }
    }
    world->host = host;
}

static void check_digest(request how, const void *want) {
    assert_int_equal(digest_of(how), *(const uint64_t *)want);
}

static void samples_are_the_same_in_every_setting(void **state) {
    (void)state;
    write_samples((const char *[SAMPLES]){0});
    const uint64_t want = digest_of((request){.sets = sets});
    if (world->rank > 0) unlink("d.csv"); /* only rank 0 needs it */
    in_every_setting(check_digest, &want);
}

static void check_sides_and_kept_cells(request how, const void *want) {
    how.sets = SETS("data.test_fraction=0.2", "data.split_by=[y, a]");
    how.options.keep = SETS("b");
    how.options.keep_count = 1;
    data_set set = must_open(how);
    assert_int_equal(idm_data_digest(set.data), *(const uint64_t *)want);
    const idm_batch *batch = read_all(&set, IDM_TEST, 0);
    for (int64_t i = 0; i < batch->samples; i++) {
        const char *cell = NULL;
        idm_data_kept_cells(set.data, IDM_TEST, i, &cell);
        assert_int_equal(strtol(cell, NULL, 10), batch->ids[batch->offsets[2 * i + 1]]);
    }
    close_set(&set);
}

static void sides_and_kept_cells_are_the_same_in_every_setting(void **state) {
    (void)state;
    write_samples((const char *[SAMPLES]){0});
    data_set set =
        must_open((request){.sets = SETS("data.test_fraction=0.2", "data.split_by=[y, a]")});
    const uint64_t want = idm_data_digest(set.data);
    close_set(&set);
    in_every_setting(check_sides_and_kept_cells, &want);
}

static void check_message(request how, const void *want) { assert_refused(how, want); }

static void the_first_fault_is_reported_in_every_setting(void **state) {
    (void)state;
    const char *faults[SAMPLES] = {[1499] = "1,0,\"open,,"};
    write_samples(faults);
    in_every_setting(check_message, "d.csv:3000: a quote is not closed");
    faults[1100] = "1,0,p,50,1";
    faults[1108] = faults[1400] = "7,0,p,,";
    write_samples(faults);
    in_every_setting(check_message, "d.csv:2202: column 4 (b): '50' is out of range");
    faults[1099] = "-1,0,p,,";
    write_samples(faults);
    in_every_setting(check_message, "d.csv:2200: column 1 (y): the label is -1");
    unlink("d.csv");
    in_every_setting(check_message, "cannot open d.csv");
}

static void one_ranks_cache_failure_reaches_all(void **state) {
    (void)state;
    write_samples((const char *[SAMPLES]){0});
    const char *directory = world->rank == world->size - 1 ? "d.csv/cache" : common_directory;
    data_set set = try_open(
        (request){.comm = world, .options = {.memory_bytes = 1, .spill_directory = directory}});
    assert_int_equal(set.status, IDM_ERR_IO);
    assert_non_null(
        strstr(set.error.message, "cannot create the cache of parsed data in d.csv/cache"));
    close_set(&set);
}

static int set_up(void **state) {
    if (enter_scratch(state) != 0 || !getcwd(common_directory, sizeof common_directory)) return -1;
    return MPI_Bcast(common_directory, sizeof common_directory, MPI_CHAR, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    setenv("CMOCKA_TEST_ABORT", "1",
           1); /* a rank that went on alone would leave the rest waiting */
    if (idm_comm_create_mpi(MPI_COMM_WORLD, &world, NULL) != IDM_OK) return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_are_the_same_in_every_setting),
        cmocka_unit_test(sides_and_kept_cells_are_the_same_in_every_setting),
        cmocka_unit_test(the_first_fault_is_reported_in_every_setting),
        cmocka_unit_test(one_ranks_cache_failure_reaches_all)};
    const int failures = cmocka_run_group_tests(tests, set_up, leave_scratch);
    idm_comm_destroy(world);
    MPI_Finalize();
    return failures;
}
