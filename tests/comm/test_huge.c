/* Messages that no int can count, on two ranks: mpirun -np 2 test_comm_huge. Each rank needs 6 GiB,
 * and twice that beside a GPU, so ctest does not run it.
 *
 * Rank 0 sends over 4 GiB and rank 1 over 2 GiB, so that a count which wraps either way shows. */
#include "kernels/cuda/cuda_backend.h"
#include "runtime/context.h"
#include "tests/support/ranks.h"

enum { RANKS = 2, CHUNK = 1 << 20, WORD = sizeof(uint64_t) };

static const int64_t words_from[RANKS] = {((int64_t)1 << 29) + 1001, ((int64_t)1 << 28) + 77};

typedef struct rig {
    idm_context *device;
    uint64_t *words; /* what rank 0 sends, and then what rank 1 sends */
    uint64_t *chunk; /* pinned */
    idm_extent parts[RANKS];
} rig;

static void wait_for(const rig *r) {
    if (r->device->channel->ops->wait(r->device->channel, NULL) != IDM_OK) abort();
}

/* Each rank starts with its own part of the words. */
static rig open_rig(const char *device, const char *transport) {
    rig r = {.parts = {{0, words_from[0]}, {words_from[0], words_from[1]}}};
    const idm_context_options request = {
        .size = sizeof request, .device = device, .comm = transport, .threads = 1};
    idm_error error;
    assert_ok(idm_context_create(first_ranks(RANKS), &request, &r.device, &error));
    idm_backend *backend = r.device->backend;
    r.words = backend->ops->allocate(backend, (words_from[0] + words_from[1]) * WORD);
    r.chunk = backend->ops->allocate_pinned(backend, (int64_t)CHUNK * WORD);
    if (!r.words || !r.chunk) abort();
    const idm_extent mine = r.parts[world_rank()];
    for (int64_t at = mine.first; at < mine.first + mine.count; at += CHUNK) {
        const int64_t count = idm_min(CHUNK, mine.first + mine.count - at);
        for (int64_t i = 0; i < count; i++) r.chunk[i] = idm_draw(1, at + i);
        backend->ops->upload(backend, r.words + at, r.chunk, count * WORD);
        wait_for(&r);
    }
    return r;
}

static void expect_all_words_and_close(rig *r, int faults) {
    idm_backend *backend = r->device->backend;
    const int64_t total = words_from[0] + words_from[1];
    for (int64_t at = 0; at < total && faults == 0; at += CHUNK) {
        const int64_t count = idm_min(CHUNK, total - at);
        backend->ops->download(backend, r->chunk, r->words + at, count * WORD);
        wait_for(r);
        for (int64_t i = 0; i < count; i++) faults += r->chunk[i] != idm_draw(1, at + i);
    }
    backend->ops->release(backend, r->words);
    backend->ops->release_pinned(backend, r->chunk);
    idm_comm *comm = r->device->comm;
    idm_context_destroy(r->device);
    idm_comm_destroy(comm);
    assert_int_equal(sum_over_ranks(faults), 0);
}

static void exchange(const char *device, const char *transport, bool on_channel) {
    rig r = open_rig(device, transport);
    idm_comm *comm = r.device->comm;
    idm_channel *channel = r.device->channel;
    const idm_extent sends[RANKS] = {r.parts[comm->rank], r.parts[comm->rank]};
    const idm_transfer transfer = {r.words, sends, r.words, r.parts, WORD};
    if (channel->ops->reserve(channel, (words_from[0] + words_from[1]) * WORD, NULL) != IDM_OK)
        abort();
    const idm_status status = on_channel ? channel->ops->exchange(channel, &transfer, 1, NULL)
                                         : idm_comm_exchange(comm, &transfer, 1, NULL);
    expect_all_words_and_close(&r, status != IDM_OK ||
                                       comm->sent_bytes != words_from[comm->rank] * WORD);
}

static void need_gpus(int count) {
    if (sum_over_ranks(idm_cuda_device_count(NULL) < count) > 0) skip();
}

static void a_broadcast_arrives_whole(void **state) {
    (void)state;
    rig r = open_rig("cpu", "mpi");
    idm_comm *comm = r.device->comm;
    int faults = 0;
    for (int root = 0; root < RANKS; root++)
        faults += idm_comm_broadcast(comm, r.words + r.parts[root].first,
                                     r.parts[root].count * WORD, root, NULL) != IDM_OK;
    expect_all_words_and_close(&r, faults);
}

static void so_does_an_exchange(void **state) {
    (void)state;
    exchange("cpu", "mpi", false);
}

static void so_does_one_on_the_host_channel(void **state) {
    (void)state;
    exchange("cpu", "mpi", true);
}

static void so_does_one_from_a_gpu_through_pinned_memory(void **state) {
    (void)state;
    need_gpus(1);
    exchange("cuda", "mpi", true);
}

static void so_does_one_over_nccl(void **state) {
    (void)state;
    need_gpus(getenv("NCCL_HOSTID") ? 1 : RANKS);
    exchange("cuda", "nccl", true);
}

int main(void) {
    start_ranks();
    int ranks = 0, failed = 1;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_broadcast_arrives_whole), cmocka_unit_test(so_does_an_exchange),
        cmocka_unit_test(so_does_one_on_the_host_channel),
        cmocka_unit_test(so_does_one_from_a_gpu_through_pinned_memory),
        cmocka_unit_test(so_does_one_over_nccl)};
    if (ranks == RANKS)
        failed = cmocka_run_group_tests(tests, NULL, NULL);
    else
        puts("this test needs two ranks");
    MPI_Finalize();
    return failed;
}
