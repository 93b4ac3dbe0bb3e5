pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
# Its .pc file names /usr/include wherever it is.
find_path(CMOCKA_HEADER_DIR cmocka.h HINTS ${CMOCKA_INCLUDE_DIRS} REQUIRED)
target_include_directories(PkgConfig::CMOCKA INTERFACE ${CMOCKA_HEADER_DIR})

# Lets any user start any number of ranks, whose threads may then use every core.
set(IDM_MPI_TEST_ENVIRONMENT
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
  OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none)

# Linked into the tests that have ranks, and preloaded by those in cli/ into programs of any build.
add_library(drowsy_yield SHARED support/drowsy_yield.c)
target_compile_options(drowsy_yield PRIVATE -fno-sanitize=all)
target_link_options(drowsy_yield PRIVATE -fno-sanitize=all)

# idm_test(NAME SOURCES ... USES ... [RANKS N]): a cmocka program, under mpirun if it has RANKS.
function(idm_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RANKS" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE idm_headers PkgConfig::CMOCKA ${arg_USES})
  target_compile_definitions(${name} PRIVATE IDM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  if(arg_RANKS)
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:drowsy_yield>)
    add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} -n ${arg_RANKS} $<TARGET_FILE:${name}>)
    # MPI leaves memory behind at exit; the tests without it look for leaks.
    set_tests_properties(${name} PROPERTIES
      ENVIRONMENT "${IDM_MPI_TEST_ENVIRONMENT};ASAN_OPTIONS=detect_leaks=0")
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

option(IDM_STANDINS "Run the backends' tests on the stand-ins for CUDA and AVX-512 too" ON)

# As idm_test, for the library on its stand-ins. With CUDA it is also built as NAME_gpu on the real
# library, for scripts/gpu-check.
function(idm_backend_test name)
  if(IDM_STANDINS)
    idm_test(${name} ${ARGN} idembed_standin)
  else()
    idm_test(${name} ${ARGN} idembed)
  endif()
  if(IDM_GPU_TESTS)
    idm_test(${name}_gpu ${ARGN} idembed)
    set_tests_properties(${name}_gpu PROPERTIES LABELS gpu)
  endif()
endfunction()
set(IDM_GPU_TESTS ${IDM_HAVE_CUDA})

add_subdirectory(avx512)
add_subdirectory(standin)

# The product, with host stand-ins for CUDA and NCCL, and one more for AVX-512.
add_library(idembed_standin STATIC)
target_link_libraries(idembed_standin PUBLIC
  ${IDM_MODULES} idm_cpu_sets_standin idm_cpu_avx512_standin idm_cuda_standin)

add_library(idm_reference STATIC reference/layers.c reference/reference.c reference/rounded.c)
target_link_libraries(idm_reference PUBLIC idm_headers m)

add_subdirectory(ops)
add_subdirectory(config)
add_subdirectory(data)
add_subdirectory(cuda)
add_subdirectory(common)
add_subdirectory(comm)
add_subdirectory(model)
add_subdirectory(runtime)
add_subdirectory(train)
add_subdirectory(invariance)
add_subdirectory(segment)
add_subdirectory(store)
add_subdirectory(embedding)
add_subdirectory(tables)
add_subdirectory(keyed)
add_subdirectory(plan)
add_subdirectory(dense)
add_subdirectory(checkpoint)
add_subdirectory(resume)
add_subdirectory(serving)
add_subdirectory(trace)
add_subdirectory(cluster)
add_subdirectory(arm)
add_subdirectory(fuzz)

# For the tests in cli/, which pytest runs.
add_executable(train_loop ${PROJECT_SOURCE_DIR}/examples/train_loop.c)
target_link_libraries(train_loop PRIVATE idembed_shared MPI::MPI_C)
target_compile_options(train_loop PRIVATE -Wconversion)
add_executable(idembed_on_standin)
target_link_libraries(idembed_on_standin PRIVATE idm_cli idm_launch idembed_standin)
