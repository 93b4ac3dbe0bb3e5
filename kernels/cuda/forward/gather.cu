#include "kernels/cuda/forward/forward.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

/* A team per row. */
__global__ void __launch_bounds__(block_threads)
    gather_kernel(idm_gather_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t i = team.index; i < args.count; i += team.count) {
        const uint64_t key = read(args.keys + i);
        const idm_shard shard = read(args.shards.items + idm_key_shard(&args.layout, key));
        team.copy_row(args.out + i * args.shards.max_dim,
                      static_cast<const float *>(shard.weights) +
                          idm_key_row(&args.layout, key) * shard.dim,
                      shard.dim);
    }
}

} // namespace

void gather(idm_backend *backend, const idm_gather_args *args) {
    Gpu &gpu = enter(backend);
    const int lane_bits = lane_bits_for(args->shards.max_dim, args->shards.unit % 4 == 0 ? 4 : 1);
    launch(gpu, "gathering rows", gather_kernel, striding_grid(gpu, args->count << lane_bits),
           *args, lane_bits);
}

} // namespace idm
