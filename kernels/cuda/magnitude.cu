/* The largest magnitude in an array. Without their signs, floats order as their bits do, so an
 * integer atomic finds it, in any order. */
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

constexpr int blocks_per_multiprocessor = 8;
constexpr int64_t values_per_thread = 16;

/* The caller's array may have any alignment. Each warp issues one atomic. */
__global__ void __launch_bounds__(block_threads)
    magnitude_kernel(const float *values, int64_t count, uint32_t *bits) {
    const Team warp(idm_bits_for(warp_lanes));
    uint32_t largest = 0;
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const uint32_t own = idm_float_bits(read(values + i)) & 0x7fffffffu;
        largest = own > largest ? own : largest;
    }
    for (int distance = 1; distance < warp_lanes; distance *= 2) {
        const uint32_t other = __shfl_xor_sync(warp.mask(), largest, distance);
        largest = other > largest ? other : largest;
    }
    if (warp.lane == 0) atomicMax(bits, largest);
}

} // namespace

void largest_magnitude(idm_backend *backend, const float *values, int64_t count, uint32_t *bits) {
    Gpu &gpu = enter(backend);
    clear(gpu, bits, sizeof *bits);
    launch(gpu, "checking a gradient", magnitude_kernel,
           striding_grid(gpu, idm_ceil_div(count, values_per_thread), blocks_per_multiprocessor),
           values, count, bits);
}

} // namespace idm
