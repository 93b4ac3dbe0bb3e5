/* Lookups have the reference's bits for any layout, shares, order of calls, sharding and device. */
#include "kernels/cuda/cuda_backend.h"
#include "tables/lookup.h"
#include "tests/reference/reference.h"
#include "tests/support/ranks.h"
#include "tests/tables/caller.h"

enum { RANKS = 3, UPDATES = 2 };

static idm_error error;

/* Collective calls fail on all ranks alike. */
#define MUST(call)                                                                                 \
    do {                                                                                           \
        if ((call) != IDM_OK) fail_msg("%s", error.message);                                       \
    } while (0)

/* All ranks draw the same cuts. Often a rank has one sample or none, or all of them. */
static idm_share draw_share(rng *r, int64_t batch, int ranks) {
    idm_share mine = {0, 0};
    int64_t first = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const int64_t left = batch - first, choices[] = {0, left > 0, left, random_in(r, 0, left)};
        const int64_t count = rank == ranks - 1 ? left : choices[idm_min(random_in(r, 0, 6), 3)];
        if (rank == world_rank()) mine = (idm_share){first, count};
        first += count;
    }
    return mine;
}

/* Each rank has a layout of its own. */
static caller_layout draw_layout(rng *r, int64_t stride) {
    const int64_t draw = random_in(r, 0, 1000) + 5 * (int64_t)world_rank();
    return (caller_layout){(caller_bounds)(draw % 3), draw / 3 % 2, (idm_place)(draw / 6 % 2),
                           stride};
}

static int count_wrong_rows(const job *j, const job_step *step, idm_tables *tables) {
    int64_t faults = 0;
    MUST(job_compare_rows(j, step, tables, 0, &faults, &error));
    return (int)faults;
}

/* One update of three lookups, whose calls come in a random order. Returns this rank's faults. */
static int take_update(const job *j, idm_tables *tables, idm_lookup *const *lookups,
                       const int64_t *strides, int ranks, rng *r) {
    caller *callers[STEPS];
    int calls[STEPS] = {0}, faults = 0;
    for (int i = 0; i < STEPS; i++) {
        const idm_share share = draw_share(r, j->steps[i].batch, ranks);
        const bool has_share = random_in(r, 0, 3) > 0;
        callers[i] = caller_create(tables, j, &j->steps[i], has_share ? &share : NULL,
                                   draw_layout(r, strides[i]));
    }
    for (int left = 3 * STEPS; left > 0;) {
        const int64_t i = random_in(r, 0, STEPS - 1);
        caller *c = callers[i];
        if (calls[i] == 0) {
            MUST(idm_lookup_distribute(lookups[i], &c->input, &error));
            caller_spoil_input(c);
        } else if (calls[i] == 1) {
            MUST(idm_lookup_forward(lookups[i], c->at->out, c->place, &error));
            faults += !CALLER_MATCHES(c, out);
        } else if (calls[i] == 2) {
            const bool wanted = !j->config.row_per_id && random_in(r, 0, 3) > 0;
            if (wanted)
                MUST(idm_lookup_want_weight_gradient(lookups[i], c->at->weight_gradient, c->place,
                                                     &error));
            MUST(idm_lookup_backward(lookups[i], c->at->gradient, c->place, &error));
            faults += wanted && !CALLER_MATCHES(c, weight_gradient);
            memset(c->host.gradient, 0xff, sizeof c->host.gradient);
            CALLER_SEND(c, gradient);
        }
        left -= calls[i]++ < 3;
    }
    uint64_t digest = 0;
    MUST(idm_tables_update(tables, j->lrs, TABLES, &error));
    MUST(idm_tables_digest(tables, &digest, &error));
    for (int i = 0; i < STEPS; i++) caller_destroy(callers[i]);
    return faults + (digest != j->digest) + count_wrong_rows(j, &j->steps[0], tables);
}

