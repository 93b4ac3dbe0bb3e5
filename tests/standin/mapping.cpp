/* The driver's calls that map memory. A chunk's contents are copied to each new mapping of it, and
 * an address that is unmapped holds poison. The calls that release do so even if they fail. */
#include <cuda.h>

#include <map>
#include <string_view>

#include "tests/standin/runtime.hpp"

using namespace standin;

namespace {

constexpr size_t granularity = size_t{2} << 20;

struct Chunk {
    size_t bytes;
    CUdeviceptr contents; /* or 0 */
};

struct Mapped {
    size_t bytes;
    bool is_accessible;
    CUmemGenericAllocationHandle memory;
};

std::map<CUmemGenericAllocationHandle, Chunk> chunks;
std::map<CUdeviceptr, Mapped> mappings;

void *pointer_to(CUdeviceptr address) {
    return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

CUresult begin(const char *call) {
    const cudaError_t refused = begin_call(call);
    if (refused) (void)cudaGetLastError(); /* the runtime does not hear of the driver's errors */
    return static_cast<CUresult>(refused);
}

bool overlaps_a_mapping(CUdeviceptr first, size_t bytes) {
    const auto next = mappings.lower_bound(first + bytes);
    return next != mappings.begin() &&
           std::prev(next)->first + std::prev(next)->second.bytes > first;
}

void require(bool holds, const char *call) {
    if (!holds) fault("%s was given an argument that the driver would refuse", call);
}

void require_this_device(const CUmemLocation &location, const char *call) {
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == current_device(), call);
}

} // namespace

bool standin::is_mapped(const void *memory, size_t bytes) {
    const auto first = reinterpret_cast<CUdeviceptr>(memory);
    for (CUdeviceptr at = first; at < first + bytes;) {
        auto found = mappings.upper_bound(at);
        if (found == mappings.begin()) return false;
        const auto &[start, mapped] = *std::prev(found);
        if (start + mapped.bytes <= at || !mapped.is_accessible) return false;
        at = start + mapped.bytes;
    }
    return true;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *place, int) {
    if (const CUresult refused = begin(__func__)) return refused;
    if (!setting("IDM_STANDIN_MAPPING", 1)) return CUDA_ERROR_NOT_SUPPORTED;
    require_this_device(place->location, __func__);
    *bytes = granularity;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *first, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
    if (const CUresult refused = begin(__func__)) return refused;
    require(bytes > 0 && bytes % granularity == 0, __func__);
    *first = reinterpret_cast<CUdeviceptr>(reserve_addresses(bytes));
    return *first ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr first, size_t bytes) {
    const CUresult refused = begin(__func__);
    const auto lock = lock_runtime();
    require(!overlaps_a_mapping(first, bytes) && is_reserved(pointer_to(first), bytes), __func__);
    free_addresses(pointer_to(first));
    return refused;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *memory, size_t bytes,
                     const CUmemAllocationProp *place, unsigned long long) {
    static CUmemGenericAllocationHandle last;
    if (const CUresult refused = begin(__func__)) return refused;
    count(&idm_standin_counts::allocations);
    const auto lock = lock_runtime();
    require_this_device(place->location, __func__);
    require(place->type == CU_MEM_ALLOCATION_TYPE_PINNED && bytes > 0 && bytes % granularity == 0,
            __func__);
    if (bytes > available_on(current_device())) return CUDA_ERROR_OUT_OF_MEMORY;
    occupy(current_device(), static_cast<ptrdiff_t>(bytes));
    chunks[ *memory = ++last] = {bytes, 0};
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle memory) {
    const CUresult refused = begin(__func__);
    const auto lock = lock_runtime();
    require(chunks.count(memory), __func__);
    occupy(current_device(), -static_cast<ptrdiff_t>(chunks[memory].bytes));
    chunks.erase(memory);
    return refused;
}

CUresult cuMemMap(CUdeviceptr first, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle memory, unsigned long long) {
    if (const CUresult refused = begin(__func__)) return refused;
    const auto lock = lock_runtime();
    require(offset == 0 && chunks.count(memory) && chunks[memory].bytes == bytes &&
                is_reserved(pointer_to(first), bytes) && !overlaps_a_mapping(first, bytes),
            __func__);
    Chunk &chunk = chunks[memory];
    const DeviceAccess access(current_device());
    if (chunk.contents)
        memcpy(pointer_to(first), pointer_to(chunk.contents), bytes);
    else
        memset(pointer_to(first), poison, bytes);
    if (!chunk.contents) chunk.contents = first;
    mappings[first] = {bytes, false, memory};
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr first, size_t bytes, const CUmemAccessDesc *access,
                        size_t count) {
    if (const CUresult refused = begin(__func__)) return refused;
    const auto lock = lock_runtime();
    require_this_device(access->location, __func__);
    require(count == 1 && mappings.count(first) && mappings[first].bytes == bytes, __func__);
    mappings[first].is_accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

/* Unlike cudaFree, this does not wait for the work that still uses the memory. */
CUresult cuMemUnmap(CUdeviceptr first, size_t bytes) {
    const CUresult refused = begin(__func__);
    const auto lock = lock_runtime();
    require(mappings.count(first) && mappings[first].bytes == bytes, __func__);
    const CUmemGenericAllocationHandle memory = mappings[first].memory;
    mappings.erase(first);
    if (chunks.count(memory)) {
        chunks[memory].contents = 0;
        for (const auto &[start, other] : mappings)
            if (other.memory == memory) chunks[memory].contents = start;
    }
    const DeviceAccess access(current_device());
    memset(pointer_to(first), poison, bytes);
    return refused;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **address, unsigned long long) {
    IDM_STANDIN_CALL();
#define IDM_NAMED(function)                                                                        \
    { #function, reinterpret_cast < void *>(function) }
    static const std::map<std::string_view, void *> functions = {
        IDM_NAMED(cuMemGetAllocationGranularity),
        IDM_NAMED(cuMemAddressReserve),
        IDM_NAMED(cuMemAddressFree),
        IDM_NAMED(cuMemCreate),
        IDM_NAMED(cuMemRelease),
        IDM_NAMED(cuMemMap),
        IDM_NAMED(cuMemUnmap),
        IDM_NAMED(cuMemSetAccess)};
#undef IDM_NAMED
    *address = functions.count(name) ? functions.at(name) : nullptr;
    return cudaSuccess;
}
