idm_backend_test(test_matrix RANKS 7 SOURCES test_matrix.c USES MPI::MPI_C PkgConfig::XXHASH)
