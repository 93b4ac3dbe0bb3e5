/* The shape of a steady step on GPUs, as the stand-in counts it, for every sharding.
 *
 * The dense passes of a step are graph launches, and the stand-in knows the last launch that any
 * wait of the host depended on. So the test sees what a wait needed, whatever had run by then. */
#include <sys/mman.h>

#include "runtime/context.h"
#include "tests/standin/standin.h"
#include "tests/support/ranks.h"
#include "train/step.h"

/* Each buffer is used once, and the graphs are captured, before the steady steps. */
enum { BATCH = 192, WARMUP_STEPS = 4, STEADY_STEPS = 3, MANY_IDS = 5 };

typedef struct layout {
    const char *name, *sharding;   /* NULL for the plan below */
    const char *optimizer, *table; /* the second has the first table's keys but its dim */
} layout;

static const layout layouts[] = {
    {"table", "table", "adagrad", "rows: 90"},
    {"column", "column", "adagrad", "rows: 90"},
    {"crossing slices", "column", "rowwise_adagrad", "rows: 90"},
    {"crossing, max_norm", "column", "adagrad", "rows: 90, max_norm: 0.5"},
    {"row", "row", "adagrad", "rows: 90"},
    {"replicated", "replicated", "adagrad", "rows: 90"},
    {"keyed", NULL, "adagrad", "max_rows: 4"},
    {"keyed rows", "row", "adagrad", "max_rows: 4, admit_after: 2"},
    {"mixed", NULL, "rowwise_adagrad", "rows: 90, max_norm: 0.5"}};

static bool is_keyed(const layout *l) { return strstr(l->table, "max_rows") != NULL; }

static const char mixed_plan[] = "{\"plan_format\": 1, \"ranks\": %d, \"tables\": {"
                                 "\"a\": {\"rank\": 0, \"sharding\": %s}, "
                                 "\"b\": {\"sharding\": \"replicated\"}}}";

static char directory[] = "/tmp/idembed-shape-XXXXXX";

/* Of the steady steps on this rank. */
typedef struct shape {
    int64_t steps_without_graphs;
    int64_t stalls; /* steps whose queueing waited for them, or for the step before */
    int64_t event_waits, full_waits;
    int64_t blocking_collectives, host_exchanges, host_bytes;
    int64_t pageable_copies, allocations, copies, download_bytes, upload_bytes, hidden_bytes;
} shape;

static shape seen;

/* The tables get an address that cannot be read in place of a batch's ids, and only an upload finds
 * the real ones behind it. So any work of the host on the ids ends the test with a signal. */
static struct {
    void *decoy;
    const int64_t *real;
    idm_backend_ops ops;
    const idm_backend_ops *real_ops;
} hidden;

enum { DECOY_BYTES = 1 << 20 };

static void upload_real_ids(idm_backend *backend, void *to, const void *from, int64_t bytes) {
    if (from == hidden.decoy) seen.hidden_bytes += bytes;
    hidden.real_ops->upload(backend, to, from == hidden.decoy ? hidden.real : from, bytes);
}

static void reveal_ids_to_uploads(idm_backend *backend) {
    idm_backend *routing = backend->ops->side_stream(backend, IDM_ROUTING_STREAM);
    hidden.real_ops = routing->ops;
    hidden.ops = *routing->ops;
    hidden.ops.upload = upload_real_ids;
    routing->ops = &hidden.ops;
}

static void count_host_exchange(const idm_comm *comm, const idm_transfer *transfers, int count) {
    seen.host_exchanges++;
    for (const idm_transfer *t = transfers; t < transfers + count; t++)
        for (int rank = 0; rank < comm->size; rank++)
            seen.host_bytes += t->sends[rank].count * t->element_size;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names
void __real_idm_lookup_begin_distribute(idm_lookup *lookup, const idm_tables_input *input);
idm_status __real_idm_comm_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                    idm_error *error);
idm_status __real_idm_comm_begin_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                          idm_error *error);

void __wrap_idm_lookup_begin_distribute(idm_lookup *lookup, const idm_tables_input *input) {
    idm_tables_input with_decoy = *input;
    hidden.real = input->ids;
    with_decoy.ids = hidden.decoy;
    __real_idm_lookup_begin_distribute(lookup, &with_decoy);
}

