/* Parts that one rank holds add up to the reference's bytes, however the ranks share them. */
#include "kernels/cuda/cuda_backend.h"
#include "tables/tables.h"
#include "tests/support/ranks.h"
#include "tests/tables/caller.h"

enum { MOST_RANKS = 4, PLANS = SHARDINGS + 1, UPDATES = 3, MOST_LOOKUPS = MOST_STEPS + 1 };

static idm_error error;

/* Collective calls fail on all ranks alike. */
#define MUST(call)                                                                                 \
    do {                                                                                           \
        if ((call) != IDM_OK) fail_msg("%s", error.message);                                       \
    } while (0)

/* The last plan takes several routes at once. */
static idm_tables_options options_of(int engine, int plan, int ranks) {
    static const idm_placement mixed[TABLES] = {{IDM_SHARD_COLUMN, 0, 4, 0},
                                                {IDM_SHARD_REPLICATED, 0, 0, 0},
                                                {IDM_SHARD_ROW, 0, 0, 0},
                                                {IDM_SHARD_TABLE, 0, 0, 0}};
    static const idm_placement whole[TABLES] = {{IDM_SHARD_TABLE, 0, 0, 0},
                                                {IDM_SHARD_ROW, 0, 0, 0},
                                                {IDM_SHARD_REPLICATED, 0, 0, 0},
                                                {IDM_SHARD_TABLE, 0, 0, 0}};
    idm_tables_options options = job_options(engine, plan, ranks);
    if (plan < SHARDINGS) return options;
    options.sharding = NULL;
    options.placements = ranks > 1 ? mixed : whole;
    return options;
}

/* The ranks take equal runs of the parts, and each brings one batch of its run to every lookup.
 * Lists this rank's, and returns the number of lookups. */
static int share_steps(const job *j, int ranks, const job_step **mine) {
    int64_t parts = 0, part_index[MOST_STEPS];
    for (int i = 0; i < j->step_count; i++) {
        parts += i == 0 || j->steps[i].part != j->steps[i - 1].part;
        part_index[i] = parts - 1;
    }
    int taken[MOST_RANKS] = {0}, lookups = 0;
    for (int i = 0; i < j->step_count; i++) {
        const int64_t rank = part_index[i] * ranks / parts;
        if (rank == world_rank()) mine[taken[rank]] = &j->steps[i];
        lookups = (int)idm_max(lookups, ++taken[rank]);
    }
    return lookups;
}

static caller *create_caller(idm_tables *tables, const job *j, const job_step *step, rng *r) {
    static const job_step none = {.part = -1};
    const int64_t draw = random_in(r, 0, 1000) + 5 * (int64_t)world_rank();
    caller_layout layout = {(caller_bounds)(draw % 3), draw / 3 % 2, (idm_place)(draw / 6 % 2),
                            MOST_STRIDE};
    if (tables->unchecked) layout = (caller_layout){OFFSETS, false, IDM_ON_DEVICE, MOST_STRIDE};
    caller *c = caller_create(tables, j, step ? step : &none, NULL, layout);
    c->input.gradient_stays = tables->unchecked || draw / 12 % 2;
    return c;
}

static int forward(idm_lookup *lookup, caller *c, bool fused) {
    float *out = c->input.batch > 0 ? c->at->out : NULL;
    if (fused) {
        MUST(idm_lookup_distribute_and_forward(lookup, &c->input, out, c->place, &error));
    } else {
        MUST(idm_lookup_distribute(lookup, &c->input, &error));
        MUST(idm_lookup_forward(lookup, out, c->place, &error));
    }
    if (!c->tables->unchecked) caller_spoil_input(c);
    return !CALLER_MATCHES(c, out);
}

