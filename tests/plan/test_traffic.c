/* The bytes that the planner predicts are those that a trainer counts. */
#include "idembed/trace.h"
#include "plan/plan.h"
#include "survey/survey.h"
#include "tables/tables.h"
#include "tests/support/ranks.h"
#include "train/trainer.h"

enum { STEPS = 2, MOST_RANKS = 4 };

#define SETS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `multihot`, smaller. Three ranks have several subtrees each, and the last block is short. */
static const char config_text[] =
    "data: {format: synthetic, train: 100000, distribution: zipf, numeric: [x]}\n"
    "tables: {a: &t {rows: 5000, dim: 16}, b: *t, c: *t, d: *t, e: {rows: 50, dim: 16}}\n"
    "features: [{table: a, bag: 8}, {table: b, bag: 8}, {table: c, bag: [0, 16]},\n"
    "           {table: d, bag: 8}, {table: d}, {table: e}]\n"
    "model: {bottom: [16], top: [32, 1]}\n"
    "optimizer: {tables: {type: adagrad, lr: 0.01}, dense: {type: adagrad, lr: 0.01}}\n"
    "train: {batch: 700, steps: 2}\n";

static void predict(const idm_trainer *trainer, idm_cost costs[MOST_RANKS]) {
    idm_error error;
    idm_workload workload;
    int64_t sampled = 0;
    const idm_hardware hardware = idm_hardware_of(trainer->context, 0);
    assert_ok(idm_survey(trainer->config, trainer->data, &trainer->tables->description.spec,
                         trainer->tables->partition, false, &workload, &sampled, &error));
    assert_ok(idm_plan_check(&workload, &hardware, idm_tables_placements(trainer->tables), costs,
                             &error));
    idm_workload_release(&workload);
}

static bool is_near(float predicted, float counted, float tolerance) {
    return fabsf(predicted - counted) <= tolerance * counted;
}

/* Dense traffic is exact. One rank's share of the rest also depends on who owns the hot rows. */
static int count_misses(const idm_config *config, idm_comm *comm, const char *sharding) {
    static const idm_phase phases[IDM_SENDING_COUNT] = {IDM_PHASE_EMBEDDING_FORWARD,
                                                        IDM_PHASE_EMBEDDING_BACKWARD,
                                                        IDM_PHASE_DENSE_UPDATE, IDM_PHASE_WAIT};
    const idm_trainer_options options = {
        .size = sizeof options, .device = "cpu", .sharding = sharding, .threads = 1};
    idm_error error;
    idm_trainer *trainer = NULL;
    assert_ok(idm_trainer_create(config, comm, &options, &trainer, &error));
    assert_ok(idm_trainer_trace(trainer, &error));
    const int64_t before = comm->sent_bytes;
    for (int step = 0; step < STEPS; step++) assert_ok(idm_trainer_step(trainer, NULL, &error));
    idm_cost costs[MOST_RANKS];
    predict(trainer, costs);
    int misses = 0;
    int64_t elsewhere = comm->sent_bytes - before;
    for (int i = 0; i < IDM_SENDING_COUNT; i++) {
        const float counted = (float)trainer->timings.sent_bytes[phases[i]] / STEPS,
                    predicted = (float)costs[comm->rank].sent[i],
                    tolerance = i < IDM_SEND_DENSE ? 0.05f : 0.0f;
        float all[] = {predicted, counted};
        assert_ok(idm_comm_all_reduce(comm, all, 2, &error));
        elsewhere -= trainer->timings.sent_bytes[phases[i]];
        if (is_near(all[0], all[1], tolerance) && is_near(predicted, counted, 2.0f * tolerance))
            continue;
        fprintf(stderr, "rank %d of %d, %s sharding, phase %d: predicted %.0f, counted %.0f\n",
                comm->rank, comm->size, sharding, phases[i], (double)predicted, (double)counted);
        misses++;
    }
    idm_trainer_destroy(trainer);
    return misses + (elsewhere != 0);
}

static void expect_predictions(const char *const *sets, const char *const *shardings) {
    size_t count = 0;
    while (sets[count]) count++;
    idm_error error;
    idm_config *config = NULL;
    assert_ok(idm_config_parse(config_text, "config.yaml", sets, count, &config, &error));
    int misses = 0;
    for (int ranks = 3; ranks <= MOST_RANKS; ranks++) {
        idm_comm *comm = first_ranks(ranks);
        int mine = 0;
        for (int i = 0; comm && shardings[i]; i++) mine += count_misses(config, comm, shardings[i]);
        idm_comm_destroy(comm);
        misses += sum_over_ranks(mine);
    }
    idm_config_destroy(config);
    assert_int_equal(misses, 0);
}

static void every_sharding_is_within_5_percent(void **state) {
    (void)state;
    expect_predictions(SETS("seed=1"), idm_sharding_names);
}

static void so_are_uniform_ids_and_weights(void **state) {
    (void)state;
    expect_predictions(SETS("data.distribution=uniform", "features.0.weights=w"),
                       SETS("table", "replicated"));
}

static void so_are_the_sums_that_cross_slices(void **state) {
    (void)state;
    expect_predictions(SETS("optimizer.tables.type=rowwise_adagrad"), SETS("column"));
    expect_predictions(SETS("optimizer.tables.type=rowwise_adagrad", "tables.a.max_norm=1"),
                       SETS("column"));
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_sharding_is_within_5_percent),
                                       cmocka_unit_test(so_are_uniform_ids_and_weights),
                                       cmocka_unit_test(so_are_the_sums_that_cross_slices)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
