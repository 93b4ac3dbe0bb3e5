/* Starting and ending MPI, for the idembed program. It is no part of the library. */
#ifndef IDM_COMM_LAUNCH_H
#define IDM_COMM_LAUNCH_H

#include "idembed/comm.h"

/* All ranks of the job; without a launcher, this process alone, and MPI is not started. */
IDM_NODISCARD idm_status idm_launch(int *argc, char ***argv, idm_comm **world, idm_error *error);

void idm_launch_end(idm_comm *world);

/* Ends every rank, for when the ranks can no longer reach each other to agree on it. */
_Noreturn void idm_launch_abort(int exit_status);

#endif