static int backward(const job *j, idm_lookup *lookup, caller *c, bool weights, bool updates) {
    const bool any = c->input.batch > 0;
    const float *gradient = any ? c->at->gradient : NULL;
    if (weights)
        MUST(idm_lookup_want_weight_gradient(lookup, any ? c->at->weight_gradient : NULL, c->place,
                                             &error));
    MUST(updates
             ? idm_lookup_backward_and_update(lookup, gradient, c->place, j->lrs, TABLES, &error)
             : idm_lookup_backward(lookup, gradient, c->place, &error));
    const int faults = weights && !CALLER_MATCHES(c, weight_gradient);
    memset(c->host.gradient, 0xff, sizeof c->host.gradient);
    if (!c->input.gradient_stays) CALLER_SEND(c, gradient);
    return faults;
}

/* The lookups come in a random order, and sometimes with one in which no rank has samples. */
static int take_update(const job *j, idm_tables *tables, idm_lookup *const *lookups, int ranks,
                       rng *r) {
    const job_step *mine[MOST_LOOKUPS] = {NULL};
    caller *callers[MOST_LOOKUPS] = {NULL};
    const int count = share_steps(j, ranks, mine) + (random_in(r, 0, 3) == 0);
    if (count == 0) return 1; /* every job has a step */
    const int64_t first = random_in(r, 0, count - 1), fused = random_in(r, 0, 1);
    int faults = 0;
    for (int i = 0; i < count; i++) {
        callers[i] = create_caller(tables, j, mine[(first + i) % count], r);
        faults += forward(lookups[i], callers[i], random_in(r, 0, 2) > 0);
    }
    for (int i = count - 1; i >= 0; i--)
        faults += backward(j, lookups[i], callers[i], !j->config.row_per_id && random_in(r, 0, 1),
                           fused && i == 0);
    if (!fused) MUST(idm_tables_update(tables, j->lrs, TABLES, &error));
    uint64_t digest = 0;
    int64_t wrong_values = 0;
    MUST(idm_tables_digest(tables, &digest, &error));
    const float tolerance = tables->nondeterminism.atomics ? 0x1p-8f : 0.0f;
    MUST(job_compare_rows(j, &j->steps[0], tables, tolerance, &wrong_values, &error));
    for (int i = 0; i < count; i++) caller_destroy(callers[i]);
    return faults + (tolerance == 0.0f && digest != j->digest) + (int)wrong_values;
}

static int run_updates(job *const *jobs, int ranks, idm_tables_options options, uint64_t seed) {
    idm_comm *comm = first_ranks(ranks);
    if (!comm) return 0;
    rng r = {seed, 0};
    idm_tables *tables = NULL;
    idm_lookup *lookups[MOST_LOOKUPS] = {NULL};
    int faults = 0;
    MUST(idm_tables_create(&jobs[0]->config, comm, &options, &tables, &error));
    MUST(idm_tables_trace(tables, NULL, &error));
    for (int i = 0; i <= jobs[0]->step_count; i++)
        MUST(idm_lookup_create(tables, jobs[0]->config.row_per_id ? 0 : MOST_STRIDE, &lookups[i],
                               &error));
    /* In the nondeterministic mode, only the first update has known vectors. */
    for (int update = 0; update < (options.nondeterministic ? 1 : UPDATES); update++)
        faults += take_update(jobs[update], tables, lookups, ranks, &r);
    if (faults)
        fprintf(stderr, "seed %d, rank %d of %d, %s over %s, by %s: %d faults\n", (int)seed,
                world_rank(), ranks, options.device, options.comm,
                options.sharding ? options.sharding : "placements", faults);
    idm_tables_destroy(tables);
    idm_comm_destroy(comm);
    return faults;
}

/* Every plan runs on the CPU with 1, 4, and 2 or 3 ranks. Two of them take a turn on CUDA. */
static void run_everywhere(const job_place *places, int count, bool per_id, uint64_t seed) {
    job *jobs[UPDATES];
    for (int i = 0; i < UPDATES; i++)
        jobs[i] = job_create_parts(places, count, seed, i + 1, per_id);
    int faults = 0;
    for (int plan = 0; plan < PLANS; plan++) {
        const int turn = (int)(((uint64_t)plan + seed) % PLANS);
        const int ranks[] = {1, MOST_RANKS, 2 + turn % 2};
        for (int i = 0; i < 3; i++)
            faults += sum_over_ranks(run_updates(jobs, ranks[i], options_of(0, plan, ranks[i]),
                                                 seed * 100 + (uint64_t)(plan * 3 + i)));
        const int on_cuda = plan == PLANS - 1 && turn == 1 ? 1 : 3;
        if (turn < 2)
            faults += sum_over_ranks(
                run_updates(jobs, on_cuda, options_of(1 + turn, plan, on_cuda), seed));
    }
    for (int i = 0; i < UPDATES; i++) free(jobs[i]);
    assert_int_equal(faults, 0);
}

