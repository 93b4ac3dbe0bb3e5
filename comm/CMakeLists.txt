idm_module(idm_comm
  SOURCES channel.c comm.c host_channel.c mailbox.c mpi_comm.c mpi_lock.c place.c roll_call.c watch.c
  USES MPI::MPI_C Threads::Threads m)
idm_module(idm_launch SOURCES launch.c USES MPI::MPI_C)
