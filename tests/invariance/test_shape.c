/* The shape of a steady step on a GPU, as the stand-in counts it. The stand-in runs work only when
 * something waits for it, so work that is still queued is work that the host did not wait for. */
#include "tests/standin/standin.h"
#include "tests/support/ranks.h"
#include "train/step.h"

enum { WARMUP_STEPS = 4, STEADY_STEPS = 4 };

static const char *const shardings[] = {"table", "column", "row", "replicated"};

/* Of the steady steps on this rank. */
typedef struct shape {
    int64_t full_waits;       /* for a whole stream or the device */
    int64_t steps_waited_for; /* that had run when the step before was finished */
    int64_t blocking_collectives;
    int64_t watched_collectives, idle_collectives; /* the second had no work queued behind them */
    int64_t pageable_copies, allocations, download_bytes, upload_bytes;
} shape;

static shape seen;
static void *watched_stream;

static void watch_collective(void) {
    if (!watched_stream) return;
    seen.watched_collectives++;
    seen.idle_collectives += !idm_standin_has_queued_work(watched_stream);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
idm_status __real_idm_comm_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                    idm_error *error);
idm_status __real_idm_comm_all_gather(idm_comm *comm, const void *mine, void *all, int64_t bytes,
                                      idm_error *error);
idm_status __real_idm_comm_agree(idm_comm *comm, idm_status status, idm_error *error);

idm_status __wrap_idm_comm_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                    idm_error *error) {
    watch_collective();
    return __real_idm_comm_exchange(comm, transfers, count, error);
}

idm_status __wrap_idm_comm_all_gather(idm_comm *comm, const void *mine, void *all, int64_t bytes,
                                      idm_error *error) {
    watch_collective();
    return __real_idm_comm_all_gather(comm, mine, all, bytes, error);
}

idm_status __wrap_idm_comm_agree(idm_comm *comm, idm_status status, idm_error *error) {
    watch_collective();
    return __real_idm_comm_agree(comm, status, error);
}
// NOLINTEND(bugprone-reserved-identifier)

static idm_config *config_with(int ids_in_a_bag) {
    char text[512];
    snprintf(text, sizeof text,
             "data: {format: synthetic, train: 1300, numeric: [x]}\n"
             "tables: {a: {rows: 90, dim: 8}, b: {rows: 9, dim: 8}}\n"
             "features: [{column: a, table: a, bag: %d}, {column: b, table: b}]\n"
             "model: {bottom: [8], top: [4, 1]}\n"
             "optimizer: {tables: {type: adagrad, lr: 0.1}, dense: {type: sgd, lr: 0.1}}\n"
             "train: {batch: 130, steps: 9}\n",
             ids_in_a_bag);
    idm_config *config = NULL;
    idm_error error;
    assert_ok(idm_config_parse(text, "shape.yaml", NULL, 0, &config, &error));
    return config;
}

static void finish_step(idm_trainer *trainer) {
    idm_error error;
    uint32_t flags = 0;
    float loss = 0.0f;
    assert_ok(idm_trainer_finish_step(trainer, &flags, &loss, &error));
}

/* As a run does. */
static void take_steps(idm_trainer *trainer, int count) {
    idm_error error;
    for (int i = 0; i < count; i++) {
        assert_ok(idm_trainer_queue_step(trainer, &error));
        if (idm_steps_in_flight(trainer) == IDM_MOST_IN_FLIGHT) finish_step(trainer);
        seen.steps_waited_for += !idm_standin_has_queued_work(idm_context_stream(trainer->context));
    }
}

static shape shape_of(idm_comm *comm, const char *transport, const char *sharding,
                      int ids_in_a_bag) {
    const idm_trainer_options options = {.size = sizeof options,
                                         .device = "cuda",
                                         .threads = 1,
                                         .comm = transport,
                                         .sharding = sharding};
    idm_config *config = config_with(ids_in_a_bag);
    idm_trainer *trainer = NULL;
    idm_error error;
    assert_ok(idm_trainer_create(config, comm, &options, &trainer, &error));
    assert_ok(idm_trainer_trace(trainer, &error));
    take_steps(trainer, WARMUP_STEPS);

    const idm_standin_counts before = idm_standin_counts_so_far();
    seen = (shape){.blocking_collectives = -idm_comm_counts_of(comm).blocking_collectives};
    watched_stream = idm_context_stream(trainer->context);
    take_steps(trainer, STEADY_STEPS);
    watched_stream = NULL;
    const idm_standin_counts after = idm_standin_counts_so_far();
    seen.blocking_collectives += idm_comm_counts_of(comm).blocking_collectives;
    seen.full_waits =
        after.stream_waits - before.stream_waits + after.device_waits - before.device_waits;
    seen.pageable_copies = after.pageable_copies - before.pageable_copies;
    seen.allocations = after.allocations - before.allocations;
    seen.download_bytes = after.download_bytes - before.download_bytes;
    seen.upload_bytes = after.upload_bytes - before.upload_bytes;

    finish_step(trainer);
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    return seen;
}

/* Prints what is not 0, and returns how many such things there are. */
static int faults_of(int ranks, const char *sharding, shape few, shape many) {
    const int64_t more_ids = (int64_t)STEADY_STEPS * 130 * 4;
    /* A rank that waits long for another checks on its GPU, which makes the stand-in run. */
    const bool sees_queue = ranks == 1;
    const struct {
        const char *what;
        int64_t count;
    } faults[] = {
        {"waits for a whole stream", many.full_waits},
        {"steps that the host waited for", sees_queue ? many.steps_waited_for : 0},
        {"collectives that left the GPU idle", sees_queue ? many.idle_collectives : 0},
        {"collectives that were not watched",
         ranks > 1 ? many.blocking_collectives - many.watched_collectives : 0},
        {"copies that block", many.pageable_copies},
        {"allocations", many.allocations},
        /* The host sees nothing of the ids but the batch, which it uploads as it was read. */
        {"more bytes downloaded for more ids", many.download_bytes - few.download_bytes},
        {"bytes uploaded beyond the ids",
         idm_max(many.upload_bytes - few.upload_bytes - more_ids * IDM_SIZE_OF(int64_t), 0)}};
    int found = 0;
    for (int64_t i = 0; i < IDM_COUNT_OF(faults); i++) {
        if (faults[i].count == 0) continue;
        fprintf(stderr, "rank %d of %d, %s sharding: %lld %s\n", world_rank(), ranks, sharding,
                (long long)faults[i].count, faults[i].what);
        found++;
    }
    return found;
}

static void the_host_never_waits_for_the_step_it_has_queued(void **state) {
    (void)state;
    int faults = 0;
    /* One rank that asks for NCCL takes the routes that several would. */
    for (int turn = 0; turn < 3; turn++) {
        const int ranks = turn < 2 ? 1 : 2;
        const char *transport = turn == 0 ? "auto" : "nccl";
        idm_comm *comm = first_ranks(ranks);
        for (int64_t s = 0; comm && s < IDM_COUNT_OF(shardings); s++) {
            const shape few = shape_of(comm, transport, shardings[s], 1),
                        many = shape_of(comm, transport, shardings[s], 5);
            print_message("%d ranks over %s, %s: %d host collectives in a step\n", ranks, transport,
                          shardings[s], (int)(many.blocking_collectives / STEADY_STEPS));
            faults += faults_of(ranks, shardings[s], few, many);
        }
        idm_comm_destroy(comm);
        sum_over_ranks(0);
    }
    assert_int_equal(sum_over_ranks(faults), 0);
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_host_never_waits_for_the_step_it_has_queued)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
