#include "comm/launch.h"

#include <stdlib.h>

#include "base/error.h"
#include "comm/comm.h"
#include "comm/mpi_lock.h"
#include "idembed/mpi.h"

static bool started;
static idm_comm *job; /* NULL unless MPI has started */
static idm_watch_options watch;

/* Open MPI, anything on PMIx (srun --mpi=pmix), and MPICH and its kin. */
bool idm_has_launcher(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK") ||
           getenv("MV2_COMM_WORLD_SIZE");
}

idm_status idm_launch(int *argc, char ***argv, idm_comm **world, idm_error *error) {
    if (!idm_has_launcher()) return idm_comm_create_single(world, error);
    int provided = 0;
    started = MPI_Init_thread(argc, argv, MPI_THREAD_SERIALIZED, &provided) == MPI_SUCCESS;
    if (!started) return idm_fail(error, IDM_ERR_COMM, "MPI did not start");
    watch =
        (idm_watch_options){.size = sizeof watch, .use_thread = provided >= MPI_THREAD_SERIALIZED};
    IDM_TRY(idm_comm_create_mpi(MPI_COMM_WORLD, &job, error));
    *world = job;
    return IDM_OK;
}

idm_status idm_launch_watch(double timeout_seconds, void (*on_notice)(const char *, int, void *),
                            idm_error *error) {
    watch.timeout_seconds = timeout_seconds;
    watch.on_notice = on_notice;
    return job ? idm_comm_watch(job, &watch, error) : IDM_OK;
}

/* The launcher kills the job when one rank exits with an error. All have spoken by then, because a
 * group's end waits for all of its ranks. */
void idm_launch_end(idm_comm *world) {
    idm_comm_destroy(world);
    if (started) MPI_Finalize();
}

idm_status idm_launch_group(int ranks, idm_comm **group, idm_error *error) {
    *group = NULL;
    if (!job) return idm_comm_create_single(group, error);
    /* No timeout can end a split, so the ranks meet first. */
    IDM_TRY(idm_launch_rest(error));
    const int colour = job->rank < ranks ? 0 : MPI_UNDEFINED;
    MPI_Comm part = MPI_COMM_NULL;
    if (IDM_LOCKED(MPI_Comm_split(MPI_COMM_WORLD, colour, 0, &part)) != MPI_SUCCESS)
        return idm_fail(error, IDM_ERR_COMM, "MPI_Comm_split failed");
    if (part == MPI_COMM_NULL) return IDM_OK;
    const idm_status status = idm_comm_create_mpi(part, group, error);
    IDM_LOCKED(MPI_Comm_free(&part));
    IDM_TRY(status);
    return idm_comm_agree(*group, idm_comm_watch(*group, &watch, error), error);
}

idm_status idm_launch_rest(idm_error *error) {
    return job ? idm_comm_agree(job, IDM_OK, error) : IDM_OK;
}

void idm_launch_abort(int exit_status) {
    if (started) IDM_LOCKED(MPI_Abort(MPI_COMM_WORLD, exit_status));
    exit(exit_status);
}
