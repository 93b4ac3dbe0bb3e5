/* What keyed tables cost and refuse: memory on an endless stream, launches and collectives in a
 * step, a lack of memory, and limits that make no sense. */
#include "comm/comm.h"
#include "idembed/lookup.h"
#include "tests/standin/standin.h"
#include "tests/support/ranks.h"

enum { MOST_TABLES = 12, DIM = 16, MOST_IDS = 40000 };

static idm_error error;

/* An allocator that counts, and gives no piece of more than `limit` bytes. */
typedef struct pool {
    int64_t used, limit;
} pool;

static void *take(void *state, idm_memory_kind kind, int64_t bytes, void *stream) {
    (void)kind, (void)stream;
    pool *p = state;
    void *memory = NULL;
    if (bytes > p->limit ||
        posix_memalign(&memory, IDM_ALLOCATION_ALIGNMENT, bytes + IDM_ALLOCATION_ALIGNMENT) != 0)
        return NULL;
    p->used += *(int64_t *)memory = bytes;
    return (char *)memory + IDM_ALLOCATION_ALIGNMENT;
}

static void give_back(void *state, idm_memory_kind kind, void *memory) {
    (void)kind;
    void *start = (char *)memory - IDM_ALLOCATION_ALIGNMENT;
    ((pool *)state)->used -= *(int64_t *)start;
    free(start);
}

typedef struct rig {
    idm_comm *comm;
    idm_context *context;
    idm_tables *tables;
    int64_t table_count, samples;
    int64_t stride; /* unless it is 0, keys lie so far apart, modulo MOST_IDS */
} rig;

typedef struct wish {
    idm_table table; /* its limits are those of all tables */
    int64_t table_count, samples;
    const char *device, *sharding;
    pool *memory;
} wish;

static idm_status open_rig(rig *g, wish w) {
    static const char *const names[MOST_TABLES] = {"a", "b", "c", "d", "e", "f",
                                                   "g", "h", "i", "j", "k", "l"};
    idm_table tables[MOST_TABLES];
    idm_feature features[MOST_TABLES];
    for (int64_t t = 0; t < w.table_count; t++) {
        tables[t] = w.table;
        tables[t].size = sizeof *tables, tables[t].name = names[t], tables[t].dim = DIM;
        features[t] = (idm_feature){sizeof *features, .table = t};
    }
    const idm_tables_config config = {sizeof config, tables,      w.table_count,         features,
                                      w.table_count, IDM_ADAGRAD, .max_batch = w.samples};
    const idm_allocator allocator = {sizeof allocator, take, give_back, NULL, w.memory};
    const idm_context_options request = {.size = sizeof request,
                                         .device = w.device ? w.device : "cpu",
                                         .threads = 2,
                                         .allocator = w.memory ? &allocator : NULL};
    const idm_tables_options options = {sizeof options, .sharding = w.sharding};
    *g = (rig){first_ranks(2), .table_count = w.table_count, .samples = w.samples};
    assert_ok(idm_context_create(g->comm, &request, &g->context, &error));
    return idm_tables_create_in(g->context, &config, &options, &g->tables, &error);
}

static void close_rig(rig *g) {
    idm_tables_destroy(g->tables);
    idm_context_destroy(g->context);
    idm_comm_destroy(g->comm);
}

static float vectors[MOST_IDS * DIM];

/* Every table's samples have the keys from `first_key` on, each `repeats` times. */
static idm_status look_up(const rig *g, int64_t first_key, int64_t repeats, bool inference_only) {
    static int64_t offsets[MOST_IDS + 1], ids[MOST_IDS];
    int64_t first = 0, count = 0;
    assert_ok(idm_tables_share(g->tables, g->samples, &first, &count, &error));
    for (int64_t i = 0; i < count * g->table_count; i++) {
        ids[i] = first_key + (first + i / g->table_count) / repeats;
        if (g->stride) ids[i] = (first_key + (first + i) * g->stride) % MOST_IDS;
        offsets[i + 1] = i + 1;
    }
    const idm_tables_input input = {sizeof input, g->samples,
                                    offsets,      count * g->table_count,
                                    ids,          .inference_only = inference_only};
    return idm_tables_forward(g->tables, &input, vectors, IDM_ON_HOST, &error);
}

