idm_test(test_config SOURCES test_config.c USES idm_config idm_base)
