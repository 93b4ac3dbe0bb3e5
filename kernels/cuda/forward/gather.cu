#include "kernels/cuda/forward/forward.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

/* A team per row. */
template <int Width>
__global__ void __launch_bounds__(block_threads)
    gather_kernel(idm_gather_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t i = team.index; i < args.count; i += team.count) {
        const uint64_t key = read(args.keys + i);
        const idm_shard *shard = args.shards.items + idm_key_shard(&args.layout, key);
        const auto dim = static_cast<int>(read(&shard->dim));
        const void *weights = read(&shard->weights);
        float *to = args.out + i * args.shards.max_dim;
        as_stored<float>(read(&shard->dtype), [&](auto stored) {
            const auto *from = static_cast<const decltype(stored) *>(weights) +
                               idm_key_row(&args.layout, key) * dim;
            IDM_KEEP_LOOP
            for (int column = team.lane * Width; column < dim; column += team.lanes * Width)
                store_vector(to + column, read_widened<Width>(from + column));
        });
    }
}

} // namespace

void gather(idm_backend *backend, const idm_gather_args *args) {
    Gpu &gpu = enter(backend);
    const bool vectors = allows_vectors(args->out, args->shards.unit | args->shards.max_dim);
    const int lane_bits = lane_bits_for(args->shards.max_dim, vectors ? 4 : 1);
    launch(gpu, "gathering rows", vectors ? gather_kernel<4> : gather_kernel<1>,
           striding_grid(gpu, args->count << lane_bits), *args, lane_bits);
}

} // namespace idm
