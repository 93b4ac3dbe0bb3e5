idm_backend_test(test_engine RANKS 3 SOURCES test_engine.c script.c USES idm_reference MPI::MPI_C)
if(IDM_STANDINS)
  idm_test(test_engine_ahead RANKS 2 SOURCES test_ahead.c script.c
    USES idm_reference idembed_standin MPI::MPI_C)
endif()
