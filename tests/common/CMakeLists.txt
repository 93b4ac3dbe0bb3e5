idm_test(test_scalar SOURCES test_scalar.c USES idm_reference)
