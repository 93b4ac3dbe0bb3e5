/* A file has the same bytes from any placement, and loads into any. A failed save loses nothing. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "checkpoint/reader.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/checkpoint/model.h"
#include "tests/support/ranks.h"

enum { RANKS = 4, CASES = 60, PATH_ROOM = 96 };

static char directory[] = "/tmp/idembed-checkpoint-XXXXXX", path[PATH_ROOM], partial[PATH_ROOM];

/* By the number of ranks less one, on the CPU and on CUDA. Other ranks have no comm. */
static idm_context *devices[RANKS][2];

static int fault(idm_status status, const idm_error *error) {
    if (status != IDM_OK) fprintf(stderr, "rank %d: %s\n", world_rank(), error->message);
    return status != IDM_OK;
}

/* The seed alone decides the tensors, and `placing` where they are. Their bytes add up to a few of
 * the smallest chunks, whose borders fall anywhere in a row. */
static model *draw_model(const idm_context *device, uint64_t seed, rng placing, bool converts) {
    model *m = model_create(device);
    rng r = {seed, 0};
    for (int64_t left = random_in(&r, 1, MOST_TENSORS); left > 0; left--) {
        const idm_dtype drawn = (idm_dtype)random_in(&r, IDM_FP32, IDM_FP64);
        idm_tensor t = {.kind = drawn == IDM_FP64 ? IDM_STATISTICS : IDM_WEIGHTS,
                        .dtype = drawn,
                        .on_host = drawn == IDM_FP64};
        t.cols = one_in(&r, 4) ? 1 : random_in(&r, 2, one_in(&r, 8) ? 3000 : 40);
        t.rows = random_in(&r, 1, one_in(&r, 2) ? 5 : 30000 / t.cols);
        t.is_vector = t.cols == 1;
        t.convertible = converts && drawn != IDM_FP64;
        if (t.convertible) t.dtype = (idm_dtype)random_in(&placing, IDM_FP32, IDM_BF16);
        model_add(m, t, drawn, (layout)random_in(&placing, WHOLE, LAYOUTS - 1), &placing);
    }
    return m;
}

static int save_and_check(model *m) {
    idm_error error;
    return fault(model_save(m, path, &error), &error) ||
           (world_rank() == 0 && model_file_faults(m, path));
}

static int load_and_check(model *m) {
    idm_error error;
    return fault(model_resume(m, path, &error), &error) || model_faults(m);
}

/* With the tensors' bytes, which are checked apart, the header makes up the file. */
static uint64_t header_digest(void) {
    idm_reader *reader = NULL;
    if (world_rank() != 0 || idm_reader_open(path, &reader, NULL) != IDM_OK) return 0;
    const uint64_t digest =
        idm_checksum_part(idm_stored_type_of(IDM_FP32), reader->header, 0, reader->header_bytes);
    idm_reader_close(reader);
    return digest;
}

static int try_case(uint64_t seed) {
    rng r = {seed + CASES, 0};
    const bool converts = one_in(&r, 3);
    uint64_t digest = 0;
    int faults = 0;
    for (int visit = 0; visit < 2; visit++) {
        const int64_t ranks = random_in(&r, 1, RANKS);
        const idm_context *device = devices[ranks - 1][random_in(&r, 0, 1)];
        const rng placing = {random_bits(&r), 0};
        if (device) {
            model *m = draw_model(device, seed, placing, visit == 1 && converts);
            if (visit == 0)
                model_fill(m);
            else
                faults += load_and_check(m);
            if (visit == 0 || !converts) faults += save_and_check(m);
            faults += visit == 1 && header_digest() != digest;
            digest = header_digest();
            model_destroy(m);
        }
    }
    return sum_over_ranks(faults);
}

static void any_placement_saves_one_file_that_any_other_loads(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < CASES; seed++)
        if (try_case(seed)) fail_msg("seed %d", (int)seed);
}

/* Two ranks move 8 MiB in a round. */
static void slices_and_copies_reach_over_rounds(void **state) {
    (void)state;
    int faults = 0;
    for (int saving = 1; saving >= 0 && world_rank() < 2; saving--) {
        rng r = {(uint64_t)saving, 0};
        model *m = model_create(devices[1][saving]);
        const idm_tensor vector = {.kind = IDM_STATE, .is_vector = true, .rows = 60001, .cols = 1};
        model_add(m, (idm_tensor){.rows = 55003, .cols = 37}, IDM_FP32, SLICED, &r);
        model_add(m, vector, IDM_FP32, COPIED, &r);
        model_add(m, (idm_tensor){.rows = 9, .cols = 21}, IDM_FP32, SLICED, &r);
        if (saving) model_fill(m);
        faults += saving ? save_and_check(m) : load_and_check(m);
        model_destroy(m);
    }
    assert_int_equal(sum_over_ranks(faults), 0);
}

/* One chunk for each of the four ranks, already saved. */
static model *saved_model(void) {
    rng r = {0, 0};
    model *m = model_create(devices[RANKS - 1][0]);
    model_add(m, (idm_tensor){.rows = 3000, .cols = 20}, IDM_FP32, SLICED, &r);
    model_fill(m);
    assert_int_equal(sum_over_ranks(save_and_check(m)), 0);
    return m;
}

