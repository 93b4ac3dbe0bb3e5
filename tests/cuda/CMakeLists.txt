set(cpu ${IDM_CPU_MODULES} idm_cpu_sets idm_comm idm_base)
set(path_tests test_embedding_paths test_gradient_paths test_dense_paths test_growing)

idm_test(test_standin SOURCES test_standin.cpp USES idm_cuda_standin idm_comm idm_base)
target_include_directories(test_standin PRIVATE ../standin/include)
target_compile_options(test_standin PRIVATE ${IDM_STANDIN_KERNEL_FLAGS})

idm_test(test_nccl_channel SOURCES test_nccl_channel.c USES idm_cuda_standin idm_comm idm_base
  idm_mpi_transport RANKS 5)
target_compile_definitions(test_nccl_channel PRIVATE IDM_STANDIN)

idm_test(test_tensor_cores SOURCES test_tensor_cores.c USES idm_cuda_standin idm_reference idm_comm
  idm_base)

if(IDM_STANDINS)
  idm_test(test_faults SOURCES test_faults.c USES idembed_standin MPI::MPI_C RANKS 2)
  # The benchmark would otherwise run only where there is a GPU.
  add_executable(table_kernels_on_standin ${PROJECT_SOURCE_DIR}/bench/table_kernels.c)
  target_link_libraries(table_kernels_on_standin PRIVATE idm_headers idembed_standin)
  add_test(NAME table_kernels_on_standin COMMAND table_kernels_on_standin 4096)
endif()

foreach(name ${path_tests})
  idm_test(${name} SOURCES ${name}.c trial.c USES idm_cuda_standin ${cpu})
  target_compile_definitions(${name} PRIVATE IDM_STANDIN)
endforeach()

if(NOT IDM_HAVE_CUDA)
  return()
endif()

foreach(name ${path_tests})
  idm_test(${name}_gpu SOURCES ${name}.c trial.c USES idm_cuda ${cpu})
  set_tests_properties(${name}_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
endforeach()
idm_test(test_nccl_channel_gpu SOURCES test_nccl_channel.c USES idm_cuda idm_comm idm_base
  idm_mpi_transport RANKS 1)
set_tests_properties(test_nccl_channel_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)

if(IDM_NCCL_LIBRARY AND IDM_NCCL_INCLUDE_DIR AND IDM_CUBLAS_LT_LIBRARY)
  idm_test(test_real_libraries SOURCES test_real_libraries.cpp
    USES idm_cuda idm_comm idm_base ${IDM_NCCL_LIBRARY} ${IDM_CUBLAS_LT_LIBRARY})
  target_include_directories(test_real_libraries SYSTEM PRIVATE
    ${IDM_NCCL_INCLUDE_DIR} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()

set(audit ${PROJECT_SOURCE_DIR}/scripts/ptx-audit)
# Only the nondeterministic mode, in files named for it, may use float atomics.
# Six files hold no kernel.
set(audited ${IDM_CUDA_KERNELS})
list(FILTER audited EXCLUDE REGEX "(_atomics|/forward|/backward|/dense|/graphs|/growing|/gemms)\\.cu$")
add_test(NAME ptx_audit COMMAND ${audit} ${IDM_PTX_DIR} ${audited} --vectors ${IDM_CUDA_ROW_MOVERS})

add_custom_command(OUTPUT forbidden.ptx DEPENDS forbidden.cu COMMAND
  ${CMAKE_CUDA_COMPILER} -arch=compute_80 -ptx ${CMAKE_CURRENT_SOURCE_DIR}/forbidden.cu)
add_custom_target(forbidden_ptx ALL DEPENDS forbidden.ptx)
add_test(NAME ptx_audit_controls COMMAND ${audit} . forbidden.cu --vectors forbidden)
set_tests_properties(ptx_audit_controls PROPERTIES PASS_REGULAR_EXPRESSION
  "approximate: ex2.*float atomic: .*not rounded to nearest: mul.*flush to zero: add.*change a NaN.*no 128-bit")
