/* The collectives on MPI. */
#include "base/error.h"
#include "comm/mpi_comm.h"
#include "device/partition.h"
#include "tests/support/ranks.h"

enum { RANKS = 3, MOST = 400 };

static int64_t count_between(int round, int from, int to) {
    const uint64_t bits = idm_draw(round, from * RANKS + to);
    return bits % 4 == 0 ? 0 : (int64_t)(bits / 4 % MOST);
}

static void messages_longer_than_a_piece_arrive_whole(void **state) {
    (void)state;
    idm_comm *comm = first_ranks(RANKS);
    idm_mpi_set_piece_bytes(comm, 100);
    int faults = 0;
    for (int round = 0; round < 20; round++) {
        uint64_t sent[RANKS * MOST], received[2][RANKS * MOST] = {{0}};
        idm_extent sends[RANKS], receives[RANKS];
        for (int rank = 0; rank < RANKS; rank++) {
            sends[rank].count = count_between(round, comm->rank, rank);
            receives[rank].count = count_between(round, rank, comm->rank);
        }
        idm_lay_end_to_end(sends, RANKS);
        idm_lay_end_to_end(receives, RANKS);
        for (int rank = 0; rank < RANKS; rank++)
            for (int64_t i = 0; i < sends[rank].count; i++)
                sent[sends[rank].first + i] = idm_draw(comm->rank * RANKS + rank, i);
        const idm_transfer both[] = {{sent, sends, received[0], receives, 8},
                                     {sent, sends, received[1], receives, 8}};
        faults += comm->ops->exchange(comm, both, 2, NULL) != IDM_OK;
        for (int rank = 0; rank < RANKS; rank++)
            for (int64_t i = 0; i < receives[rank].count; i++)
                faults +=
                    received[0][receives[rank].first + i] != idm_draw(rank * RANKS + comm->rank, i);
        faults += memcmp(received[0], received[1], sizeof received[0]) != 0;
    }
    uint64_t shared[MOST];
    for (int i = 0; i < MOST; i++) shared[i] = idm_draw(comm->rank, i);
    faults += comm->ops->broadcast(comm, shared, sizeof shared, 2, NULL) != IDM_OK;
    for (int i = 0; i < MOST; i++) faults += shared[i] != idm_draw(2, i);
    idm_comm_destroy(comm);
    assert_int_equal(sum_over_ranks(faults), 0);
}

static void an_all_reduce_longer_than_a_piece_sums_each_value_once(void **state) {
    (void)state;
    idm_comm *comm = first_ranks(RANKS);
    idm_mpi_set_piece_bytes(comm, 100);
    float values[MOST];
    for (int i = 0; i < MOST; i++) values[i] = (float)(i + 2 * comm->rank);
    int faults = comm->ops->all_reduce(comm, values, MOST - 1, NULL) != IDM_OK;
    for (int i = 0; i < MOST - 1; i++) faults += values[i] != (float)(RANKS * (i + RANKS - 1));
    faults += values[MOST - 1] != (float)(MOST - 1 + 2 * comm->rank);
    idm_comm_destroy(comm);
    assert_int_equal(sum_over_ranks(faults), 0);
}

static void all_ranks_learn_the_failure_that_is_first_in_the_data(void **state) {
    (void)state;
    idm_comm *comm = first_ranks(RANKS);
    const idm_status statuses[RANKS] = {IDM_OK, IDM_ERR_IO, IDM_ERR_DATA};
    idm_error error;
    idm_describe(&error, "from rank %d", comm->rank);
    int faults =
        idm_comm_agree_at(comm, statuses[comm->rank], 10 - comm->rank, &error) != IDM_ERR_DATA;
    faults += strcmp(error.message, "from rank 2") != 0;
    faults += idm_comm_agree(comm, statuses[comm->rank], NULL) != IDM_ERR_IO;
    faults += idm_comm_agree(comm, IDM_OK, &error) != IDM_OK;
    idm_comm_destroy(comm);
    assert_int_equal(sum_over_ranks(faults), 0);
}

int main(void) {
    start_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_longer_than_a_piece_arrive_whole),
        cmocka_unit_test(an_all_reduce_longer_than_a_piece_sums_each_value_once),
        cmocka_unit_test(all_ranks_learn_the_failure_that_is_first_in_the_data)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failed;
}
