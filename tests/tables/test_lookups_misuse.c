/* One rank's mistake with a lookup is the same error on all ranks, and changes no row. */
#include "tables/tables.h"
#include "tests/standin/standin.h"
#include "tests/support/ranks.h"
#include "tests/tables/caller.h"

enum { RANKS = 3, CULPRIT = 1 };

/* The culprit has samples 100 to 102. */
static const idm_share shares[RANKS] = {{0, 100}, {100, 3}, {103, 227}};
static idm_comm *comm;
static job *good;
static idm_error error;
static bool guilty;

static idm_tables *tables;
static idm_lookup *lookup;
static caller *c;

static void assert_failure(idm_status got, idm_status want, const char *part) {
    const bool right = got == want && strstr(error.message, part);
    if (sum_over_ranks(!right)) fail_msg("status %d, '%s', wanted '%s'", got, error.message, part);
    *error.message = '\0';
}

static void assert_invalid(idm_status got, const char *part) {
    assert_failure(got, IDM_ERR_INVALID, part);
}

static void open_tables(const job *j, const char *device, caller_layout layout) {
    const idm_tables_options options = {sizeof options, device, .threads = 1};
    assert_ok(idm_tables_create(&j->config, comm, &options, &tables, &error));
    assert_ok(idm_lookup_create(tables, 0, &lookup, &error));
    c = caller_create(tables, j, &j->steps[0], &shares[world_rank()], layout);
}

static void close_tables(void) {
    caller_destroy(c);
    idm_tables_destroy(tables);
}

static void close_after_a_right_step(void) {
    assert_ok(idm_comm_agree(comm, job_take_step(good, tables, IDM_ON_HOST, 0, &error), &error));
    close_tables();
}

static idm_status forward(idm_lookup *l) {
    return idm_lookup_forward(l, c->at->out, c->place, &error);
}

static idm_status backward(idm_lookup *l) {
    return idm_lookup_backward(l, c->at->gradient, c->place, &error);
}

static void distribute_and_forward(idm_lookup *l) {
    assert_ok(idm_lookup_distribute(l, &c->input, &error));
    assert_ok(forward(l));
}

static caller backup;

static void assert_distribute_refused(const char *part) {
    caller_send(c, 0, sizeof c->host);
    assert_invalid(idm_lookup_distribute(lookup, &c->input, &error), part);
    *c = backup;
    caller_send(c, 0, sizeof c->host);
}

#define assert_refused(change, part)                                                               \
    (backup = *c, guilty ? (void)(change) : (void)0, assert_distribute_refused(part))

/* A sample's first id from `feature` on, in the culprit's feature-major input. */
static int64_t first_id(int64_t sample, int64_t feature) {
    const int64_t *bounds = c->host.offsets + feature * c->share.count + sample;
    for (; bounds[0] == bounds[1]; bounds += c->share.count)
        if (++feature == FEATURES) abort();
    return bounds[0];
}

static void bad_feature_major_input_is_named_wherever_it_lies(void **state) {
    (void)state;
    for (int way = 0; way < 3; way++) {
        open_tables(
            good, way ? "cuda" : "cpu",
            (caller_layout){LENGTHS32, true, way == 2 ? IDM_ON_DEVICE : IDM_ON_HOST, WIDTH});
        caller_arrays *a = &c->host;
        assert_refused(a->lengths[4] = -1, "rank 1: lengths[4] is -1, must be from 0 to 2^32 - 1 "
                                           "(sample 101 of the batch, feature 1)");
        assert_refused(a->lengths[4] = INT32_MAX, "the lengths add up to 21474836");
        assert_refused(c->input.id_count--, "must be id_count");
        assert_refused(c->input.id_count = -1, "-1");
        assert_refused(a->ids32[first_id(2, 0)] = -7, "is -7, but table 'item' has 61 rows");
        /* The first bad sample is named, though another comes earlier in the arrays. */
        assert_refused((a->ids32[first_id(2, 0)] = 61, a->ids32[first_id(1, 4)] = 23),
                       "is 23, but table 'tag' has 23 rows (sample 101 of the batch, feature 4)");
        assert_refused(a->weights[first_id(1, 4)] = NAN, "is nan, must be finite (sample 101");
        assert_refused(c->input.offsets = c->at->offsets, "set only one of offsets, lengths");
        assert_refused(c->input.ids = c->at->ids, "set only one of ids and ids32");
        c->input.lengths = NULL;
        c->input.lengths64 = c->at->lengths64;
        assert_refused(a->lengths64[0] += (int64_t)1 << 32, "lengths[0] is 42949672");
        close_after_a_right_step();
    }
}

