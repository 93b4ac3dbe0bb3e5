idm_module(idm_comm
  SOURCES channel.c collectives.c comm.c host_channel.c mailbox.c place.c roll_call.c watch.c
  USES Threads::Threads m)
if(IDM_CORE_ONLY)
  return()
endif()
idm_module(idm_mpi_transport SOURCES mpi_lock.c mpi_transport.c USES MPI::MPI_C Threads::Threads)
idm_module(idm_launch SOURCES launch.c USES MPI::MPI_C)
