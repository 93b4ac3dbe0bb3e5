/* The norm by which gradients are clipped. The sums are integers, so atomics may take any order. */
#include "kernels/clip_ops.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

constexpr int blocks_per_multiprocessor = 4;
constexpr int64_t values_per_thread = 64;

/* Each thread has its own bands, and each warp issues one atomic for each band that it met. */
__global__ void __launch_bounds__(block_threads)
    squares_kernel(const float *values, int64_t count, idm_squares *sum) {
    const Team warp(idm_bits_for(warp_lanes));
    idm_squares own = {};
    for (int64_t index = 4 * thread_index(); index < count; index += 4 * thread_count()) {
        const Floats<4> four = read_vector<4>(values + index);
        IDM_UNROLL
        for (int i = 0; i < 4; i++) idm_add_square(&own, four.at[i]);
    }
    for (int band = 0; band < IDM_SQUARE_BANDS; band++) {
        const unsigned long long units = warp.tree_sum(own.bands[band]);
        if (warp.lane == 0 && units != 0)
            atomicAdd(reinterpret_cast<unsigned long long *>(sum->bands + band), units);
    }
}

/* One warp. Each lane adds one band over the parts. */
__global__ void __launch_bounds__(warp_lanes)
    factor_kernel(const idm_squares *parts, int64_t count, double limit, float *factor) {
    static_assert(IDM_SQUARE_BANDS == warp_lanes);
    const Team warp(idm_bits_for(warp_lanes));
    uint64_t units = 0;
    for (int64_t part = 0; part < count; part++) units += parts[part].bands[warp.lane];
    idm_squares all;
    for (int band = 0; band < IDM_SQUARE_BANDS; band++)
        all.bands[band] = warp.from_lane(band, units);
    if (warp.lane == 0) *factor = idm_clip_factor(&all, 1, limit);
}

void sum_squares(idm_backend *backend, const float *values, int64_t count, idm_squares *sum) {
    Gpu &gpu = enter(backend);
    clear(gpu, sum, sizeof *sum);
    launch(gpu, "adding the gradients' squares", squares_kernel,
           striding_grid(gpu, idm_ceil_div(count, values_per_thread), blocks_per_multiprocessor),
           values, count, sum);
}

void find_factor(idm_backend *backend, const idm_squares *parts, int64_t count, double limit,
                 float *factor) {
    launch(enter(backend), "clipping the gradients", factor_kernel, Grid{1, warp_lanes}, parts,
           count, limit, factor);
}

} // namespace
} // namespace idm

const idm_clip_ops idm_cuda_clip_ops = {idm::sum_squares, idm::find_factor};
