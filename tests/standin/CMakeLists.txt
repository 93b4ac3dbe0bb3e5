# Declares idm_cuda_standin: the sources of idm_cuda as host code, on a stand-in for CUDA, CUB and
# NCCL. For tests only.

add_library(idm_cuda_standin OBJECT
  ${IDM_CUDA_KERNELS} ${PROJECT_SOURCE_DIR}/comm/nccl_channel.c
  cublas_lt.cpp devices.cpp faults.cpp fiber.cpp graphs.cpp grid.cpp links.cpp mapping.cpp memory.cpp
  nccl.cpp streams.cpp)
set_source_files_properties(${IDM_CUDA_KERNELS} PROPERTIES LANGUAGE CXX)
target_link_libraries(idm_cuda_standin PUBLIC idm_headers MPI::MPI_C Threads::Threads m rt)
target_include_directories(idm_cuda_standin PRIVATE include)
target_compile_definitions(idm_cuda_standin PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

# For any source that holds kernels, which view memory as words and vectors.
set(kernel_flags -Wconversion -fno-strict-aliasing)

# Without the instruction, every fma is a call into libm.
include(CheckCSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"fma\"); }" IDM_HOST_HAS_FMA)
endif()
if(IDM_HOST_HAS_FMA)
  list(APPEND kernel_flags -mfma)
endif()

# Beyond -O1 the kernels take longer to compile than they gain in the tests.
target_compile_options(idm_cuda_standin PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${kernel_flags};-O1>")
set(IDM_STANDIN_KERNEL_FLAGS ${kernel_flags} PARENT_SCOPE)