/* With 3 or 4 ranks these are one lookup. The tree adds the last two first. */
static const job_place three_parts[] = {{3, 0}, {4, 2}, {6, 1}};

static const job_place six_parts[] = {{0, 0}, {1, 0}, {2, 1}, {2, 2},
                                      {2, 3}, {3, 0}, {4, 0}, {5, 0}};

static void a_part_for_each_rank_follows_the_tree_over_parts(void **state) {
    (void)state;
    run_everywhere(three_parts, IDM_COUNT_OF(three_parts), false, 5);
    run_everywhere(three_parts, IDM_COUNT_OF(three_parts), true, 2);
}

static void so_do_parts_that_the_lookups_interleave(void **state) {
    (void)state;
    run_everywhere(six_parts, IDM_COUNT_OF(six_parts), false, 1);
    run_everywhere(six_parts, IDM_COUNT_OF(six_parts), true, 4);
}

static void so_do_unchecked_tables_and_nearly_the_nondeterministic_mode(void **state) {
    (void)state;
    int faults = 0;
    for (int per_id = 0; per_id < 2; per_id++) {
        job *jobs[UPDATES];
        for (int i = 0; i < UPDATES; i++)
            jobs[i] = job_create_parts(six_parts, IDM_COUNT_OF(six_parts), 7, i + 1, per_id);
        for (int ranks = 1; ranks <= 3; ranks += 2) {
            idm_tables_options options = options_of(per_id * (ranks - 1), PLANS - 1, ranks);
            options.unchecked = true;
            faults += sum_over_ranks(run_updates(jobs, ranks, options, 7));
            options.nondeterministic = "atomics";
            if (!per_id) faults += sum_over_ranks(run_updates(jobs, ranks, options, 8));
        }
        for (int i = 0; i < UPDATES; i++) free(jobs[i]);
    }
    assert_int_equal(faults, 0);
}

static void a_steady_step_takes_five_collectives(void **state) {
    (void)state;
    job *j = job_create_parts(three_parts, IDM_COUNT_OF(three_parts), 5, 2, false);
    idm_comm *comm = first_ranks(MOST_RANKS);
    for (int plan = 0; plan < 2; plan++) {
        const idm_tables_options options = options_of(0, plan, MOST_RANKS);
        const job_step *mine[MOST_LOOKUPS] = {NULL};
        idm_tables *tables = NULL;
        idm_lookup *lookup = NULL;
        rng r = {0, 0};
        int64_t before = 0;
        share_steps(j, MOST_RANKS, mine);
        MUST(idm_tables_create(&j->config, comm, &options, &tables, &error));
        MUST(idm_lookup_create(tables, MOST_STRIDE, &lookup, &error));
        for (int step = 0; step < 2; step++) {
            caller *c = create_caller(tables, j, mine[0], &r);
            before = comm->collectives;
            forward(lookup, c, true);
            backward(j, lookup, c, false, true);
            caller_destroy(c);
        }
        assert_int_equal(sum_over_ranks(comm->collectives - before != 5), 0);
        idm_tables_destroy(tables);
    }
    idm_comm_destroy(comm);
    free(j);
}

int main(void) {
    start_ranks();
    printf("CUDA on %d devices\n", idm_cuda_device_count(NULL));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_part_for_each_rank_follows_the_tree_over_parts),
        cmocka_unit_test(so_do_parts_that_the_lookups_interleave),
        cmocka_unit_test(so_do_unchecked_tables_and_nearly_the_nondeterministic_mode),
        cmocka_unit_test(a_steady_step_takes_five_collectives)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