static int run_updates(job *const *jobs, int ranks, idm_tables_options options, uint64_t seed) {
    const int64_t strides[STEPS] = {WIDTH, MOST_STRIDE, WIDTH + 1};
    idm_comm *comm = first_ranks(ranks);
    if (!comm) return 0;
    rng r = {seed, 0};
    idm_tables *tables = NULL;
    idm_lookup *lookups[STEPS];
    int faults = 0;
    MUST(idm_tables_create(&jobs[0]->config, comm, &options, &tables, &error));
    MUST(idm_tables_trace(tables, NULL, &error));
    for (int i = 0; i < STEPS; i++)
        MUST(idm_lookup_create(tables, jobs[0]->config.row_per_id ? 0 : strides[i], &lookups[i],
                               &error));
    for (int update = 0; update < UPDATES; update++)
        faults += take_update(jobs[update], tables, lookups, strides, ranks, &r);
    if (faults)
        fprintf(stderr, "rank %d of %d, %s over %s, by %s: %d faults\n", world_rank(), ranks,
                options.device, options.comm, options.sharding, faults);
    /* The tables take the other handles with them. */
    idm_lookup_destroy(lookups[1]);
    idm_tables_destroy(tables);
    idm_comm_destroy(comm);
    return faults;
}

/* Every sharding runs on the CPU with 1 and with 3 ranks, and on CUDA with a turn of the others. */
static void run_everywhere(bool per_id) {
    job *jobs[UPDATES] = {job_create_summed(1, per_id), job_create_summed(2, per_id)};
    int faults = 0;
    for (int cell = 0; cell < 3 * SHARDINGS; cell++) {
        const int sharding = cell % SHARDINGS, turn = (sharding + per_id) % SHARDINGS;
        const bool on_cuda = cell >= 2 * SHARDINGS;
        const int ranks = on_cuda ? (const int[]){1, 3, 3, 2}[turn] : cell < SHARDINGS ? 1 : RANKS;
        const idm_tables_options options = job_options(on_cuda ? 1 + turn % 2 : 0, sharding, ranks);
        faults += sum_over_ranks(run_updates(jobs, ranks, options, (uint64_t)cell));
    }
    for (int i = 0; i < UPDATES; i++) free(jobs[i]);
    assert_int_equal(faults, 0);
}

static void pooled_lookups_add_up_to_the_references_update(void **state) {
    (void)state;
    run_everywhere(false);
}

static void so_do_lookups_with_a_row_for_each_id(void **state) {
    (void)state;
    run_everywhere(true);
}

/* Calls `body` with tables of every sharding, on each engine in turn. It returns its faults. */
static void on_each_sharding(bool unchecked, int (*body)(const job *, idm_tables *)) {
    job *j = job_create(IDM_ADAM);
    idm_comm *comm = first_ranks(RANKS);
    int faults = 0;
    for (int sharding = 0; sharding < SHARDINGS; sharding++) {
        idm_tables_options options = job_options((sharding + unchecked) % ENGINES, sharding, RANKS);
        options.unchecked = unchecked;
        idm_tables *tables = NULL;
        MUST(idm_tables_create(&j->config, comm, &options, &tables, &error));
        faults += body(j, tables);
        idm_tables_destroy(tables);
    }
    idm_comm_destroy(comm);
    free(j);
    assert_int_equal(sum_over_ranks(faults), 0);
}

static int evaluate_in_the_middle(const job *j, idm_tables *tables) {
    const caller_layout layout = {LENGTHS32, true, IDM_ON_HOST, WIDTH};
    caller *train = caller_create(tables, j, &j->steps[0], NULL, layout);
    caller *other = caller_create(tables, j, &j->steps[2], NULL, layout);
    idm_lookup *lookup = NULL;
    MUST(idm_lookup_create(tables, 0, &lookup, &error));
    MUST(idm_tables_forward(tables, &train->input, train->at->out, IDM_ON_HOST, &error));
    MUST(idm_lookup_distribute(lookup, &other->input, &error));
    MUST(idm_lookup_forward(lookup, other->at->out, IDM_ON_HOST, &error));
    other->input.inference_only = true;
    MUST(idm_tables_forward(tables, &other->input, other->at->out, IDM_ON_HOST, &error));
    MUST(idm_tables_backward(tables, train->at->gradient, IDM_ON_HOST, j->steps[0].lr, &error));
    const int faults = !CALLER_MATCHES(train, out) + count_wrong_rows(j, &j->steps[0], tables);
    caller_destroy(train);
    caller_destroy(other);
    return faults;
}

static void an_evaluation_between_forward_and_backward_changes_nothing(void **state) {
    (void)state;
    on_each_sharding(false, evaluate_in_the_middle);
}

