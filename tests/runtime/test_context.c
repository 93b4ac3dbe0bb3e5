/* A context that its caller has filled, on the CPU and on the stand-in for CUDA. */
#include "idembed/engine.h"
#include "idembed/tables.h"
#include "runtime/context.h"
#include "runtime/memory.h"
#include "tests/standin/standin.h"
#include "tests/support/ranks.h"

enum { RANKS = 2, BYTES = 1024 };

static idm_comm *world;
static idm_error error;

static idm_context *open_context(idm_comm *comm, idm_context_options options) {
    options.size = sizeof options;
    options.threads = 1;
    idm_context *context = NULL;
    assert_ok(idm_context_create(comm, &options, &context, &error));
    return context;
}

static char *allocate(const idm_context *context, idm_memory_kind kind) {
    void *memory = NULL;
    assert_ok(idm_context_allocate(context, kind, BYTES, &memory, &error));
    return memory;
}

static void wait_for(const idm_context *context) {
    assert_ok(idm_context_sync_and_agree(context, IDM_OK, &error));
}

/* A context of one rank plays the caller's own use of this rank's GPU. */
static idm_context *open_callers(const char *device) {
    const char *gpu = world_rank() ? "cuda:1" : "cuda:0";
    return open_context(NULL,
                        (idm_context_options){.device = strcmp(device, "cpu") != 0 ? gpu : device});
}

/* Hands out another context's memory, filled with rubbish. */
typedef struct pool {
    idm_context *source;
    int64_t taken[2], live, offset;
    bool is_empty;
} pool;

static void *take(void *state, idm_memory_kind kind, int64_t bytes, void *stream) {
    (void)stream;
    pool *p = state;
    if (p->is_empty) return NULL;
    void *memory = NULL, *rubbish = malloc((size_t)bytes);
    assert_non_null(rubbish);
    memset(rubbish, 0xab, (size_t)bytes);
    assert_ok(idm_context_allocate(p->source, kind, bytes + p->offset, &memory, &error));
    if (kind == IDM_PINNED_MEMORY)
        memcpy(memory, rubbish, (size_t)bytes);
    else
        idm_context_upload(p->source, memory, rubbish, bytes);
    wait_for(p->source);
    free(rubbish);
    p->taken[kind]++;
    p->live++;
    return (char *)memory + p->offset;
}

static void give_back(void *state, idm_memory_kind kind, void *memory) {
    pool *p = state;
    idm_context_release(p->source, kind, (char *)memory - p->offset);
    p->live--;
}

static int64_t room_in_pool(void *state) { return ((pool *)state)->is_empty ? 0 : 123456789; }

static idm_allocator allocator_of(pool *p) {
    return (idm_allocator){sizeof(idm_allocator), take, give_back, room_in_pool, p};
}

/* Each rank sends the other the first half of `buffer`, and receives into the second. */
static void queue_exchange(const idm_context *context, char *buffer) {
    idm_extent sends[RANKS] = {{0}}, receives[RANKS] = {{0}};
    sends[1 - world_rank()] = (idm_extent){0, BYTES / 2};
    receives[1 - world_rank()] = (idm_extent){BYTES / 2, BYTES / 2};
    idm_channel *channel = context->channel;
    assert_ok(channel->ops->reserve(channel, BYTES, &error));
    assert_ok(channel->ops->exchange(channel, &(idm_transfer){buffer, sends, buffer, receives, 1},
                                     1, &error));
}

/* One step of a table whose rows are spread over both ranks. Each has one sample with one id. */
static void train_a_table(idm_context *context) {
    const idm_table table = {.size = sizeof table, .name = "t", .rows = 100, .dim = 4};
    const idm_feature feature = {.size = sizeof feature};
    const idm_tables_config config = {.size = sizeof config,
                                      .tables = &table,
                                      .table_count = 1,
                                      .features = &feature,
                                      .feature_count = 1,
                                      .max_batch = RANKS};
    const idm_tables_options options = {.size = sizeof options, .sharding = "row"};
    const int64_t offsets[] = {0, 1}, id = 1 - world_rank();
    const idm_share share = {world_rank(), 1};
    const idm_tables_input input = {.size = sizeof input,
                                    .batch = RANKS,
                                    .offsets = offsets,
                                    .id_count = 1,
                                    .ids = &id,
                                    .share = &share};
    idm_tables *tables = NULL;
    float pooled[4];
    assert_ok(idm_tables_create_in(context, &config, &options, &tables, &error));
    assert_ok(idm_tables_forward(tables, &input, pooled, IDM_ON_HOST, &error));
    assert_ok(idm_tables_backward(tables, pooled, IDM_ON_HOST, 0.5, &error));
    idm_tables_destroy(tables);
}