static void bad_offsets_on_a_gpu_are_named(void **state) {
    (void)state;
    open_tables(good, "cuda", (caller_layout){OFFSETS, false, IDM_ON_DEVICE, WIDTH});
    assert_refused(c->host.offsets[0] = 1, "offsets[0] is 1");
    assert_refused(c->host.offsets[5] = INT64_MIN, "offsets[5] is -9223372036854775808, below");
    assert_refused(c->host.offsets[5] = 100000, "below the 100000 before it");
    assert_refused(c->input.id_count++, "the last, is");
    assert_refused(c->host.ids[0] = INT64_MIN, "ids[0] is -9223372036854775808");
    close_after_a_right_step();
}

static void shares_must_cover_the_batch_and_ranks_must_agree(void **state) {
    (void)state;
    open_tables(good, "cpu", (caller_layout){.stride = WIDTH});
    assert_refused(c->share.first++, "rank 1's share starts at sample 101, but the ranks before");
    assert_refused(c->share.first = BATCH, "a share of 3 samples from 330 on does not lie");
    assert_refused(c->share.count = -1, "a share of -1 samples");
    assert_refused(c->input.part = 32768, "part is 32768");
    assert_refused(c->input.number = 1, "number must be the same");
    assert_refused(c->input.inference_only = true, "inference_only must be the same");
    assert_refused(c->input.place = 2, "place is 2");
    float sum = 0.0f;
    const idm_share few = {world_rank(), 1};
    assert_invalid(idm_tables_sum_share(tables, 4, few, c->host.weights, 1, &sum, &error),
                   "the ranks' shares have 3 samples, but the batch has 4");
    idm_lookup *other = NULL;
    assert_invalid(idm_lookup_create(tables, WIDTH - guilty, &other, &error), "stride is 78");
    assert_invalid(idm_lookup_create(tables, WIDTH + guilty, &other, &error), "stride must be the");
    assert_ok(idm_lookup_create(tables, 0, &other, &error));
    assert_invalid(idm_lookup_distribute(guilty ? other : lookup, &c->input, &error),
                   "the lookup must be the same");
    if (!guilty) idm_lookup_begin_distribute(lookup, &c->input);
    strcpy(error.message, "my reader broke");
    assert_failure(idm_lookup_end_distribute(lookup, guilty ? IDM_ERR_IO : IDM_OK, &error),
                   IDM_ERR_IO, "my reader broke");
    close_after_a_right_step();
}

static void calls_out_of_order_are_refused(void **state) {
    (void)state;
    const double lr = good->steps[0].lr;
    const int64_t row = 0;
    idm_lookup *other = NULL;
    open_tables(good, "cpu", (caller_layout){.stride = WIDTH});
    assert_ok(idm_lookup_create(tables, 0, &other, &error));
    assert_invalid(forward(lookup), "needs a successful distribute call");
    assert_invalid(backward(lookup), "needs a successful forward call");
    assert_invalid(idm_lookup_end_backward(lookup, &error), "has not begun a backward call");
    assert_invalid(idm_tables_update(tables, &lr, 1, &error), "no gradient waits");
    c->input.inference_only = true;
    distribute_and_forward(lookup);
    assert_invalid(backward(lookup), "inference_only");
    c->input.inference_only = false;

    distribute_and_forward(other);
    assert_ok(backward(other));
    distribute_and_forward(lookup);
    assert_invalid(backward(lookup), "a gradient with part 0 and number 0 already");
    assert_invalid(idm_lookup_distribute(other, &c->input, &error), "gradient waits for an update");
    assert_invalid(idm_tables_write_rows(tables, 3, &row, 1, c->host.weights, &error), "waits");
    assert_ok(idm_lookup_discard(other, &error));
    assert_ok(idm_lookup_begin_backward(lookup, c->at->gradient, c->place, &error));
    assert_invalid(idm_tables_update(tables, &lr, 1, &error), "end that first");
    assert_ok(idm_lookup_end_backward(lookup, &error));
    assert_invalid(idm_tables_update(tables, &lr, 1 + guilty, &error), "lr_count is 2");

    c->input.number = 1;
    distribute_and_forward(other);
    assert_ok(idm_tables_update(tables, &lr, 1, &error));
    assert_invalid(backward(other), "the rows have changed since");
    close_after_a_right_step();
}

