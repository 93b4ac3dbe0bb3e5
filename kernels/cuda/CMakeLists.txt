# Declares idm_cuda: the CUDA backend and the NCCL channel, or a refusal in their place.

# Row movers are the files that the PTX audit expects to load and store 128 bits at a time.
foreach(folder forward backward)
  include(${folder}/sources.cmake)
  list(TRANSFORM ${folder}_kernels PREPEND ${folder}/)
endforeach()
set(IDM_CUDA_ROW_MOVERS dense_update input_gradient interaction linear repack weight_gradient
  layer ${forward_row_movers} ${backward_row_movers} PARENT_SCOPE)

set(kernels
  backend.cu cross.cu dense.cu dense_update.cu digest.cu divisors.cu fill.cu input_gradient.cu interaction.cu
  input.cu linear.cu loss.cu magnitude.cu primitives.cu repack.cu requests.cu graphs.cu growing.cu weight_gradient.cu
  clip.cu rounded/columns.cu rounded/fma_product.cu rounded/gemms.cu rounded/layer.cu
  layers/attention.cu layers/dropout.cu layers/mix.cu layers/norm.cu layers/pair_sum.cu layers/sums.cu
  ${forward_kernels} ${backward_kernels})
list(APPEND kernels keys.cu move_rows.cu)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(IDM_CUDA_KERNELS ${kernels} PARENT_SCOPE)

if(NOT IDM_HAVE_CUDA)
  idm_module(idm_cuda SOURCES no_cuda.c ${PROJECT_SOURCE_DIR}/comm/no_nccl.c)
  return()
endif()

idm_module(idm_cuda
  SOURCES ${kernels} ${PROJECT_SOURCE_DIR}/comm/nccl_channel.c
          ${PROJECT_SOURCE_DIR}/comm/nccl_library.c load_library.c rounded/cublas_lt.c
  USES Threads::Threads ${CMAKE_DL_LIBS} rt cudart_static stdc++)
target_link_directories(idm_cuda PUBLIC ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(IDM_NCCL_LIBRARY)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/comm/nccl_library.c PROPERTIES
    COMPILE_DEFINITIONS IDM_NCCL_AT_BUILD="${IDM_NCCL_LIBRARY}")
endif()
set(definitions IDM_CUBLAS_LT_FILE="${IDM_CUBLAS_LT_FILE}")
if(IDM_CUBLAS_LT_LIBRARY)
  list(APPEND definitions IDM_CUBLAS_LT_AT_BUILD="${IDM_CUBLAS_LT_LIBRARY}")
endif()
set_property(SOURCE rounded/cublas_lt.c PROPERTY COMPILE_DEFINITIONS ${definitions})

# CUB and the nondeterministic mode differ by architecture. All other files are translated once, which
# halves their time, and assembled for each. The PTX is kept too, for later GPUs.
if(IDM_USUAL_ARCHITECTURES)
  foreach(architecture ${IDM_USUAL_ARCHITECTURES})
    list(APPEND shared_code -gencode=arch=compute_80,code=sm_${architecture})
    list(APPEND own_code -gencode=arch=compute_${architecture},code=sm_${architecture})
    set(newest compute_${architecture})
  endforeach()
  list(APPEND shared_code -gencode=arch=compute_80,code=compute_80)
  list(APPEND own_code -gencode=arch=${newest},code=${newest})
  foreach(kernel ${kernels})
    if(kernel MATCHES "(primitives|_atomics)\\.cu$")
      set_property(SOURCE ${kernel} PROPERTY COMPILE_OPTIONS ${own_code})
    else()
      set_property(SOURCE ${kernel} PROPERTY COMPILE_OPTIONS ${shared_code})
    endif()
  endforeach()
endif()

# CUB's own kernels spill a little by design; these must not.
list(FILTER kernels EXCLUDE REGEX primitives.cu$)
set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -Xptxas=--warn-on-spills)

set(flags ${IDM_EXACT_FLAGS} ${IDM_WARNINGS} -Wconversion)
list(TRANSFORM flags PREPEND -Xcompiler=)
list(APPEND flags ${IDM_CUDA_EXACT_FLAGS})
if(IDM_WERROR)
  list(APPEND flags --Werror=all-warnings)
endif()
# The audit reads the very PTX that was assembled.
if(IDM_TESTS)
  string(MAKE_C_IDENTIFIER "kept_${CMAKE_CUDA_ARCHITECTURES}" folder)
  set(ptx_dir ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(MAKE_DIRECTORY ${ptx_dir})
  list(APPEND flags --keep --keep-dir=${ptx_dir})
  set(IDM_PTX_DIR ${ptx_dir} PARENT_SCOPE)
endif()
target_compile_options(idm_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
target_compile_definitions(idm_cuda PRIVATE CCCL_DISABLE_NVTX NVTX_DISABLE)