idm_status __wrap_idm_comm_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                    idm_error *error) {
    count_host_exchange(comm, transfers, count);
    return __real_idm_comm_exchange(comm, transfers, count, error);
}

idm_status __wrap_idm_comm_begin_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                          idm_error *error) {
    count_host_exchange(comm, transfers, count);
    return __real_idm_comm_begin_exchange(comm, transfers, count, error);
}
// NOLINTEND(bugprone-reserved-identifier)

static idm_config *config_with(const layout *l, int ids_in_a_bag) {
    char text[640];
    snprintf(text, sizeof text,
             "data: {format: synthetic, train: %d, numeric: [x]%s}\n"
             "tables: {a: {dim: 12, %s}, b: {rows: 9, dim: 12}}\n"
             "features: [{column: a, table: a, bag: %d}, {column: b, table: b}]\n"
             "model: {bottom: [12], top: [4, 1]}\n"
             "optimizer: {tables: {type: %s, lr: 0.1}, dense: {type: sgd, lr: 0.1}}\n"
             "train: {batch: %d, steps: 9}\n",
             10 * BATCH, is_keyed(l) ? ", keys: 6" : "", l->table, ids_in_a_bag, l->optimizer,
             BATCH);
    idm_config *config = NULL;
    idm_error error;
    assert_ok(idm_config_parse(text, "shape.yaml", NULL, 0, &config, &error));
    return config;
}

/* As a run does. */
static void take_step(idm_trainer *trainer) {
    idm_error error;
    uint32_t flags = 0;
    float loss = 0.0f;
    const bool sends = idm_results_are_due(trainer);
    if (sends) assert_ok(idm_trainer_send_results(trainer, flags, &error));
    assert_ok(idm_trainer_queue_step(trainer, &error));
    if (sends) assert_ok(idm_trainer_finish_step(trainer, &flags, &loss, &error));
}

static void watch_steady_steps(idm_trainer *trainer) {
    int64_t graphs_of_older_steps = idm_standin_counts_so_far().graph_launches;
    take_step(trainer);
    const idm_standin_counts first = idm_standin_counts_so_far();
    seen = (shape){.blocking_collectives = -idm_comm_counts_of(trainer->comm).blocking_collectives};
    idm_standin_counts last = first;
    for (int i = 0; i < STEADY_STEPS; i++) {
        const int64_t graphs_so_far = last.graph_launches;
        take_step(trainer);
        last = idm_standin_counts_so_far();
        seen.steps_without_graphs += last.graph_launches == graphs_so_far;
        seen.stalls += last.graphs_waited_for > graphs_of_older_steps;
        graphs_of_older_steps = graphs_so_far;
    }
    seen.blocking_collectives += idm_comm_counts_of(trainer->comm).blocking_collectives;
    seen.event_waits = last.event_waits - first.event_waits;
    seen.full_waits =
        last.stream_waits - first.stream_waits + last.device_waits - first.device_waits;
    seen.pageable_copies = last.pageable_copies - first.pageable_copies;
    seen.allocations = last.allocations - first.allocations;
    seen.copies = last.uploads - first.uploads + last.downloads - first.downloads;
    seen.download_bytes = last.download_bytes - first.download_bytes;
    seen.upload_bytes = last.upload_bytes - first.upload_bytes;
}

static shape shape_of(idm_comm *comm, const char *transport, const layout *l, int ids_in_a_bag) {
    char plan[64];
    snprintf(plan, sizeof plan, "%s/plan.json", directory);
    FILE *file = !l->sharding && comm->rank == 0 ? fopen(plan, "w") : NULL;
    if (file) {
        fprintf(file, mixed_plan, comm->size,
                is_keyed(l) ? "\"table\"" : "\"column\", \"slice_dim\": 4");
        fclose(file);
    }
    const idm_trainer_options options = {.size = sizeof options,
                                         .device = "cuda",
                                         .threads = 2,
                                         .comm = transport,
                                         .sharding = l->sharding,
                                         .plan = l->sharding ? NULL : plan};
    idm_config *config = config_with(l, ids_in_a_bag);
    idm_trainer *trainer = NULL;
    idm_error error;
    assert_ok(idm_trainer_create(config, comm, &options, &trainer, &error));
    assert_ok(idm_trainer_trace(trainer, &error));
    reveal_ids_to_uploads(trainer->context->backend);
    for (int i = 1; i < WARMUP_STEPS; i++) take_step(trainer);
    watch_steady_steps(trainer);
    const shape found = seen;
    assert_ok(idm_context_sync_and_agree(trainer->context, IDM_OK, &error));
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    return found;
}