static void assert_save_fails(model *m, const char *to, idm_status want, const char *part) {
    idm_error error = {""};
    const bool failed = model_save(m, to, &error) == want && strstr(error.message, part);
    if (!failed) fprintf(stderr, "rank %d: \"%s\"\n", world_rank(), error.message);
    const bool lost = world_rank() == 0 && (model_file_faults(m, path) || !access(partial, F_OK));
    assert_int_equal(sum_over_ranks(!failed || lost), 0);
}

static void a_rank_that_runs_out_of_room_leaves_the_old_file(void **state) {
    (void)state;
    model *m = saved_model();
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    /* Rank 0 fails within the header, and the last rank within its chunk. */
    static const rlim_t limits[RANKS] = {100, 4096, 4096, 200000};
    for (int rank = 0; rank < RANKS; rank++) {
        const struct rlimit low = {limits[rank], usual.rlim_max};
        if (rank == world_rank()) setrlimit(RLIMIT_FSIZE, &low);
        assert_save_fails(m, path, IDM_ERR_IO, "cannot write: File too large");
        setrlimit(RLIMIT_FSIZE, &usual);
    }
    model_destroy(m);
}

static void a_weight_that_is_not_finite_leaves_the_old_file(void **state) {
    (void)state;
    model *m = saved_model();
    const idm_tensor *t = &m->tensors[0];
    float *second_slice = m->slice_data[t->array][1];
    if (second_slice) second_slice[2999 * idm_min(t->slice_cols, 20 - t->slice_cols) + 1] = NAN;
    char place[64];
    snprintf(place, sizeof place, "not finite at row 2999, column %d", (int)t->slice_cols + 1);
    assert_save_fails(m, path, IDM_ERR_NUMERIC, place);
    model_destroy(m);
}

static void a_directory_that_is_missing_or_not_shared_is_named(void **state) {
    (void)state;
    model *m = saved_model();
    char other[PATH_ROOM + 16], stale[PATH_ROOM + 32];
    snprintf(other, sizeof other, "%s/missing/file", directory);
    assert_save_fails(m, other, IDM_ERR_IO, "cannot write on rank 0: No such file");
    assert_save_fails(m, world_rank() == 2 ? other : path, IDM_ERR_IO,
                      "on rank 2: No such file or directory; all ranks must share this directory");

    /* As on NFS, where the last partial file's name may still lead to the checkpoint. */
    snprintf(other, sizeof other, "%s/other", directory);
    snprintf(stale, sizeof stale, "%s.partial", other);
    if (world_rank() == 3 && link(path, stale) != 0) abort();
    assert_save_fails(m, world_rank() == 3 ? other : path, IDM_ERR_IO, "another partial file");
    if (world_rank() == 3) unlink(stale);
    model_destroy(m);
}

static void damage_in_any_ranks_chunk_is_refused_on_all(void **state) {
    (void)state;
    for (long offset = 5000; offset < 240000; offset += 66000) {
        model *m = saved_model();
        if (world_rank() == 0) {
            FILE *file = fopen(path, "r+b");
            fseek(file, offset, SEEK_SET);
            const int byte = fgetc(file);
            fseek(file, offset, SEEK_SET);
            fputc(byte ^ 1, file);
            fclose(file);
        }
        idm_error error = {""};
        const bool refused = model_resume(m, path, &error) == IDM_ERR_DATA &&
                             strstr(error.message, "'t0' does not match its checksum");
        assert_int_equal(sum_over_ranks(refused), RANKS);
        model_destroy(m);
    }
}

static void open_devices(void) {
    const bool gpu = idm_cuda_device_count(NULL) > 0;
    for (int ranks = 1; ranks <= RANKS; ranks++) {
        idm_comm *comm = first_ranks(ranks);
        for (int cuda = 0; comm && cuda < 2; cuda++) {
            const idm_context_options request = {.size = sizeof request,
                                                 .device = cuda && gpu ? "cuda" : "cpu",
                                                 .comm = "mpi",
                                                 .threads = 1};
            if (idm_context_create(comm, &request, &devices[ranks - 1][cuda], NULL)) abort();
        }
    }
}

static void close_devices(void) {
    for (int i = world_rank(); i < RANKS; i++) {
        idm_comm *comm = devices[i][0] ? devices[i][0]->comm : NULL;
        idm_context_destroy(devices[i][0]);
        idm_context_destroy(devices[i][1]);
        idm_comm_destroy(comm);
    }
}

int main(void) {
    start_ranks();
    if (world_rank() == 0 && !mkdtemp(directory)) abort();
    MPI_Bcast(directory, sizeof directory, MPI_CHAR, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "%s/file", directory);
    snprintf(partial, sizeof partial, "%s/file.partial", directory);
    open_devices();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_placement_saves_one_file_that_any_other_loads),
        cmocka_unit_test(slices_and_copies_reach_over_rounds),
        cmocka_unit_test(a_rank_that_runs_out_of_room_leaves_the_old_file),
        cmocka_unit_test(a_weight_that_is_not_finite_leaves_the_old_file),
        cmocka_unit_test(a_directory_that_is_missing_or_not_shared_is_named),
        cmocka_unit_test(damage_in_any_ranks_chunk_is_refused_on_all)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_devices();
    if (world_rank() == 0 && (unlink(path) != 0 || rmdir(directory) != 0)) abort();
    MPI_Finalize();
    return failed;
}
