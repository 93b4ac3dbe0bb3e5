idm_backend_test(test_engine RANKS 3 SOURCES test_engine.c script.c USES idm_reference MPI::MPI_C)
