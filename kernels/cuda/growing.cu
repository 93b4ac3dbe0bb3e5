/* Arrays that grow. A small one is copied. A large one has a range of addresses, into which chunks
 * of memory are mapped one after another, so it never needs room for a second copy. If it outgrows
 * the range, the same chunks are mapped into a larger one. */
#include "kernels/cuda/growing.cuh"

#include <cuda.h>
#include <stdlib.h>

#include <initializer_list>

#include "kernels/callers_memory.h"
#include "kernels/cuda/cuda_stream.h"

namespace idm {
namespace {

/* A chunk takes at least 2 MiB, which many small tables could not afford. */
constexpr int64_t least_mapped_bytes = int64_t{32} << 20;
/* A range has room for so many times the array, and a chunk is at least this part of it. */
constexpr size_t range_factor = 8, least_chunk_share = 128;

constexpr const char *growing_step = "growing an array";

/* The runtime has no such calls, and the program must start without the driver's library. */
struct Driver {
    decltype(&cuMemGetAllocationGranularity) granularity;
    decltype(&cuMemAddressReserve) reserve;
    decltype(&cuMemAddressFree) unreserve;
    decltype(&cuMemCreate) create;
    decltype(&cuMemRelease) release;
    decltype(&cuMemMap) map;
    decltype(&cuMemUnmap) unmap;
    decltype(&cuMemSetAccess) set_access;
};

template <class Function>
void find(Gpu &gpu, const char *name, Function &function) {
    void *address = nullptr;
#if CUDART_VERSION >= 13000
    gpu.check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault),
              growing_step);
#else
    gpu.check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault), growing_step);
#endif
    if (!address) gpu.check(cudaErrorInsufficientDriver, growing_step);
    memcpy(&function, &address, sizeof address);
}

struct Chunk {
    CUmemGenericAllocationHandle memory;
    size_t offset, bytes;
    Chunk *earlier;
};

struct Range {
    CUdeviceptr first;
    size_t bytes;
};

/* A lack of memory leaves the backend sound. The driver numbers its errors as the runtime does. */
bool is_granted(Gpu &gpu, CUresult result) {
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        gpu.check(static_cast<cudaError_t>(result), growing_step);
    return result == CUDA_SUCCESS;
}

/* It starts zeroed. Its calls may block, so the streams must be empty. */
struct Mapping {
    Driver driver;
    CUmemAllocationProp place;
    size_t granularity;
    Range range;
    Chunk *last;

