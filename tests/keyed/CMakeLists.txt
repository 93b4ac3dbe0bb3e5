idm_backend_test(test_keyed RANKS 3 SOURCES model.c test_keyed.c USES idm_reference MPI::MPI_C)
idm_test(test_keyed_limits RANKS 2 SOURCES test_limits.c USES MPI::MPI_C idembed_standin)
