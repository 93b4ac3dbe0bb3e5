idm_test(test_config SOURCES test_config.c USES idm_config idm_base)
idm_test(test_settings SOURCES test_settings.c USES idm_config idm_base)
