/* What tests may change of a group that idm_comm_create_mpi has made. */
#ifndef IDM_COMM_MPI_TRANSPORT_H
#define IDM_COMM_MPI_TRANSPORT_H

#include "comm/comm.h"

/* MPI counts are int, so longer messages go in pieces. Tests shrink the piece to reach that path.
 */
void idm_mpi_set_piece_bytes(idm_comm *comm, int piece_bytes);

#endif
