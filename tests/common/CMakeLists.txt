idm_test(test_scalar SOURCES test_scalar.c USES idm_reference)
idm_test(test_dtype SOURCES test_dtype.c USES idm_reference)