static void a_bad_gradient_is_named_with_a_row_for_each_id(void **state) {
    (void)state;
    job *j = job_create_summed(1, true);
    open_tables(j, "cuda", (caller_layout){LENGTHS64, false, IDM_ON_DEVICE, 0});
    assert_int_equal(idm_tables_width(tables), ROW_DIM);
    distribute_and_forward(lookup);
    assert_invalid(idm_lookup_want_weight_gradient(lookup, c->at->out, c->place, &error),
                   "no feature is weighted");
    if (guilty) c->host.gradient[first_id(2, 0) * ROW_DIM] = NAN;
    if (guilty) c->host.gradient[first_id(1, 4) * ROW_DIM + 5] = INFINITY;
    CALLER_SEND(c, gradient);
    assert_failure(backward(lookup), IDM_ERR_NUMERIC,
                   "is inf, must be finite (sample 101 of the batch");
    close_tables();
    const idm_tables_options options = {sizeof options, "cpu", .threads = 1};
    j->tables[2].dim++;
    assert_invalid(idm_tables_create(&j->config, comm, &options, &tables, &error),
                   "tables[2]: dim is 7, but with row_per_id");
    free(j);
}

static void own_batches_need_rising_parts_that_no_other_lookup_has(void **state) {
    (void)state;
    job *j = job_create(IDM_ADAGRAD);
    j->config.own_batches = true;
    open_tables(j, "cpu", (caller_layout){LENGTHS32, true, IDM_ON_HOST, WIDTH});
    assert_invalid(idm_lookup_distribute(lookup, &c->input, &error), "share must be NULL");
    c->input.share = NULL;
    c->input.batch = c->share.count;
    c->input.part = 2 * (int64_t)world_rank();
    assert_refused(c->input.batch = -1, "rank 1: batch is -1");
    assert_refused(c->input.part = 4, "part is 4 on rank 1 and 4 on rank 2; it must rise");
    assert_refused(c->input.part = 0, "part is 0 on rank 0 and 0 on rank 1; it must rise");
    assert_refused(c->host.ids32[first_id(1, 4)] = 23,
                   "is 23, but table 'tag' has 23 rows (sample 1 of part 2, feature 4)");
    distribute_and_forward(lookup);
    assert_ok(backward(lookup));

    /* Only the culprit's part is taken, and by another rank. */
    idm_lookup *other = NULL;
    assert_ok(idm_lookup_create(tables, 0, &other, &error));
    c->input.part = 3 * (int64_t)world_rank() + 1;
    distribute_and_forward(other);
    assert_invalid(backward(other), "a gradient with part 4 and number 0 already");
    const double lr = 0.1;
    assert_invalid(
        guilty ? idm_lookup_distribute_and_forward(other, &c->input, c->at->out, c->place, &error)
               : idm_tables_update(tables, &lr, 1, &error),
        "one rank calls forward while another calls update");
    close_tables();
    free(j);
}

/* Makes a forward call for each letter, into the array for training or that for evaluation, and
 * then a backward call that changes no weight. Only the culprit has two arrays. */
static idm_status backward_after(const char *arrays) {
    for (; *arrays; arrays++) {
        float *out = guilty && *arrays == 'E' ? c->host.out : c->at->out;
        assert_ok(idm_tables_forward(tables, &c->input, out, c->place, &error));
    }
    return idm_tables_backward(tables, c->at->gradient, c->place, 0.0, &error);
}

static void a_gradient_that_could_belong_to_two_forward_calls_is_refused(void **state) {
    (void)state;
    const char *cure = "set inference_only in the input of every evaluation";
    open_tables(good, "cpu", (caller_layout){.stride = WIDTH});
    assert_invalid(backward_after("TE"), cure);
    assert_invalid(backward_after("ET"), cure);
    assert_ok(backward_after("TT"));
    assert_ok(backward_after("EET"));
    assert_invalid(backward_after("TEE"), cure);
    assert_invalid(backward_after(""), cure);
    assert_int_equal(idm_tables_steps_done(tables), 2);
    assert_ok(backward_after("T"));
    assert_ok(backward_after("E"));
    close_tables();
}

static void written_rows_are_checked(void **state) {
    (void)state;
    const int64_t rows[] = {0, 1 + guilty};
    float values[MOST_DIM] = {0};
    open_tables(good, "cpu", (caller_layout){.stride = WIDTH});
    assert_invalid(idm_tables_write_rows(tables, 1, rows, 2, values, &error), "rows[1] is 2");
    values[3] = 70000.0f;
    assert_invalid(idm_tables_write_rows(tables, 1, rows, 1, values, &error),
                   "values[3] is 70000, must be finite in the type of table 'flag'");
    values[3] = guilty;
    assert_invalid(idm_tables_write_rows(tables, 1, rows, 1, values, &error),
                   "the rows and their values must be the same");
    close_after_a_right_step();
}

static idm_status create(idm_tables_options options) {
    options.size = sizeof options;
    options.device = "cpu";
    return idm_tables_create(&good->config, comm, &options, &tables, &error);
}

