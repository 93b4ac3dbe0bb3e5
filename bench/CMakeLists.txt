# The product's side of the benchmarks. Built with the tests too, so that it cannot fall behind.
if(NOT IDM_TESTS)
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL TRUE)
endif()

add_executable(step_worker step_worker.c)
target_link_libraries(step_worker PRIVATE idm_launch idembed PkgConfig::JANSSON PkgConfig::XXHASH)
target_compile_options(step_worker PRIVATE -Wconversion)

add_library(probes MODULE layer_probe.c limit_probes.c table_probe.c)
target_link_libraries(probes PRIVATE idm_headers idembed PkgConfig::JANSSON PkgConfig::XXHASH)
target_compile_options(probes PRIVATE -Wconversion)

add_executable(score_rows score_rows.c)
target_link_libraries(score_rows PRIVATE idm_headers idembed)
target_compile_options(score_rows PRIVATE -Wconversion)

add_executable(keyed_worker keyed_worker.c)
target_link_libraries(keyed_worker PRIVATE idm_headers idembed_core_static)
target_compile_options(keyed_worker PRIVATE -Wconversion)

add_executable(table_kernels table_kernels.c)
target_link_libraries(table_kernels PRIVATE idm_headers idembed)
target_compile_options(table_kernels PRIVATE -Wconversion)
