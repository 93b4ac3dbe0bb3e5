idm_module(idm_comm SOURCES comm.c mpi_comm.c USES MPI::MPI_C)
