if(IDM_STANDINS)
  idm_test(test_context RANKS 2 SOURCES test_context.c USES idembed_standin MPI::MPI_C)
endif()
