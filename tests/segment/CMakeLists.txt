add_library(idm_segment_rig STATIC
  rig.c problem.c trial.c values.c generate.c ../reference/segments.c)
target_link_libraries(idm_segment_rig PUBLIC idm_reference PkgConfig::CMOCKA)

idm_backend_test(test_segment_properties SOURCES test_properties.c USES idm_segment_rig)
