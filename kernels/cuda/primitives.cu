#include "kernels/cuda/primitives.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include <iterator>

#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/short_sort.cuh"

namespace idm {
namespace {

/* Lengths widened to 64 bits and followed by zeros, so that one exclusive scan also yields the
 * total. */
struct PaddedLengths {
    using iterator_category = std::random_access_iterator_tag;
    using value_type = int64_t;
    using difference_type = int64_t;
    using pointer = const int64_t *;
    using reference = int64_t;

    const uint32_t *lengths;
    int64_t position, count;

    __host__ __device__ int64_t operator[](int64_t i) const {
        return position + i < count ? lengths[position + i] : 0;
    }
    __host__ __device__ int64_t operator*() const { return (*this)[0]; }
    __host__ __device__ PaddedLengths operator+(int64_t i) const {
        return {lengths, position + i, count};
    }
};

/* Asks a CUB call for its size, and makes it unless the scratch only counts. The scratch goes by
 * value because the next call may reuse the memory. Returns how far it was used. */
template <class Call>
int64_t run(Gpu &gpu, const char *step, Scratch scratch, Call call) {
    size_t bytes = 0;
    gpu.check(call(nullptr, bytes), step);
    void *memory = scratch.take<char>(static_cast<int64_t>(bytes));
    if (memory && !gpu.failed()) gpu.check(call(memory, bytes), step);
    return scratch.used();
}

} // namespace

int64_t scan(Gpu &gpu, const idm_offsets_args &args, Scratch scratch) {
    return run(gpu, "summing lengths", scratch, [&](void *memory, size_t &bytes) {
        return cub::DeviceScan::ExclusiveSum(memory, bytes,
                                             PaddedLengths{args.lengths, 0, args.count},
                                             args.offsets, args.count + 1, gpu.queue());
    });
}

template <class Key, class Value>
int64_t sort_pairs(Gpu &gpu, const Key *keys, const Value *values, int64_t count, int key_bits,
                   Key *sorted_keys, Value *sorted_values, Scratch scratch) {
    key_bits = key_bits > 0 ? key_bits : 1;
    /* A size has to cover all smaller counts, so it allows for both sorts. */
    Scratch own = scratch;
    const short_sort::Buffers<Key, Value> spare(own, idm_min(count, short_sort::max_count));
    const bool is_short = count >= short_sort::min_count && count <= short_sort::max_count;
    if (is_short && spare.counts)
        short_sort::sort(gpu, keys, values, count, key_bits, sorted_keys, sorted_values, spare);
    const auto by_cub = [&](void *memory, size_t &bytes) {
        if (memory && is_short) return cudaSuccess;
        return cub::DeviceRadixSort::SortPairs(memory, bytes, keys, sorted_keys, values,
                                               sorted_values, static_cast<uint32_t>(count), 0,
                                               key_bits, gpu.queue());
    };
    return idm_max(own.used(), run(gpu, "sorting ids", scratch, by_cub));
}

template int64_t sort_pairs(Gpu &, const uint32_t *, const uint32_t *, int64_t, int, uint32_t *,
                            uint32_t *, Scratch);
template int64_t sort_pairs(Gpu &, const uint64_t *, const uint32_t *, int64_t, int, uint64_t *,
                            uint32_t *, Scratch);
template int64_t sort_pairs(Gpu &, const uint32_t *, const idm_term *, int64_t, int, uint32_t *,
                            idm_term *, Scratch);
template int64_t sort_pairs(Gpu &, const uint64_t *, const idm_term *, int64_t, int, uint64_t *,
                            idm_term *, Scratch);

int64_t offsets_scratch(Gpu &gpu, int64_t count) {
    return scan(gpu, {nullptr, count, nullptr}, Scratch());
}

void offsets(idm_backend *backend, const idm_offsets_args *args, void *scratch) {
    scan(enter(backend), *args, Scratch(scratch));
}

} // namespace idm
