# Vector sources are compiled once per instruction set. Real sources are too, and again for fp64.
foreach(folder forward backward)
  include(${folder}/sources.cmake)
  list(TRANSFORM ${folder}_plain_sources PREPEND ${folder}/)
  list(TRANSFORM ${folder}_vector_sources PREPEND ${folder}/)
  list(TRANSFORM ${folder}_real_sources PREPEND ${folder}/)
endforeach()

idm_module(idm_cpu SOURCES backend.c fill.c loss.c routing.c ${forward_plain_sources}
  ${backward_plain_sources})
idm_module(idm_cpu_sets SOURCES instruction_sets.c)

set(real_sources rows.c ${forward_real_sources} ${backward_real_sources})
set(sources dense_update.c install.c interaction.c panels.c product.c tile.c weight_gradient.c
  ${forward_vector_sources} ${backward_vector_sources} ${real_sources})
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(IDM_VECTOR_SOURCES ${sources} PARENT_SCOPE)

set(modules idm_cpu idm_cpu_portable idm_cpu_portable_fp64)
idm_module(idm_cpu_portable SOURCES ${sources})
idm_module(idm_cpu_portable_fp64 SOURCES ${real_sources})
target_compile_options(idm_cpu_portable_fp64 PRIVATE -DIDM_BUILD_FP64)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND modules idm_cpu_avx2 idm_cpu_avx2_fp64 idm_cpu_avx512)
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  idm_module(idm_cpu_avx2 SOURCES ${sources})
  target_compile_options(idm_cpu_avx2 PRIVATE -DIDM_BUILD_AVX2 ${avx2})
  idm_module(idm_cpu_avx2_fp64 SOURCES ${real_sources})
  target_compile_options(idm_cpu_avx2_fp64 PRIVATE -DIDM_BUILD_AVX2 -DIDM_BUILD_FP64 ${avx2})
  idm_module(idm_cpu_avx512 SOURCES ${sources})
  target_compile_options(idm_cpu_avx512 PRIVATE -DIDM_BUILD_AVX512 ${avx2} -mavx512f)
endif()
set(IDM_CPU_MODULES ${modules} PARENT_SCOPE)
