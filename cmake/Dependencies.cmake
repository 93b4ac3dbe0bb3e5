find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
# XXH3, which hashes ids and checksums tensors, is frozen from 0.8 on.
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
if(IDM_CORE_ONLY)
  return()
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C)
# Or else <mpi.h>, in C++, needs a library of bindings that MPI 3 has dropped.
set(IDM_MPI_WITHOUT_CXX OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
find_package(ZLIB REQUIRED)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
