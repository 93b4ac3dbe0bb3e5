/* The ranks that work together. idembed/mpi.h makes a group of more than one. */
#ifndef IDEMBED_COMM_H
#define IDEMBED_COMM_H

#include "idembed/status.h"

IDM_BEGIN_C

typedef struct idm_comm idm_comm;

/* A group of this process alone. It makes no MPI call. */
IDM_API IDM_NODISCARD idm_status idm_comm_create_single(idm_comm **out, idm_error *error);

/* Collective; call it before MPI_Finalize. Accepts NULL. */
IDM_API void idm_comm_destroy(idm_comm *comm);

IDM_API int idm_comm_rank(const idm_comm *comm);
IDM_API int idm_comm_size(const idm_comm *comm);

/* Collective: turns a failure on any rank into the same failure on all.
 *
 * Each rank passes its own status, and its message in `error`. All get back the status and the
 * message of the lowest rank that failed, or IDM_OK. */
IDM_API IDM_NODISCARD idm_status idm_comm_agree(idm_comm *comm, idm_status status,
                                                idm_error *error);

IDM_END_C

#endif
