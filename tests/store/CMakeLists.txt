idm_backend_test(test_cache SOURCES test_cache.c USES)