/* Prints what is not 0, and returns how many such things there are. */
static int faults_of(const idm_comm *comm, const layout *l, shape few, shape many) {
    const int64_t samples = STEADY_STEPS * BATCH / comm->size,
                  id_bytes = samples * IDM_SIZE_OF(int64_t);
    const bool has_peers = comm->size > 1;
    const struct {
        const char *what;
        int64_t count;
    } faults[] = {
        /* The GPU has all of the step before to run, whenever the host waits for it or for a rank.
         */
        {"steps with no graph to watch", many.steps_without_graphs},
        {"steps that waited for themselves or the step before", few.stalls + many.stalls},
        {"waits for a whole stream", many.full_waits},
        {"copies that block", many.pageable_copies},
        {"allocations", many.allocations},
        /* An earlier step's report leaves before the counts do, and is taken after them. */
        {"blocking collectives beyond one a step",
         has_peers ? many.blocking_collectives - STEADY_STEPS : 0},
        {"host exchanges beyond two a step",
         has_peers ? many.host_exchanges - 2 * (int64_t)STEADY_STEPS : 0},
        /* The host sees nothing of the ids but the batch, which it uploads unread. */
        {"bytes of ids that were not uploaded unread",
         (MANY_IDS + 1) * id_bytes - many.hidden_bytes},
        {"bytes uploaded beyond the ids",
         many.upload_bytes - few.upload_bytes - (MANY_IDS - 1) * id_bytes},
        {"more bytes downloaded for more ids", many.download_bytes - few.download_bytes},
        {"more bytes between the hosts for more ids", many.host_bytes - few.host_bytes},
        {"more copies for more ids", many.copies - few.copies},
        {"more waits for more ids", many.event_waits - few.event_waits}};
    int found = 0;
    for (int64_t i = 0; i < IDM_COUNT_OF(faults); i++) {
        if (faults[i].count == 0) continue;
        fprintf(stderr, "rank %d of %d, %s: %lld %s\n", comm->rank, comm->size, l->name,
                (long long)faults[i].count, faults[i].what);
        found++;
    }
    return found;
}

static void a_gpu_has_a_whole_step_to_run_whenever_its_host_waits(void **state) {
    (void)state;
    int faults = 0;
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        idm_comm *comm = first_ranks(ranks);
        const char *transport = ranks > 1 ? "nccl" : "auto";
        for (const layout *l = layouts; comm && l < layouts + IDM_COUNT_OF(layouts); l++) {
            const shape few = shape_of(comm, transport, l, 1),
                        many = shape_of(comm, transport, l, MANY_IDS);
            print_message("%s on %d of 3 ranks: a step waits for %d events\n", l->name, ranks,
                          (int)(many.event_waits / STEADY_STEPS));
            faults += faults_of(comm, l, few, many);
        }
        idm_comm_destroy(comm);
        sum_over_ranks(0);
    }
    assert_int_equal(sum_over_ranks(faults), 0);
}

/* Over MPI each exchange waits for the GPU, which the test above must be able to see. */
static void a_wait_for_the_current_step_is_seen(void **state) {
    (void)state;
    idm_comm *comm = first_ranks(2);
    const int64_t stalls = comm ? shape_of(comm, "mpi", layouts, 1).stalls : STEADY_STEPS;
    idm_comm_destroy(comm);
    assert_int_equal(sum_over_ranks(stalls != STEADY_STEPS), 0);
}

int main(void) {
    start_ranks();
    share_new_directory(directory);
    hidden.decoy = mmap(NULL, DECOY_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (hidden.decoy == MAP_FAILED) abort();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gpu_has_a_whole_step_to_run_whenever_its_host_waits),
        cmocka_unit_test(a_wait_for_the_current_step_is_seen)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    remove_shared_directory(directory);
    MPI_Finalize();
    return failed;
}
