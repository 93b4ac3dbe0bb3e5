# Vector sources are compiled once per instruction set. Real sources are too, and again for fp64.
foreach(folder forward backward)
  include(${folder}/sources.cmake)
  list(TRANSFORM ${folder}_plain_sources PREPEND ${folder}/)
  list(TRANSFORM ${folder}_vector_sources PREPEND ${folder}/)
  list(TRANSFORM ${folder}_real_sources PREPEND ${folder}/)
endforeach()

idm_module(idm_cpu SOURCES backend.c clip.c fill.c input.c loss.c routing.c ${forward_plain_sources}
  key_maps.c keys.c move_rows.c ${backward_plain_sources})
idm_module(idm_cpu_sets SOURCES instruction_sets.c)

set(real_sources rows.c ${forward_real_sources} ${backward_real_sources})
set(sources block_tile.c cross.c dense_update.c digest.c install.c interaction.c magnitude.c
  panels.c product.c tile.c weight_gradient.c
  layers/attention.c layers/dropout.c layers/install.c layers/mix.c layers/norm.c
  layers/pair_sum.c layers/small.c
  rounded/block.c rounded/layer.c rounded/pack.c rounded/tile.c
  ${forward_vector_sources} ${backward_vector_sources} ${real_sources})
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(IDM_VECTOR_SOURCES ${sources} PARENT_SCOPE)

# instruction_set(NAME [FLAG...]): its kernels in fp32 and in fp64.
macro(instruction_set name)
  list(APPEND modules idm_cpu_${name} idm_cpu_${name}_fp64)
  idm_module(idm_cpu_${name} SOURCES ${sources})
  target_compile_options(idm_cpu_${name} PRIVATE ${ARGN})
  idm_module(idm_cpu_${name}_fp64 SOURCES ${real_sources})
  target_compile_options(idm_cpu_${name}_fp64 PRIVATE -DIDM_BUILD_FP64 ${ARGN})
endmacro()

set(modules idm_cpu)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  # On Skylake and its kin, a loop whose jump touches a 32-byte boundary is decoded anew each time.
  include(CheckCCompilerFlag)
  foreach(prefix -Wa, "")
    string(MAKE_C_IDENTIFIER "IDM_ALIGNS_JUMPS${prefix}" accepted)
    set(flags ${prefix}-mbranches-within-32B-boundaries -falign-loops=32)
    list(JOIN flags " " together)
    check_c_compiler_flag("${together}" ${accepted})
    if(${accepted})
      list(APPEND avx2 ${flags})
      break()
    endif()
  endforeach()
  instruction_set(avx2 -DIDM_BUILD_AVX2 ${avx2})
  if(IDM_AVX512)
    list(APPEND modules idm_cpu_avx512)
    idm_module(idm_cpu_avx512 SOURCES ${sources})
    target_compile_options(idm_cpu_avx512 PRIVATE -DIDM_BUILD_AVX512 ${avx2} -mavx512f)
    target_compile_definitions(idm_cpu_sets PRIVATE IDM_HAVE_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  option(IDM_NEON_ONLY "Leave out the portable kernels, which AArch64 needs only to compare" OFF)
  set(IDM_NEON_FLAGS "" CACHE STRING "A list of more compiler flags for the NEON kernels")
  # GCC's first scheduling pass hoists loads until the dense tile spills.
  instruction_set(neon -DIDM_BUILD_NEON $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>
    ${IDM_NEON_FLAGS})
  target_compile_definitions(idm_cpu_sets PRIVATE IDM_HAVE_NEON)
endif()
# Reading this header takes a second, which is longer than most of the sources take.
foreach(module idm_cpu_avx2 idm_cpu_avx2_fp64 idm_cpu_avx512)
  if(TARGET ${module})
    target_precompile_headers(${module} PRIVATE <immintrin.h>)
  endif()
endforeach()
if(NOT (IDM_NEON_ONLY AND TARGET idm_cpu_neon))
  instruction_set(portable)
  target_compile_definitions(idm_cpu_sets PRIVATE IDM_HAVE_PORTABLE)
endif()
set(IDM_CPU_MODULES ${modules} PARENT_SCOPE)