/* The next batch's ids are distributed before this one's update. */
static int train_a_step_ahead(const job *j, idm_tables *tables) {
    caller *callers[STEPS];
    idm_lookup *lookups[2];
    int faults = 0;
    for (int i = 0; i < STEPS; i++)
        callers[i] = caller_create(tables, j, &j->steps[i], NULL,
                                   (caller_layout){OFFSETS, false, IDM_ON_DEVICE, MOST_STRIDE});
    for (int i = 0; i < 2; i++) MUST(idm_lookup_create(tables, MOST_STRIDE, &lookups[i], &error));
    MUST(idm_lookup_distribute(lookups[0], &callers[0]->input, &error));
    for (int i = 0; i < STEPS; i++) {
        idm_lookup *now = lookups[i % 2], *next = i + 1 < STEPS ? lookups[1 - i % 2] : NULL;
        MUST(idm_lookup_begin_forward(now, callers[i]->at->out, IDM_ON_DEVICE, &error));
        if (next) idm_lookup_begin_distribute(next, &callers[i + 1]->input);
        MUST(idm_lookup_end_forward(now, &error));
        MUST(idm_lookup_begin_backward(now, callers[i]->at->gradient, IDM_ON_DEVICE, &error));
        if (next) MUST(idm_lookup_end_distribute(next, IDM_OK, &error));
        MUST(idm_lookup_end_backward(now, &error));
        MUST(idm_tables_update(tables, &j->steps[i].lr, 1, &error));
    }
    faults += count_wrong_rows(j, &j->steps[STEPS - 1], tables);
    for (int i = 0; i < STEPS; i++) {
        faults += !CALLER_MATCHES(callers[i], out);
        caller_destroy(callers[i]);
    }
    return faults;
}

static void calls_in_halves_and_a_step_ahead_have_the_same_bits(void **state) {
    (void)state;
    on_each_sharding(false, train_a_step_ahead);
    on_each_sharding(true, train_a_step_ahead);
}

/* The rows of the first step, a little off so that they must be rounded, lead to the second's
 * output. Each row is named twice, with wrong values first. */
static int write_the_first_steps_rows(const job *j, idm_tables *tables) {
    for (int64_t t = 0; t < TABLES; t++) {
        const int64_t count = j->tables[t].rows, dim = j->tables[t].dim;
        const float off = j->tables[t].dtype == IDM_FP32 ? 1.0f : 1.0f - 0x1p-14f;
        int64_t rows[2 * MOST_ROWS];
        float values[2 * MOST_ROWS * MOST_DIM];
        for (int64_t i = 0; i < 2 * count; i++) {
            rows[i] = (2 * count - i) % count;
            for (int64_t c = 0; c < dim; c++)
                values[i * dim + c] =
                    i < count ? 9.0f : off * j->steps[0].rows[t][rows[i] * dim + c];
        }
        MUST(idm_tables_write_rows(tables, t, rows, 2 * count, values, &error));
    }
    caller *c = caller_create(tables, j, &j->steps[1], NULL, (caller_layout){.stride = WIDTH});
    MUST(idm_tables_forward(tables, &c->input, c->at->out, IDM_ON_HOST, &error));
    const int faults = !CALLER_MATCHES(c, out) + count_wrong_rows(j, &j->steps[0], tables);
    caller_destroy(c);
    return faults;
}

static void written_rows_are_rounded_and_reach_every_copy(void **state) {
    (void)state;
    on_each_sharding(false, write_the_first_steps_rows);
}

/* Under row sharding the second rank gives the first 28 samples, and nothing else moves. */
static int count_far_moves(const job *j, idm_tables *tables) {
    static const idm_share shares[RANKS] = {{0, 292}, {292, 38}, {330, 0}};
    const idm_sharding sharding = idm_tables_placements(tables)->sharding;
    const bool moves = sharding == IDM_SHARD_ROW || sharding == IDM_SHARD_REPLICATED;
    const int64_t held[RANKS] = {moves ? 320 : 292, moves ? 10 : 38, 0};
    caller *c = caller_create(tables, j, &j->steps[0], &shares[world_rank()],
                              (caller_layout){.stride = WIDTH});
    MUST(idm_tables_forward(tables, &c->input, c->at->out, IDM_ON_HOST, &error));
    MUST(idm_tables_backward(tables, c->at->gradient, IDM_ON_HOST, j->steps[0].lr, &error));
    const int faults = (tables->simple[0]->shares.held[world_rank()].count != held[world_rank()]) +
                       !CALLER_MATCHES(c, out) + count_wrong_rows(j, &j->steps[0], tables);
    caller_destroy(c);
    return faults;
}

