idm_module(idm_comm SOURCES channel.c comm.c host_channel.c mpi_comm.c USES MPI::MPI_C)
idm_module(idm_launch SOURCES launch.c USES MPI::MPI_C)
