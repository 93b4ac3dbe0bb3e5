/* Every warp takes a span of the keys. One kernel counts its heads, and a second writes them after
 * those of the spans before. There are so few spans that each thread block sums the counts anew. */
#include "kernels/cuda/backward/heads.cuh"

#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

constexpr int block_warps = block_threads / warp_lanes;
constexpr int keys_in_flight = 4, warp_keys = keys_in_flight * warp_lanes;
constexpr int64_t max_blocks = 1024;

struct Spans {
    int64_t length; /* a multiple of warp_keys */
    uint32_t *heads_of_warp, *heads_of_block;
};

using WarpCounts = uint32_t[block_warps];

/* Calls `use(position, key, heads)` on the warp's span; `heads` has a bit for each lane on one. */
template <class Use>
IDM_DEVICE void visit_span(const Team &warp, const SortedKeys &keys, int64_t length, Use use) {
    const int64_t end = idm_min((warp.index + 1) * length, keys.count);
    for (int64_t first = warp.index * length; first < end; first += warp_keys) {
        uint64_t key[keys_in_flight], before[keys_in_flight];
        IDM_UNROLL
        for (int k = 0; k < keys_in_flight; k++) {
            const int64_t i = idm_min(first + int64_t{k} * warp_lanes + warp.lane, end - 1);
            key[k] = keys[i];
            before[k] = keys[idm_max(i - 1, 0)];
        }
        IDM_UNROLL
        for (int k = 0; k < keys_in_flight; k++) {
            const int64_t i = first + int64_t{k} * warp_lanes + warp.lane;
            use(i, key[k], __ballot_sync(~0u, i < end && (i == 0 || key[k] != before[k])));
        }
    }
}

/* The sum of a value that the lanes of each warp agree on. */
IDM_DEVICE uint32_t sum_over_warps(uint32_t value) {
    WarpCounts &values = shared_as<WarpCounts>();
    if (threadIdx.x % warp_lanes == 0) values[threadIdx.x / warp_lanes] = value;
    __syncthreads();
    uint32_t sum = 0;
    for (const uint32_t each : values) sum += each;
    return sum;
}

__global__ void __launch_bounds__(block_threads) count_heads(SortedKeys keys, Spans spans) {
    const Team warp(idm_bits_for(warp_lanes));
    uint32_t count = 0;
    visit_span(warp, keys, spans.length, [&](int64_t, uint64_t, unsigned heads) {
        count += static_cast<uint32_t>(__popc(heads));
    });
    if (warp.lane == 0) store(spans.heads_of_warp + warp.index, count);
    count = sum_over_warps(count);
    if (threadIdx.x == 0) store(spans.heads_of_block + blockIdx.x, count);
}

__global__ void __launch_bounds__(block_threads)
    write_heads(SortedKeys keys, Spans spans, idm_groups groups) {
    const Team warp(idm_bits_for(warp_lanes));
    uint32_t in_blocks = 0, in_warps = 0;
    if (warp.lane < warp.index % block_warps)
        in_warps = read(spans.heads_of_warp + warp.index - 1 - warp.lane);
    for (unsigned block = threadIdx.x; block < blockIdx.x; block += block_threads)
        in_blocks += read(spans.heads_of_block + block);
    int64_t next = sum_over_warps(warp.tree_sum(in_blocks));
    next += warp.tree_sum(in_warps);

    visit_span(warp, keys, spans.length, [&](int64_t position, uint64_t key, unsigned heads) {
        if (heads >> warp.lane & 1) {
            const int64_t group = next + __popc(heads & ((1u << warp.lane) - 1));
            store(groups.keys + group, key);
            store(groups.starts + group, position);
        }
        next += __popc(heads);
    });
    if (thread_index() + 1 == thread_count()) {
        store(groups.count, next);
        store(groups.starts + next, keys.count);
    }
}

} // namespace

int64_t select_heads(Gpu &gpu, const SortedKeys &keys, const idm_groups &groups, Scratch scratch) {
    const Spans spans = {
        idm_round_up(idm_ceil_div(keys.count, max_blocks * block_warps), warp_keys),
        scratch.take<uint32_t>(max_blocks * block_warps), scratch.take<uint32_t>(max_blocks)};
    if (spans.heads_of_warp) {
        const Grid grid = {idm_ceil_div(keys.count, spans.length * block_warps), block_threads,
                           sizeof(WarpCounts)};
        launch(gpu, "counting distinct ids", count_heads, grid, keys, spans);
        launch(gpu, "listing distinct ids", write_heads, grid, keys, spans, groups);
    }
    return scratch.used();
}

} // namespace idm
