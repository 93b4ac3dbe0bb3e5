/* For cmocka programs under mpirun. An assertion that fails on one rank would leave the others
 * waiting, so ranks count their faults and assert together. */
#ifndef IDM_TESTS_SUPPORT_RANKS_H
#define IDM_TESTS_SUPPORT_RANKS_H

#include <stdio.h>
#include <time.h>

#include "idembed/mpi.h"
#include "tests/support/testing.h"

static inline int world_rank(void) {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

/* Only rank 0 reports its tests. */
static inline void start_ranks(void) {
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    if (world_rank() != 0 && !freopen("/dev/null", "w", stdout)) abort();
}

/* Ranks that are early sleep, and leave the cores to those still at work. */
static inline int sum_over_ranks(int mine) {
    int sum = 0, done = 0;
    MPI_Request request;
    MPI_Iallreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    return sum; // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): MPI_Test has completed it
}

/* A group of the first `ranks` ranks; NULL on the others. */
static inline idm_comm *first_ranks(int ranks) {
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank() < ranks ? 0 : MPI_UNDEFINED, 0, &part);
    if (part == MPI_COMM_NULL) return NULL;
    idm_comm *comm = NULL;
    if (idm_comm_create_mpi(part, &comm, NULL) != IDM_OK) abort();
    MPI_Comm_free(&part);
    return comm;
}

#endif