static void all_memory_comes_from_the_callers_allocator_and_is_zeroed(void **state) {
    (void)state;
    static const char *const setups[][2] = {{"cpu", "host"}, {"cuda", "host"}, {"cuda", "nccl"}};
    static const char zeros[BYTES];
    for (int i = 0; i < IDM_COUNT_OF(setups); i++) {
        pool p = {.source = open_callers(setups[i][0])};
        const idm_allocator allocator = allocator_of(&p);
        const int64_t before = idm_standin_counts_so_far().allocations;
        idm_context *context = open_context(world, (idm_context_options){.device = setups[i][0],
                                                                         .comm = setups[i][1],
                                                                         .allocator = &allocator});
        assert_in_range(idm_context_rank_info(context, 1)->available_bytes, 100000000, 123456789);
        idm_memory memory = {.backend = context->backend};
        idm_device_buffer buffer = {0};
        idm_reserve_mirrored(&memory, &buffer, BYTES, 1);
        queue_exchange(context, buffer.data);
        char *on_host = allocate(context, IDM_PINNED_MEMORY);
        assert_memory_equal(on_host, zeros, BYTES);
        memset(on_host, 1, BYTES);
        idm_context_download(context, on_host, buffer.data, BYTES);
        wait_for(context);
        assert_memory_equal(on_host, zeros, BYTES);

        train_a_table(context);
        void *of_engine = NULL;
        const int64_t live = p.live;
        assert_ok(idm_engine_allocate(context, BYTES, &of_engine, &error));
        assert_int_equal(p.live, live + 1);
        idm_engine_release(context, of_engine);
        idm_context_release(context, IDM_PINNED_MEMORY, on_host);
        idm_memory_release(&memory);
        idm_context_destroy(context);
        assert_int_equal(p.live, 0);
        assert_int_equal(p.taken[IDM_PINNED_MEMORY] > 0, i > 0);
        assert_int_equal(idm_standin_counts_so_far().allocations - before,
                         i > 0 ? p.taken[0] + p.taken[1] : 0);
        idm_context_destroy(p.source);
    }
}

static void an_empty_or_misaligned_allocator_is_an_error(void **state) {
    (void)state;
    for (int setup = 0; setup < 3; setup++) {
        const char *device = setup > 0 ? "cuda" : "cpu";
        const bool nccl = setup == 2; /* it reports any rank's failure as the device's */
        pool p = {.source = open_callers(device)};
        const idm_allocator allocator = allocator_of(&p);
        idm_context *context = open_context(
            world, (idm_context_options){
                       .device = device, .comm = nccl ? "nccl" : "host", .allocator = &allocator});
        void *memory = NULL;
        p.is_empty = true;
        assert_int_equal(idm_context_allocate(context, IDM_DEVICE_MEMORY, 8, &memory, &error),
                         IDM_ERR_NOMEM);
        wait_for(context);
        const int64_t live = p.live;
        p.is_empty = false;
        p.offset = 64;
        assert_int_equal(idm_context_allocate(context, IDM_DEVICE_MEMORY, 8, &memory, &error),
                         nccl ? IDM_ERR_DEVICE : IDM_ERR_INVALID);
        assert_contains(error.message, "not aligned to 256");
        assert_int_equal(p.live, live);
        p.offset = 0;
        idm_context_destroy(context);
        idm_context_destroy(p.source);
    }
}

/* The stand-in runs a stream only when something waits for it, so any other stream would show. */
static void work_is_ordered_on_the_callers_stream(void **state) {
    (void)state;
    for (int nccl = 0; nccl < 2; nccl++) {
        idm_context *caller = open_callers("cuda");
        void *stream = idm_context_stream(caller);
        idm_context *context = open_context(
            world, (idm_context_options){.comm = nccl ? "nccl" : "host", .stream = stream});
        assert_ptr_equal(idm_context_stream(context), stream);
        char *buffer = allocate(caller, IDM_DEVICE_MEMORY),
             *host = allocate(caller, IDM_PINNED_MEMORY);
        memset(host, 1 + world_rank(), BYTES / 2);
        idm_context_upload(caller, buffer, host, BYTES / 2);
        queue_exchange(context, buffer);
        idm_context_download(caller, host + BYTES / 2, buffer + BYTES / 2, BYTES / 2);
        wait_for(caller);
        assert_int_equal(host[BYTES - 1], 2 - world_rank());
        idm_context_destroy(context);
        idm_context_release(caller, IDM_DEVICE_MEMORY, buffer);
        idm_context_release(caller, IDM_PINNED_MEMORY, host);
        wait_for(caller); /* its stream has outlived the context */
        idm_context_destroy(caller);
    }
}

