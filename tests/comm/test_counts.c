/* Every collective of every comm and channel adds one to the comm's count. */
#include "runtime/context.h"
#include "tests/support/ranks.h"

enum { RANKS = 2, SHARE = 3, BYTES = sizeof(float) * 2 * RANKS * SHARE };

/* Gives 1 unless `call` succeeds as one collective that sends `bytes`. Wants `comm` in scope. */
#define MISCOUNTS(call, bytes)                                                                     \
    (comm->collectives = comm->sent_bytes = 0,                                                     \
     (call) != IDM_OK || comm->collectives != 1 || comm->sent_bytes != (bytes))

static const idm_extent sends[RANKS] = {{0, SHARE}, {SHARE, SHARE}};
static const idm_extent receives[RANKS] = {{2L * SHARE, SHARE}, {3L * SHARE, SHARE}};

static int64_t bytes_sent(const idm_comm *comm) {
    return IDM_SIZE_OF(float) * SHARE * (comm->size - 1);
}

static int comm_faults(idm_comm *comm) {
    float values[2 * RANKS * SHARE] = {0};
    int64_t least = 0;
    const idm_transfer transfer = {values, sends, values, receives, sizeof(float)};
    int faults = MISCOUNTS(idm_comm_exchange(comm, &transfer, 1, NULL), bytes_sent(comm));
    faults += MISCOUNTS(idm_comm_all_gather(comm, &least, values, sizeof least, NULL), 0);
    faults += MISCOUNTS(idm_comm_broadcast(comm, values, sizeof values, 0, NULL), 0);
    faults += MISCOUNTS(idm_comm_minimum(comm, &least, 1, NULL), 0);
    return faults + MISCOUNTS(idm_comm_all_reduce(comm, values, SHARE, NULL), 0);
}

static int channel_faults(idm_comm *comm, const char *device_word, const char *comm_word) {
    idm_context *device;
    const idm_context_options request = {
        .size = sizeof request, .device = device_word, .comm = comm_word, .threads = 1};
    if (idm_context_create(comm, &request, &device, NULL) != IDM_OK) abort();
    idm_channel *channel = device->channel;
    float *values = device->backend->ops->allocate(device->backend, BYTES);
    const idm_transfer transfer = {values, sends, values, receives, sizeof(float)};
    int faults = channel->ops->reserve(channel, BYTES, NULL) != IDM_OK;
    faults += MISCOUNTS(channel->ops->exchange(channel, &transfer, 1, NULL), bytes_sent(comm));
    faults += MISCOUNTS(channel->ops->all_reduce(channel, values, SHARE, NULL), 0);
    faults += channel->ops->wait(channel, NULL) != IDM_OK;
    device->backend->ops->release(device->backend, values);
    idm_context_destroy(device);
    return faults;
}

static int faults_of(idm_comm *comm, bool with_nccl) {
    if (!comm) return 0;
    int faults = comm_faults(comm);
    faults += channel_faults(comm, "cpu", "mpi");
    faults += channel_faults(comm, "cuda", "mpi");
    if (with_nccl) faults += channel_faults(comm, "cuda", "nccl");
    idm_comm_destroy(comm);
    return faults;
}

static void each_collective_counts_once_without_mpi(void **state) {
    (void)state;
    idm_comm *comm = NULL;
    assert_int_equal(idm_comm_create_single(&comm, NULL), IDM_OK);
    assert_int_equal(sum_over_ranks(faults_of(comm, false)), 0);
}

static void each_collective_counts_once_on_one_rank_and_on_two(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= RANKS; ranks++)
        assert_int_equal(sum_over_ranks(faults_of(first_ranks(ranks), true)), 0);
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_collective_counts_once_without_mpi),
        cmocka_unit_test(each_collective_counts_once_on_one_rank_and_on_two)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
