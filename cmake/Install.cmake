# What `cmake --install` writes. No installed file names the prefix, so that it can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME idembed)
set(generated ${PROJECT_BINARY_DIR}/for_install)

# The libraries that idembed needs: as flags for those who link the static library, and as a run
# path where they are outside the system's folders, as a cluster's MPI often is.
set(IDM_PRIVATE_LIBRARIES "")
set(IDM_CORE_PRIVATE_LIBRARIES "")
set(run_path "")
set(of_core ${JANSSON_LINK_LIBRARIES} ${XXHASH_LINK_LIBRARIES})
foreach(library ${MPI_C_LIBRARIES} ${YAML_LINK_LIBRARIES} ${of_core} ${ZSTD_LINK_LIBRARIES}
                ${ZLIB_LIBRARIES})
  if(NOT library MATCHES "^(.*)/lib([^/]+)\\.(a|so[.0-9]*)$")
    continue()
  endif()
  set(flags -l${CMAKE_MATCH_2})
  if(NOT CMAKE_MATCH_1 IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    list(PREPEND flags -L${CMAKE_MATCH_1})
  endif()
  list(APPEND IDM_PRIVATE_LIBRARIES ${flags})
  if(library IN_LIST of_core)
    list(APPEND IDM_CORE_PRIVATE_LIBRARIES ${flags})
  endif()
  file(REAL_PATH ${library} library)
  cmake_path(GET library PARENT_PATH folder)
  if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES AND NOT CMAKE_CROSSCOMPILING)
    list(APPEND run_path ${folder})
  endif()
endforeach()
if(IDM_HAVE_CUDA)
  find_library(IDM_CUDA_RUNTIME cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
  cmake_path(GET IDM_CUDA_RUNTIME PARENT_PATH folder)
  set(flags -L${folder} -lcudart_static -lstdc++ -ldl -lrt)
  list(APPEND IDM_PRIVATE_LIBRARIES ${flags})
  list(APPEND IDM_CORE_PRIVATE_LIBRARIES ${flags})
endif()
list(JOIN IDM_CORE_PRIVATE_LIBRARIES " " IDM_CORE_PRIVATE_LIBRARIES)
list(JOIN IDM_PRIVATE_LIBRARIES " " IDM_PRIVATE_LIBRARIES)
list(REMOVE_DUPLICATES run_path)

if(SKBUILD)
  include(cmake/Wheel.cmake)
  return()
endif()

# The static libraries are not exported, since they name the modules. The config file declares them,
# with the libraries that they need, on demand.
install(TARGETS idembed_core_static)
set(targets idembed_core)
set(packages idembed-core)
set_target_properties(idembed_core PROPERTIES EXPORT_NAME core)
if(NOT IDM_CORE_ONLY)
  list(APPEND targets idembed_shared idembed_program)
  list(APPEND packages idembed)
  set_target_properties(idembed_shared PROPERTIES EXPORT_NAME idembed)
  set_target_properties(idembed_program PROPERTIES EXPORT_NAME program)
  install(TARGETS idembed)
endif()
if(IDM_HAVE_PARQUET)
  idm_install_parquet(${CMAKE_INSTALL_LIBDIR}/idembed)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
    OUTPUT_VARIABLE from_program)
  set_property(TARGET idembed_program APPEND PROPERTY INSTALL_RPATH $ORIGIN/${from_program}/idembed)
  set_property(TARGET idembed_shared APPEND PROPERTY INSTALL_RPATH $ORIGIN/idembed)
endif()
set_property(TARGET ${targets} APPEND PROPERTY INSTALL_RPATH ${run_path})
install(TARGETS ${targets} EXPORT idembed INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/idembed TYPE INCLUDE FILES_MATCHING PATTERN *.h)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/idembed)
configure_file(cmake/idembed-config.cmake.in ${generated}/idembed-config.cmake @ONLY)
write_basic_package_version_file(${generated}/idembed-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(EXPORT idembed NAMESPACE idembed:: FILE idembed-targets.cmake DESTINATION ${folder})
install(FILES ${generated}/idembed-config.cmake ${generated}/idembed-config-version.cmake
  DESTINATION ${folder})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  OUTPUT_VARIABLE IDM_PC_PREFIX)
foreach(kind LIBDIR INCLUDEDIR DOCDIR)
  set(IDM_PC_${kind} "\${prefix}")
  cmake_path(APPEND IDM_PC_${kind} ${CMAKE_INSTALL_${kind}})
endforeach()
foreach(package ${packages})
  configure_file(cmake/${package}.pc.in ${generated}/${package}.pc @ONLY)
  install(FILES ${generated}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# In the repository's layout, so that the links between them hold.
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS
  PATTERN *.in EXCLUDE PATTERN __pycache__ EXCLUDE)

if(IDM_CORE_ONLY)
  return()
endif()

set(program "")
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  set(program ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:idembed_program>)
endif()
add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/idembed.1 VERBATIM
  DEPENDS idembed_program docs/idembed.1.in cmake/ManualPage.cmake
  COMMAND ${CMAKE_COMMAND} "-DPROGRAM=${program}" -DVERSION=${PROJECT_VERSION}
    -DTEMPLATE=${PROJECT_SOURCE_DIR}/docs/idembed.1.in -DPAGE=${PROJECT_BINARY_DIR}/idembed.1
    -P ${PROJECT_SOURCE_DIR}/cmake/ManualPage.cmake)
add_custom_target(idembed_manual ALL DEPENDS ${PROJECT_BINARY_DIR}/idembed.1)
install(FILES ${PROJECT_BINARY_DIR}/idembed.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
