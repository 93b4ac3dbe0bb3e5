#include "kernels/cuda/divisors.cuh"

#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

constexpr int64_t max_entries_per_thread = int64_t{4} * IDM_RUN;

/* idm_bag_divisor by a warp. Each lane folds an aligned power-of-two number of runs. */
IDM_DEVICE float long_bag_divisor(const Team &warp, const float *weights, int64_t count,
                                  bool root) {
    const int64_t share = int64_t{IDM_RUN}
                          << idm_bits_for(idm_ceil_div(count, int64_t{IDM_RUN} * warp_lanes));
    const int64_t begin = idm_min(warp.lane * share, count);
    const float mine = idm_fold(weights + begin, idm_min(share, count - begin), root);
    const float total = idm_end_sum(warp.tree_sum(mine));
    return root ? idm_sqrt(total) : total;
}

/* A thread per bag; the warp then takes its long bags in turn. */
__global__ void __launch_bounds__(block_threads) divisors_kernel(idm_bags bags, float *divisors) {
    const Team warp(idm_bits_for(warp_lanes));
    const int64_t bag_count = bags.samples * bags.slot_count;
    for (int64_t first = warp.index * warp_lanes; first < bag_count; first += thread_count()) {
        const int64_t bag = first + warp.lane;
        int64_t begin = 0, count = 0;
        int root = 0;
        if (bag < bag_count) {
            const idm_slot slot = read(bags.slots + bag % bags.slot_count);
            if (Divisors::depends_on_weights(slot)) {
                begin = read(bags.offsets + bag);
                count = read(bags.offsets + bag + 1) - begin;
                root = slot.pooling == IDM_SQRTN;
                if (count <= max_entries_per_thread)
                    divisors[bag] = idm_bag_divisor(slot.pooling, bags.weights + begin, count);
            }
        }
        for (unsigned rest = __ballot_sync(~0u, count > max_entries_per_thread); rest;
             rest &= rest - 1) {
            const int owner = idm_lowest_bit(rest);
            const float *weights = bags.weights + warp.from_lane(owner, begin);
            const int64_t entries = warp.from_lane(owner, count);
            const float divisor =
                long_bag_divisor(warp, weights, entries, warp.from_lane(owner, root) != 0);
            if (warp.lane == owner) divisors[bag] = divisor;
        }
    }
}

} // namespace

void Divisors::compute(Gpu &gpu, const idm_bags &bags) {
    if (!bags.weights) {
        of_weighted_bags = nullptr;
        return;
    }
    launch(gpu, "summing weights", divisors_kernel,
           striding_grid(gpu, bags.samples * bags.slot_count), bags, of_weighted_bags);
}

} // namespace idm
