/* The cache beside a plain array of all rows, on the CPU and on CUDA. */
#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "store/cached_shard.h"
#include "tests/support/testing.h"

enum { MOST_IDS = 200, LOOKUPS = 3, DRAW_KEY = 5 };

static idm_error error;
static char directory[] = "/tmp/idembed-cache-test-XXXXXX";

typedef struct lookup {
    idm_lease lease;
    int64_t count, rows[MOST_IDS], slots[MOST_IDS];
} lookup;

typedef struct rig {
    rng random;
    idm_context *context;
    idm_staging staging;
    idm_cache *cache;
    idm_cached_shard *cached;
    idm_shard shard;
    int64_t bytes[IDM_MAX_ROW_ARRAYS];
    char *expected[IDM_MAX_ROW_ARRAYS];
    lookup lookups[LOOKUPS];
} rig;

/* A bf16 shard of an odd dim has records that are not aligned, as row-wise Adagrad's state is. */
static void open_rig(rig *r, const char *device, const char *place, int64_t rows, int64_t slots,
                     bool keyed) {
    const idm_context_options options = {.size = sizeof options, .device = device, .threads = 2};
    const int64_t dim = slots % 2 ? 7 : 16;
    const idm_dtype dtype = slots % 2 ? IDM_BF16 : IDM_FP32;
    *r = (rig){.random = {(uint64_t)(rows + slots), 0},
               .shard = {.rows = keyed ? 0 : rows,
                         .dim = dim,
                         .dtype = dtype,
                         .first_row = 2,
                         .row_step = 3,
                         .has_zero_row = keyed},
               .bytes = {dim * idm_dtype_bytes(dtype), slots % 2 ? 4 : 4 * dim, 0}};
    assert_ok(idm_context_create(NULL, &options, &r->context, &error));
    idm_staging_init(&r->staging, r->context);
    assert_ok(idm_cache_create(&r->staging, place, &r->cache, &error));
    assert_ok(idm_cache_add(r->cache, &r->shard, r->bytes,
                            slots * (idm_round_up(r->bytes[0], 4) + r->bytes[1]), &r->cached,
                            &error));
    for (int a = 0; a < 2; a++) r->expected[a] = calloc((size_t)rows, (size_t)r->bytes[a]);
    if (keyed) {
        assert_ok(idm_cached_grow(r->cached, rows / 2, &error));
        return;
    }
    idm_cached_draw(r->cached, DRAW_KEY, 0.25f, 0.5f);
    idm_backend *backend = r->context->backend;
    void *drawn = backend->ops->allocate(backend, rows * r->bytes[0]);
    backend->ops->fill(backend, &(idm_fill_args){drawn, rows, dim, dim, 2, 3, DRAW_KEY, 0.5f, dtype,
                                                 .center = 0.25f});
    backend->ops->download(backend, r->expected[0], drawn, rows * r->bytes[0]);
    assert_ok(backend->ops->synchronize(backend, &error));
    backend->ops->release(backend, drawn);
}

static void close_rig(rig *r) {
    idm_cache_destroy(r->cache);
    idm_staging_release(&r->staging);
    idm_context_destroy(r->context);
    for (int a = 0; a < 2; a++) free(r->expected[a]);
}

static char *in_slot(const rig *r, int array, int64_t slot) {
    return (char *)(array ? r->shard.state[0] : r->shard.weights) + slot * r->bytes[array];
}

static void expect_in_slots(const rig *r, const lookup *l) {
    idm_backend *backend = r->context->backend;
    static char found[2][MOST_IDS][64];
    backend->ops->stream_wait(backend, r->staging.routing);
    for (int64_t i = 0; i < l->count; i++)
        for (int a = 0; a < 2; a++)
            backend->ops->download(backend, found[a][i], in_slot(r, a, l->slots[i]), r->bytes[a]);
    assert_ok(backend->ops->synchronize(backend, &error));
    for (int64_t i = 0; i < l->count; i++)
        for (int a = 0; a < 2; a++)
            assert_memory_equal(found[a][i], r->expected[a] + l->rows[i] * r->bytes[a],
                                (size_t)r->bytes[a]);
}

/* Half of the ids name a few hot rows. */
static idm_status fetch(rig *r, lookup *l, int64_t count, bool trains) {
    static const idm_named_id ids[MOST_IDS];
    idm_cache_end_lease(r->cache, &l->lease);
    l->count = count;
    for (int64_t i = 0; i < count; i++)
        l->rows[i] = random_in(&r->random, 0, one_in(&r->random, 2) ? 9 : r->shard.rows - 1);
    const idm_wanted_rows wanted = {count, ids, l->rows, &r->cached, l->slots};
    if (one_in(&r->random, 2)) idm_cache_announce(r->cache, &wanted, 1, &l->lease);
    return idm_cache_fetch(r->cache, &wanted, 1, trains ? &l->lease : NULL, &error);
}

static char *change(rig *r, int array, int64_t row) {
    char *value = r->expected[array] + row * r->bytes[array];
    for (int64_t i = 0; i < r->bytes[array]; i++) value[i] = (char)random_bits(&r->random);
    return value;
}