static void plans_and_unchecked_tables_refuse_what_they_cannot_take(void **state) {
    (void)state;
    idm_placement plan[TABLES];
    for (int t = 0; t < TABLES; t++) plan[t] = (idm_placement){IDM_SHARD_COLUMN, 0, 4, 0};
    const idm_tables_options placed = {.placements = plan};
    assert_invalid(create((idm_tables_options){.sharding = "row", .placements = plan}), "only one");
    plan[2].owner = guilty ? RANKS : 0;
    assert_invalid(create(placed), "placements[2] has sharding 2, owner 3");
    plan[2].owner = guilty;
    assert_invalid(create(placed), "placements must be the same");
    plan[2] = (idm_placement){IDM_SHARD_COLUMN, 0, 6, 0};
    assert_invalid(create(placed), "slice_dim 6, which is no placement");
    assert_int_not_equal(create((idm_tables_options){.plan = "no/such/plan"}), IDM_OK);
    assert_contains(error.message, "no/such/plan");

    assert_ok(create((idm_tables_options){.unchecked = true}));
    assert_ok(idm_lookup_create(tables, 0, &lookup, &error));
    c = caller_create(tables, good, &good->steps[0], NULL,
                      (caller_layout){.narrow_ids = guilty, .stride = WIDTH});
    assert_invalid(idm_lookup_distribute(lookup, &c->input, &error), "take only offsets");
    close_tables();
}

static void a_handle_that_is_used_again_allocates_nothing_on_the_gpu(void **state) {
    (void)state;
    int64_t before = 0;
    open_tables(good, "cuda", (caller_layout){LENGTHS32, true, IDM_ON_HOST, WIDTH});
    for (int step = 0; step < 2; step++) {
        before = idm_standin_counts_so_far().allocations;
        distribute_and_forward(lookup);
        assert_ok(backward(lookup));
        assert_ok(idm_tables_update(tables, &good->steps[0].lr, 1, &error));
    }
    assert_int_equal(sum_over_ranks(idm_standin_counts_so_far().allocations != before), 0);
    close_tables();
}

/* The stand-in runs a stream's work only while its own rank waits for it. So if a transfer were
 * still queued, the culprit would wait here for ever, as a caller with its own NCCL could. */
static void wait_alone(void) {
    idm_backend *backend = tables->context->backend;
    assert_int_equal(sum_over_ranks(guilty && backend->ops->synchronize(backend, NULL) != IDM_OK),
                     0);
}

static void no_call_returns_with_a_transfer_queued(void **state) {
    (void)state;
    static const char *const shardings[] = {"column", "replicated"};
    for (int i = 0; i < 2; i++) {
        const idm_tables_options options = {sizeof options, "cuda", .threads = 1, .comm = "nccl",
                                            .sharding = shardings[i]};
        assert_ok(idm_tables_create(&good->config, comm, &options, &tables, &error));
        assert_ok(idm_lookup_create(tables, 0, &lookup, &error));
        c = caller_create(tables, good, &good->steps[0], &shares[world_rank()],
                          (caller_layout){.place = IDM_ON_DEVICE, .stride = WIDTH});
        assert_ok(idm_lookup_distribute(lookup, &c->input, &error));
        wait_alone();
        assert_ok(forward(lookup));
        wait_alone();
        assert_ok(backward(lookup));
        wait_alone();
        assert_ok(idm_tables_update(tables, &good->steps[0].lr, 1, &error));
        wait_alone();
        close_after_a_right_step();
    }
}

int main(void) {
    start_ranks();
    comm = first_ranks(RANKS);
    guilty = world_rank() == CULPRIT;
    good = job_create(IDM_ADAGRAD);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_feature_major_input_is_named_wherever_it_lies),
        cmocka_unit_test(bad_offsets_on_a_gpu_are_named),
        cmocka_unit_test(shares_must_cover_the_batch_and_ranks_must_agree),
        cmocka_unit_test(calls_out_of_order_are_refused),
        cmocka_unit_test(a_bad_gradient_is_named_with_a_row_for_each_id),
        cmocka_unit_test(own_batches_need_rising_parts_that_no_other_lookup_has),
        cmocka_unit_test(a_gradient_that_could_belong_to_two_forward_calls_is_refused),
        cmocka_unit_test(written_rows_are_checked),
        cmocka_unit_test(plans_and_unchecked_tables_refuse_what_they_cannot_take),
        cmocka_unit_test(a_handle_that_is_used_again_allocates_nothing_on_the_gpu),
        cmocka_unit_test(no_call_returns_with_a_transfer_queued)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    free(good);
    idm_comm_destroy(comm);
    MPI_Finalize();
    return failed;
}
