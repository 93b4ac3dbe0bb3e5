idm_test(test_comm RANKS 3 SOURCES test_comm.c USES idm_comm idm_mpi_transport idm_base)
idm_test(test_watch RANKS 3 SOURCES test_watch.c USES idm_comm idm_mpi_transport idm_base)
idm_test(test_transport SOURCES test_transport.c ${PROJECT_SOURCE_DIR}/examples/socket_transport.c
  USES idm_comm idm_base)
idm_test(test_comm_counts RANKS 2 SOURCES test_counts.c USES idembed_standin MPI::MPI_C)

# Too large for ctest. It is built on the real library, so it finds a GPU and never the stand-in.
add_executable(test_comm_huge test_huge.c)
target_link_libraries(test_comm_huge PRIVATE idm_headers PkgConfig::CMOCKA idembed MPI::MPI_C)
