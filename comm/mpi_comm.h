#ifndef IDM_COMM_MPI_COMM_H
#define IDM_COMM_MPI_COMM_H

#include "comm/comm.h"

/* MPI counts are int, so longer messages go in pieces. Tests shrink the piece to reach
 * that path. */
void idm_mpi_set_piece_bytes(idm_comm *comm, int piece_bytes);

#endif
