idm_backend_test(test_graph RANKS 3 SOURCES test_graph.c tape.c USES idm_reference MPI::MPI_C)
