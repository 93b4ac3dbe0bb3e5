add_library(idm_rig OBJECT rig.c scene.c grouping.c)
target_link_libraries(idm_rig PUBLIC idm_headers PkgConfig::CMOCKA)

foreach(ops dense digest embedding input layers lookup moves rounded slices update)
  idm_backend_test(test_ops_${ops} SOURCES test_${ops}.c USES idm_rig idm_reference)
endforeach()
