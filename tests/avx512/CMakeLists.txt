idm_module(idm_cpu_avx512_standin SOURCES ${IDM_VECTOR_SOURCES})
target_include_directories(idm_cpu_avx512_standin BEFORE PRIVATE .)
# Without real 512-bit registers, optimising these vectors takes minutes and gains little.
target_compile_options(idm_cpu_avx512_standin PRIVATE -DIDM_BUILD_AVX512 -Wno-psabi -O0)

idm_module(idm_cpu_sets_standin SOURCES ${PROJECT_SOURCE_DIR}/kernels/cpu/instruction_sets.c)
target_compile_definitions(idm_cpu_sets_standin PRIVATE
  $<TARGET_PROPERTY:idm_cpu_sets,COMPILE_DEFINITIONS>)
target_compile_options(idm_cpu_sets_standin PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/register.h)