/* The uploads are left queued, as a GPU's update is. */
static void update(rig *r) {
    idm_backend *backend = r->context->backend;
    for (lookup *l = r->lookups; l < r->lookups + LOOKUPS; l++)
        if (l->lease.since) expect_in_slots(r, l);
    for (lookup *l = r->lookups; l < r->lookups + LOOKUPS; l++)
        for (int64_t i = 0; l->lease.since && i < l->count; i++)
            for (int a = 0; a < 2 && l->rows[i] > 0; a++)
                backend->ops->upload(backend, in_slot(r, a, l->slots[i]), change(r, a, l->rows[i]),
                                     r->bytes[a]);
    for (int i = 0; i < LOOKUPS; i++) idm_cache_end_lease(r->cache, &r->lookups[i].lease);
}

static void expect_all_rows(const rig *r) {
    for (int a = 0; a < 2; a++) {
        const size_t bytes = (size_t)(r->shard.rows * r->bytes[a]);
        const idm_row_values all = {a, NULL, 0, r->shard.rows, malloc(bytes)};
        assert_ok(idm_cached_access(r->cached, &all, false, &error));
        assert_memory_equal(all.values, r->expected[a], bytes);
        free(all.values);
    }
}

static void write_some_rows(rig *r) {
    assert_ok(idm_staging_drain(&r->staging, &error));
    const int array = (int)random_in(&r->random, 0, 1);
    const int64_t first = random_in(&r->random, 1, r->shard.rows - 1),
                  count = random_in(&r->random, 1, idm_min(r->shard.rows - first, 300));
    for (int64_t row = first; row < first + count; row++)
        if (one_in(&r->random, 2)) change(r, array, row);
    const idm_row_values some = {array, NULL, first, count,
                                 r->expected[array] + first * r->bytes[array]};
    assert_ok(idm_cached_access(r->cached, &some, true, &error));
}

static void play(const char *device, const char *place, int64_t rows, int64_t slots, bool keyed) {
    rig r;
    open_rig(&r, device, place, rows, slots, keyed);
    enum { TURNS = 150, IDS = 40 };
    for (int turn = 0; turn < TURNS; turn++) {
        lookup *l = &r.lookups[random_in(&r.random, 0, LOOKUPS - 1)];
        assert_ok(fetch(&r, l, random_in(&r.random, 0, IDS), !one_in(&r.random, 4)));
        expect_in_slots(&r, l);
        if (turn % 3 == 0 || one_in(&r.random, 2)) update(&r);
        if (one_in(&r.random, 10)) write_some_rows(&r);
        if (one_in(&r.random, 50)) expect_all_rows(&r);
        if (keyed && turn == TURNS / 2) assert_ok(idm_cached_grow(r.cached, rows, &error));
    }
    expect_all_rows(&r);
    /* Only the rows of the lookups in flight may take a cache past its budget. */
    assert_in_range(r.cached->slots, 1, (uint64_t)idm_max(slots, (int64_t)5 * IDS));
    close_rig(&r);
}

static void every_row_keeps_its_value_in_a_cache_of_any_size(void **state) {
    (void)state;
    const int64_t sizes[] = {0, 33, 256, 401, 6000};
    for (int i = 0; i < IDM_COUNT_OF(sizes); i++) {
        play("cpu", directory, i == 3 ? 200000 : 5000, sizes[i], false);
        play("cpu", directory, 5000, sizes[i], true);
        play("cuda", i % 2 ? directory : NULL, 5000, sizes[i], i > 2);
    }
}

static void stop_files_at(rlim_t bytes) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

static void rows_that_never_changed_are_never_written(void **state) {
    (void)state;
    rig r;
    open_rig(&r, "cpu", directory, 5000, 64, false);
    idm_status status = IDM_OK;
    stop_files_at(0);
    for (int turn = 0; turn < 50 && status == IDM_OK; turn++)
        status = fetch(&r, r.lookups, 40, false);
    const idm_row_values same = {0, NULL, 0, 5000, r.expected[0]};
    if (status == IDM_OK) status = idm_cached_access(r.cached, &same, true, &error);
    stop_files_at(RLIM_INFINITY);
    assert_ok(status);
    expect_all_rows(&r);
    close_rig(&r);
}

static void a_full_disk_is_an_error_that_loses_no_row(void **state) {
    (void)state;
    rig r;
    open_rig(&r, "cpu", directory, 5000, 256, false);
    idm_status status = IDM_OK;
    stop_files_at(300000);
    for (int turn = 0; turn < 200 && status == IDM_OK; turn++) {
        status = fetch(&r, r.lookups, 100, true);
        if (status == IDM_OK) update(&r);
    }
    stop_files_at(RLIM_INFINITY);
    assert_int_equal(status, IDM_ERR_IO);
    assert_contains(error.message, directory);
    expect_all_rows(&r);
    assert_ok(fetch(&r, r.lookups, 100, true));
    update(&r);
    expect_all_rows(&r);

    DIR *listing = opendir(directory);
    assert_non_null(listing);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        assert_int_equal(entry->d_name[0], '.');
    if (listing) closedir(listing);
    close_rig(&r);
}

int main(void) {
    signal(SIGXFSZ, SIG_IGN);
    if (!mkdtemp(directory)) return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_keeps_its_value_in_a_cache_of_any_size),
        cmocka_unit_test(rows_that_never_changed_are_never_written),
        cmocka_unit_test(a_full_disk_is_an_error_that_loses_no_row)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return rmdir(directory) != 0 || failed;
}
