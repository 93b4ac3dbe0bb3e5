/* A stand-in for the driver's calls that map memory, which are reached by name. */
#ifndef IDM_STANDIN_CUDA_H
#define IDM_STANDIN_CUDA_H

#include <cuda_runtime.h>

enum CUresult {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_SUPPORTED = 801
};

using CUdeviceptr = unsigned long long;
using CUmemGenericAllocationHandle = unsigned long long;

constexpr int CU_MEM_ALLOCATION_TYPE_PINNED = 1, CU_MEM_LOCATION_TYPE_DEVICE = 1,
              CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3, CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0;
constexpr unsigned long long cudaEnableDefault = 0;

struct CUmemLocation {
    int type, id;
};

struct CUmemAllocationProp {
    int type;
    CUmemLocation location;
};

struct CUmemAccessDesc {
    CUmemLocation location;
    int flags;
};

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *place, int option);
CUresult cuMemAddressReserve(CUdeviceptr *first, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags);
CUresult cuMemAddressFree(CUdeviceptr first, size_t bytes);
CUresult cuMemCreate(CUmemGenericAllocationHandle *memory, size_t bytes,
                     const CUmemAllocationProp *place, unsigned long long flags);
CUresult cuMemRelease(CUmemGenericAllocationHandle memory);
CUresult cuMemMap(CUdeviceptr first, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle memory, unsigned long long flags);
CUresult cuMemUnmap(CUdeviceptr first, size_t bytes);
CUresult cuMemSetAccess(CUdeviceptr first, size_t bytes, const CUmemAccessDesc *access,
                        size_t count);

cudaError_t cudaGetDriverEntryPoint(const char *name, void **address, unsigned long long flags);

#endif