static void a_marker_waits_for_earlier_work_alone(void **state) {
    (void)state;
    for (int nccl = 0; nccl < 2; nccl++) {
        idm_context *context = open_context(
            world, (idm_context_options){.device = "cuda", .comm = nccl ? "nccl" : "host"});
        char *buffer = allocate(context, IDM_DEVICE_MEMORY),
             *host = allocate(context, IDM_PINNED_MEMORY);
        idm_marker *marker = NULL;
        assert_ok(idm_marker_create(context, &marker, &error));
        assert_ok(idm_marker_wait(context, marker, &error));
        host[0] = host[1] = 1;
        const idm_standin_counts before = idm_standin_counts_so_far();
        idm_context_download(context, host, buffer, 1);
        idm_marker_record(context, marker);
        idm_context_download(context, host + 1, buffer, 1);
        assert_ok(idm_marker_wait(context, marker, &error));
        const idm_standin_counts after = idm_standin_counts_so_far();
        assert_true(host[0] == 0 && host[1] == 1);
        assert_true(idm_standin_has_queued_work(idm_context_stream(context)));
        assert_int_equal(after.event_waits - before.event_waits, 1);
        assert_int_equal(after.stream_waits, before.stream_waits);
        assert_int_equal(after.downloads - before.downloads, 2);
        idm_marker_destroy(context, marker);
        idm_context_release(context, IDM_DEVICE_MEMORY, buffer);
        idm_context_release(context, IDM_PINNED_MEMORY, host);
        idm_context_destroy(context);
    }
}

/* Without the wait, rank 1 holds back until rank 0 has queued both, so that the two overlap. */
static void finished_transfers_cannot_meet_those_of_another_communicator(void **state) {
    (void)state;
    const idm_context_options options = {.device = "cuda", .comm = "nccl"};
    idm_context *ours = open_context(world, options), *theirs = open_context(world, options);
    char *buffer = allocate(ours, IDM_DEVICE_MEMORY), *other = allocate(theirs, IDM_DEVICE_MEMORY);
    for (int finishes = 0; finishes < 2; finishes++) {
        const idm_standin_counts before = idm_standin_counts_so_far();
        if (!finishes && world_rank() == 1) (void)sum_over_ranks(0);
        queue_exchange(ours, buffer);
        if (finishes) assert_ok(idm_context_finish_transfers(ours, &error));
        if (finishes) assert_ok(idm_context_finish_transfers(ours, &error));
        queue_exchange(theirs, other);
        if (!finishes && world_rank() == 0) (void)sum_over_ranks(0);
        const idm_standin_counts after = idm_standin_counts_so_far();
        assert_int_equal(after.event_waits - before.event_waits, finishes);
        assert_int_equal(
            sum_over_ranks(after.overlapping_transfers > before.overlapping_transfers) > 0,
            !finishes);
        wait_for(ours);
        wait_for(theirs);
    }
    idm_context_release(ours, IDM_DEVICE_MEMORY, buffer);
    idm_context_release(theirs, IDM_DEVICE_MEMORY, other);
    idm_context_destroy(theirs);
    idm_context_destroy(ours);
}

static void one_ranks_bad_option_fails_all(void **state) {
    (void)state;
    idm_context *caller = open_callers("cuda");
    void *stream = idm_context_stream(caller);
    const size_t size = sizeof(idm_context_options);
    const idm_allocator half = {.size = sizeof half, .allocate = take};
    const struct {
        idm_context_options options;
        const char *part;
    } cases[] = {
        {{.size = size, .device = "cuda:"}, "no CUDA device"},
        {{.size = size, .device = "cuda:99"}, "no CUDA device 99"},
        {{.size = size, .device = "cpu", .stream = stream}, "a stream needs device 'cuda'"},
        {{.size = size, .device = "cuda:0", .stream = stream}, "not a stream of CUDA device 0"},
        {{.size = size, .threads = -1}, "threads is -1"},
        {{.size = size, .allocator = &half}, "both allocate and release"}};
    for (int i = 0; i < IDM_COUNT_OF(cases); i++) {
        idm_context *context = caller;
        assert_int_equal(
            idm_context_create(world, world_rank() ? &cases[i].options : NULL, &context, &error),
            IDM_ERR_INVALID);
        assert_contains(error.message, cases[i].part);
        assert_null(context);
    }
    idm_context_destroy(caller);
}

int main(void) {
    start_ranks();
    world = first_ranks(RANKS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_memory_comes_from_the_callers_allocator_and_is_zeroed),
        cmocka_unit_test(an_empty_or_misaligned_allocator_is_an_error),
        cmocka_unit_test(work_is_ordered_on_the_callers_stream),
        cmocka_unit_test(a_marker_waits_for_earlier_work_alone),
        cmocka_unit_test(finished_transfers_cannot_meet_those_of_another_communicator),
        cmocka_unit_test(one_ranks_bad_option_fails_all)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    idm_comm_destroy(world);
    MPI_Finalize();
    return failed;
}
