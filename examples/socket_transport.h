/* A transport of one's own, with no MPI: forked processes that are joined by socket pairs. */
#ifndef SOCKET_TRANSPORT_H
#define SOCKET_TRANSPORT_H

#include <idembed/transport.h>

/* Forks `ranks` - 1 children, and returns in every process with that rank's table. Call it before
 * starting threads or CUDA. The caller becomes rank 0. */
idm_status socket_transport_fork(int ranks, idm_transport *transport, idm_error *error);

/* The same, and makes the group. */
idm_status socket_ranks_start(int ranks, idm_comm **comm, idm_error *error);

/* Destroys the group, which may be NULL, and returns the status with which this process should
 * exit. Rank 0 first waits for the children, and fails if one of them has. */
int socket_ranks_end(idm_comm *comm, int exit_status);

#endif