static void train(const rig *g, int64_t first_key, int64_t repeats) {
    assert_ok(look_up(g, first_key, repeats, false));
    assert_ok(idm_tables_backward(g->tables, vectors, IDM_ON_HOST, 0.1, &error));
}

static idm_key_counts counts_of(const rig *g) {
    idm_key_counts counts[MOST_TABLES];
    assert_ok(idm_tables_key_counts(g->tables, counts, &error));
    return counts[0];
}

static void an_endless_stream_takes_bounded_memory(void **state) {
    (void)state;
    const idm_table tables[] = {{.keyed = true, .admit_after = 2, .max_rows = 300},
                                {.keyed = true, .admit_after = 2, .evict_after = 3},
                                {.keyed = true}};
    for (int i = 0; i < 3; i++) {
        pool memory = {.limit = INT64_MAX};
        rig g;
        assert_ok(open_rig(&g, (wish){tables[i], 2, 128, .sharding = "row", .memory = &memory}));
        int64_t settled = 0;
        for (int64_t step = 0; step < 200; step++) {
            if (step == 60) settled = memory.used;
            /* The last table is only read, but not as inference_only. */
            if (i < 2)
                train(&g, step * 128, 1 + step % 2);
            else
                assert_ok(look_up(&g, step * 128, 1, false));
        }
        const idm_key_counts counts = counts_of(&g);
        /* The later steps bring keys whose rows would take 2 MB. */
        assert_in_range(sum_over_ranks((int)(memory.used - settled)), 0, 40000);
        assert_int_equal(counts.rows, i == 0 ? 300 : i == 1 ? 128 : 0);
        assert_int_equal(counts.waiting, i == 0 ? 300 : i == 1 ? 128 : 0);
        close_rig(&g);
    }
}

/* The arrays pass from the heap to mappings, and the threads share every pass. */
static void rows_keep_their_values_as_a_table_grows(void **state) {
    (void)state;
    static float before[MOST_IDS * DIM];
    rig g;
    assert_ok(open_rig(&g, (wish){{.keyed = true}, 1, MOST_IDS, .sharding = "table"}));
    train(&g, -MOST_IDS, 1);
    assert_ok(look_up(&g, -MOST_IDS, 1, true));
    memcpy(before, vectors, sizeof before);
    for (int64_t step = 0; step < 4; step++) train(&g, step * MOST_IDS, 1);
    assert_ok(look_up(&g, -MOST_IDS, 1, true));
    const idm_key_counts counts = counts_of(&g);
    assert_int_equal(sum_over_ranks(memcmp((char *)before, (char *)vectors, sizeof before) != 0),
                     0);
    assert_int_equal(counts.rows, 5 * MOST_IDS);
    assert_int_equal(counts.inference_unknown_ids, 0);
    close_rig(&g);
}

static int64_t last_steps[MOST_IDS]; /* by key, or 0 */

static int newest_first(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    if (last_steps[a] != last_steps[b]) return last_steps[a] > last_steps[b] ? -1 : 1;
    return idm_draw(0, a) > idm_draw(0, b) ? -1 : 1;
}

/* Hundreds of pages, whose rows are at first of one age, and then of many. */
static void a_large_table_loses_exactly_its_oldest_rows(void **state) {
    (void)state;
    enum { MAX_ROWS = 20000, STEPS = 40 };
    static int64_t keys[MOST_IDS];
    rng r = {5, 0};
    rig g;
    const idm_table table = {.keyed = true, .max_rows = MAX_ROWS};
    assert_ok(open_rig(&g, (wish){table, 1, MOST_IDS, .sharding = "row"}));
    for (int64_t key = 0; key < MOST_IDS; key++) keys[key] = key;
    for (int64_t step = 1; step <= STEPS; step++) {
        g.samples = random_in(&r, 1, step < 5 ? 9000 : one_in(&r, 2) ? 100 : 5000);
        g.stride = step < 5 ? 1 : 7919;
        const int64_t first = step < 5 ? (step - 1) * 9000 : random_in(&r, 0, MOST_IDS - 1);
        train(&g, first, 1);
        for (int64_t i = 0; i < g.samples; i++)
            last_steps[(first + i * g.stride) % MOST_IDS] = step;
        qsort(keys, MOST_IDS, sizeof *keys, newest_first);
        for (int64_t i = MAX_ROWS; i < MOST_IDS; i++) last_steps[keys[i]] = 0;
    }
    g.samples = MOST_IDS, g.stride = 1;
    assert_ok(look_up(&g, 0, 1, true));
    int64_t first = 0, count = 0;
    int faults = 0;
    assert_ok(idm_tables_share(g.tables, MOST_IDS, &first, &count, &error));
    for (int64_t i = 0; i < count; i++)
        faults += (vectors[i * DIM] != 0.0f) != (last_steps[first + i] != 0);
    assert_true(counts_of(&g).evicted > MAX_ROWS / 2);
    assert_int_equal(sum_over_ranks(faults), 0);
    close_rig(&g);
}