    /* Returns false if the backend has failed, or if the GPU cannot map memory. */
    bool open(Gpu &gpu) {
        find(gpu, "cuMemGetAllocationGranularity", driver.granularity);
        find(gpu, "cuMemAddressReserve", driver.reserve);
        find(gpu, "cuMemAddressFree", driver.unreserve);
        find(gpu, "cuMemCreate", driver.create);
        find(gpu, "cuMemRelease", driver.release);
        find(gpu, "cuMemMap", driver.map);
        find(gpu, "cuMemUnmap", driver.unmap);
        find(gpu, "cuMemSetAccess", driver.set_access);
        if (gpu.failed()) return false;
        place.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        place.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        place.location.id = gpu.ordinal;
        const CUresult result =
            driver.granularity(&granularity, &place, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        return result != CUDA_ERROR_NOT_SUPPORTED && is_granted(gpu, result);
    }

    size_t bytes() const { return last ? last->offset + last->bytes : 0; }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void *data() const { return reinterpret_cast<void *>(range.first); }

    /* Changes nothing if it fails. */
    bool grow(Gpu &gpu, size_t wanted) {
        auto *chunk = static_cast<Chunk *>(malloc(sizeof(Chunk)));
        if (!chunk) return false;
        *chunk = {0, bytes(), 0, last};
        if (create(gpu, *chunk, wanted - bytes())) {
            if (add(gpu, chunk)) return true;
            is_granted(gpu, driver.release(chunk->memory));
        }
        free(chunk);
        return false;
    }

    void close(Gpu &gpu) const {
        unmap(gpu, range, last, nullptr);
        if (range.bytes > 0) is_granted(gpu, driver.unreserve(range.first, range.bytes));
        for (const Chunk *chunk = last; chunk; chunk = chunk->earlier)
            is_granted(gpu, driver.release(chunk->memory));
    }

  private:
    bool create(Gpu &gpu, Chunk &chunk, size_t needed) const {
        const size_t usual = bytes() / least_chunk_share;
        for (const size_t size : {needed > usual ? needed : usual, needed}) {
            chunk.bytes = (size + granularity - 1) / granularity * granularity;
            const CUresult result = driver.create(&chunk.memory, chunk.bytes, &place, 0);
            /* A size that is far too large may count as invalid. */
            if (result != CUDA_ERROR_INVALID_VALUE && is_granted(gpu, result)) return true;
        }
        return false;
    }

    bool add(Gpu &gpu, Chunk *chunk) {
        const size_t end = chunk->offset + chunk->bytes;
        if (end <= range.bytes) {
            if (!map(gpu, range, chunk, last)) return false;
        } else {
            Range larger = {0, end * range_factor};
            if (!is_granted(gpu, driver.reserve(&larger.first, larger.bytes, 0, 0, 0)))
                return false;
            if (!map(gpu, larger, chunk, nullptr)) {
                is_granted(gpu, driver.unreserve(larger.first, larger.bytes));
                return false;
            }
            unmap(gpu, range, last, nullptr);
            if (range.bytes > 0) is_granted(gpu, driver.unreserve(range.first, range.bytes));
            range = larger;
        }
        last = chunk;
        return true;
    }

    /* These take the chunks from `newest` back to the one after `end`. This maps all or none. */
    bool map(Gpu &gpu, Range into, const Chunk *newest, const Chunk *end) const {
        const CUmemAccessDesc access = {place.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        for (const Chunk *chunk = newest; chunk != end; chunk = chunk->earlier) {
            const CUdeviceptr first = into.first + chunk->offset;
            const bool mapped =
                is_granted(gpu, driver.map(first, chunk->bytes, 0, chunk->memory, 0));
            if (mapped && is_granted(gpu, driver.set_access(first, chunk->bytes, &access, 1)))
                continue;
            unmap(gpu, into, newest, mapped ? chunk->earlier : chunk);
            return false;
        }
        return true;
    }

    void unmap(Gpu &gpu, Range from, const Chunk *newest, const Chunk *end) const {
        for (const Chunk *chunk = newest; chunk != end; chunk = chunk->earlier)
            is_granted(gpu, driver.unmap(from.first + chunk->offset, chunk->bytes));
    }
};

/* Moves an array that was copied so far into a mapping of its own. */
bool start_mapping(Gpu &gpu, idm_growing &array, int64_t bytes) {
    auto *mapping = static_cast<Mapping *>(calloc(1, sizeof(Mapping)));
    if (!mapping) return false;
    const bool is_open = mapping->open(gpu);
    if (!is_open || !mapping->grow(gpu, static_cast<size_t>(bytes))) {
        free(mapping);
        return !is_open && !gpu.failed() && idm_extend_by_copy(&gpu, &array, bytes);
    }
    gpu.ops->copy(&gpu, mapping->data(), array.data, array.bytes);
    gpu.ops->release(&gpu, array.data);
    array.own = mapping;
    return true;
}

} // namespace

bool extend(idm_backend *backend, idm_growing *array, int64_t bytes) {
    if (bytes <= array->bytes) return true;
    Gpu &gpu = enter(backend);
    if (!array->own && (gpu.allocator || bytes < least_mapped_bytes))
        return idm_extend_by_copy(backend, array, bytes);
    if (!idm_cuda_drain(backend) || gpu.failed()) return false;
    if (!(array->own ? static_cast<Mapping *>(array->own)->grow(gpu, static_cast<size_t>(bytes))
                     : start_mapping(gpu, *array, bytes)))
        return false;
    if (const auto *mapping = static_cast<const Mapping *>(array->own)) {
        array->data = mapping->data();
        clear(gpu, static_cast<char *>(array->data) + array->bytes,
              mapping->bytes() - static_cast<size_t>(array->bytes));
        array->bytes = static_cast<int64_t>(mapping->bytes());
    }
    return true;
}

void release_growing(idm_backend *backend, idm_growing *array) {
    if (auto *mapping = static_cast<Mapping *>(array->own)) {
        if (idm_cuda_drain(backend)) mapping->close(enter(backend));
        while (Chunk *chunk = mapping->last) {
            mapping->last = chunk->earlier;
            free(chunk);
        }
        free(mapping);
    } else {
        backend->ops->release(backend, array->data);
    }
    *array = {};
}

} // namespace idm
