idm_test(test_comm RANKS 3 SOURCES test_comm.c USES idm_comm idm_base)