static void only_the_samples_of_a_cut_block_move(void **state) {
    (void)state;
    on_each_sharding(false, count_far_moves);
}

static int sum_over_shares(const job *j, idm_tables *tables) {
    const float *values = j->steps[0].gradient;
    rng r = {(uint64_t)idm_tables_placements(tables)->sharding, 0};
    int faults = 0;
    for (int round = 0; round < 8; round++) {
        const int64_t batch = random_in(&r, 1, BATCH);
        const idm_share share = draw_share(&r, batch, RANKS);
        float sum[WIDTH];
        MUST(idm_tables_sum_share(tables, batch, share,
                                  share.count ? values + share.first * WIDTH : NULL, WIDTH, sum,
                                  &error));
        for (int64_t c = 0; c < WIDTH; c++) {
            ref_term terms[BATCH];
            for (int64_t i = 0; i < batch; i++)
                terms[i] = (ref_term){i / IDM_BLOCK_SAMPLES, 1.0f, values[i * WIDTH + c]};
            faults += idm_float_bits(sum[c]) != idm_float_bits(ref_sum_over_samples(terms, batch));
        }
    }
    return faults;
}

static void a_sum_has_the_same_bits_wherever_the_shares_are_cut(void **state) {
    (void)state;
    on_each_sharding(false, sum_over_shares);
}

static void tables_in_one_context_follow_a_plan_file_or_placements(void **state) {
    (void)state;
    static const idm_placement plan[TABLES] = {{IDM_SHARD_COLUMN, 2, 8, 0},
                                               {IDM_SHARD_REPLICATED, 0, 0, 0},
                                               {IDM_SHARD_ROW, 0, 0, 0},
                                               {IDM_SHARD_TABLE, 1, 0, 0}};
    char path[] = "/tmp/idembed-plan-XXXXXX";
    FILE *file = world_rank() == 0 ? fdopen(mkstemp(path), "w") : NULL;
    if (file) {
        fputs("{\"plan_format\": 1, \"ranks\": 3, \"tables\": {"
              "\"item\": {\"sharding\": \"column\", \"rank\": 2, \"slice_dim\": 8},"
              "\"flag\": {\"sharding\": \"replicated\"}, \"tag\": {\"sharding\": \"row\"},"
              "\"bias\": {\"sharding\": \"table\", \"rank\": 1}}}",
              file);
        fclose(file);
    }
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    job *j = job_create(IDM_ROWWISE_ADAGRAD);
    const idm_context_options device = {sizeof device, "cpu", .threads = 1};
    const idm_tables_options options[] = {{sizeof *options, .plan = path},
                                          {sizeof *options, .placements = plan}};
    idm_comm *comm = first_ranks(RANKS);
    idm_context *context = NULL;
    idm_tables *tables[2];
    MUST(idm_context_create(comm, &device, &context, &error));
    for (int i = 0; i < 2; i++) {
        MUST(idm_tables_create_in(context, &j->config, &options[i], &tables[i], &error));
        assert_memory_equal(idm_tables_placements(tables[i]), plan, sizeof plan);
    }
    for (int i = 0; i < 4; i++)
        MUST(idm_comm_agree(comm, job_take_step(j, tables[i % 2], IDM_ON_HOST, 0, &error), &error));
    for (int i = 0; i < 2; i++) idm_tables_destroy(tables[i]);
    idm_context_destroy(context);
    idm_comm_destroy(comm);
    if (world_rank() == 0) unlink(path);
    free(j);
}

int main(void) {
    start_ranks();
    printf("CUDA on %d devices\n", idm_cuda_device_count(NULL));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pooled_lookups_add_up_to_the_references_update),
        cmocka_unit_test(so_do_lookups_with_a_row_for_each_id),
        cmocka_unit_test(an_evaluation_between_forward_and_backward_changes_nothing),
        cmocka_unit_test(calls_in_halves_and_a_step_ahead_have_the_same_bits),
        cmocka_unit_test(written_rows_are_rounded_and_reach_every_copy),
        cmocka_unit_test(only_the_samples_of_a_cut_block_move),
        cmocka_unit_test(a_sum_has_the_same_bits_wherever_the_shares_are_cut),
        cmocka_unit_test(tables_in_one_context_follow_a_plan_file_or_placements)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
