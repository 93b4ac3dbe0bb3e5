#include "comm/launch.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/error.h"
#include "idembed/mpi.h"

static bool started;

/* Open MPI, anything on PMIx (srun --mpi=pmix), and MPICH and its kin. */
static bool has_launcher(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK") ||
           getenv("MV2_COMM_WORLD_SIZE");
}

idm_status idm_launch(int *argc, char ***argv, idm_comm **world, idm_error *error) {
    if (!has_launcher()) return idm_comm_create_single(world, error);
    int provided = 0;
    started = MPI_Init_thread(argc, argv, MPI_THREAD_FUNNELED, &provided) == MPI_SUCCESS;
    if (!started) return idm_fail(error, IDM_ERR_COMM, "MPI did not start");
    return idm_comm_create_mpi(MPI_COMM_WORLD, world, error);
}

void idm_launch_end(idm_comm *world) {
    idm_comm_destroy(world);
    if (!started) return;
    /* The launcher kills the job when one rank exits with an error, so let all speak first. */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}

void idm_launch_abort(int exit_status) {
    if (started) MPI_Abort(MPI_COMM_WORLD, exit_status);
    exit(exit_status);
}