static void a_step_costs_the_same_at_any_table_count(void **state) {
    (void)state;
    const idm_table table = {.keyed = true, .admit_after = 2, .max_rows = 40};
    int64_t launches[2], collectives[2];
    for (int i = 0; i < 2; i++) {
        rig g;
        assert_ok(open_rig(&g, (wish){table, i ? MOST_TABLES : 2, 128, "cuda", .sharding = "row"}));
        for (int step = 0; step < 4; step++) {
            launches[i] = -idm_standin_counts_so_far().launches;
            collectives[i] = -g.comm->collectives;
            train(&g, 0, 4);
        }
        launches[i] += idm_standin_counts_so_far().launches;
        collectives[i] += g.comm->collectives;
        close_rig(&g);
    }
    /* The sort takes a pass more for the shards' bits. */
    assert_int_equal(sum_over_ranks(launches[1] > launches[0] + 4 || launches[0] == 0), 0);
    assert_int_equal(collectives[0], collectives[1]);
}

static void one_rank_without_memory_is_one_error_on_all(void **state) {
    (void)state;
    pool memory = {.limit = INT64_MAX};
    rig g;
    assert_ok(open_rig(&g, (wish){{.keyed = true}, 1, 512, .sharding = "row", .memory = &memory}));
    int64_t steps = 0;
    for (; steps < 3; steps++) train(&g, steps * 512, 1);
    if (world_rank() == 1) memory.limit = 400000;
    for (; steps < 99 && look_up(&g, steps * 512, 1, false) == IDM_OK; steps++)
        assert_ok(idm_tables_backward(g.tables, vectors, IDM_ON_HOST, 0.1, &error));
    assert_int_equal(look_up(&g, steps * 512, 1, false), IDM_ERR_NOMEM);
    assert_contains(error.message, "table 'a' cannot grow to");
    assert_ok(look_up(&g, 0, 1, true));
    assert_int_equal(counts_of(&g).rows, steps * 512);
    assert_int_equal(counts_of(&g).inference_unknown_ids, 0);
    memory.limit = INT64_MAX;
    train(&g, steps * 512, 1);
    assert_int_equal(counts_of(&g).rows, (steps + 1) * 512);
    close_rig(&g);
    assert_int_equal(memory.used, 0);
}

static void senseless_limits_are_refused(void **state) {
    (void)state;
    const struct {
        idm_table table;
        const char *message;
    } cases[] = {{{.keyed = true, .rows = 5}, "rows is 5, must be 0 for a keyed table"},
                 {{.rows = 5, .max_rows = 5}, "only a keyed table has"},
                 {{.keyed = true, .admit_after = -1}, "admit_after is -1"},
                 {{.keyed = true, .evict_after = -1}, "evict_after is -1"},
                 {{.keyed = true, .max_rows = -1}, "max_rows is -1"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rig g;
        assert_int_equal(open_rig(&g, (wish){cases[i].table, 1, 64, .device = "cpu"}),
                         IDM_ERR_INVALID);
        assert_contains(error.message, cases[i].message);
        close_rig(&g);
    }
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_endless_stream_takes_bounded_memory),
        cmocka_unit_test(rows_keep_their_values_as_a_table_grows),
        cmocka_unit_test(a_large_table_loses_exactly_its_oldest_rows),
        cmocka_unit_test(a_step_costs_the_same_at_any_table_count),
        cmocka_unit_test(one_rank_without_memory_is_one_error_on_all),
        cmocka_unit_test(senseless_limits_are_refused)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
