/* The gradient of max pooling. Each entry's row of the output first holds its product with its
 * factor, which is then replaced by its share. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/row_update.cuh"
#include "kernels/cuda/backward/ties.cuh"

namespace idm {
namespace {

/* Adjacent, so that one call clears both. */
struct SpreadScratch {
    uint32_t *maxima; /* as order keys, max_dim for each bag */
    TieCounts counts;

    SpreadScratch(Scratch &scratch, int64_t ids, int64_t cells)
        : maxima(scratch.take<uint32_t>(cells)), counts(scratch, ids, cells) {}
};

template <int Width>
struct BagJob {
    using Stored = float;
    static constexpr int width = Width;

    idm_spread_args args;
    SegmentFinder finder;
    int64_t stride;
    float *data, *out;
    uint32_t *maxima;

    IDM_DEVICE int64_t entry_count() const { return args.bags.id_count; }

    IDM_DEVICE idm_slot slot_of(int64_t bag) const {
        return read(args.bags.slots + bag % args.bags.slot_count);
    }

    IDM_DEVICE int64_t dim_of(int64_t bag) const {
        const idm_slot slot = slot_of(bag);
        return slot.pooling == IDM_MAX ? read(&args.shards.items[slot.shard].dim) : 0;
    }

    IDM_DEVICE auto extremum_of(int64_t bag, int64_t column) const {
        return read_vector<Width>(maxima + bag * stride + column);
    }

    IDM_DEVICE const float *gradient_of(int64_t bag) const {
        return args.gradient + bag / args.bags.slot_count * args.stride + slot_of(bag).column;
    }

    IDM_DEVICE void write_product(const Team &team, const BagEntry &entry) const {
        const idm_shard shard = read(args.shards.items + entry.slot.shard);
        const auto row_at = [&](int64_t column) {
            return args.fetched ? read_vector<Width>(args.fetched + entry.id * stride + column)
                                : load_weights<Width>(shard.weights, shard.dtype,
                                                      entry.id * shard.dim + column);
        };
        const auto times = [](Floats<Width> values, auto factor_at) {
            IDM_UNROLL
            for (int i = 0; i < Width; i++) values.at[i] *= factor_at(i);
            return values;
        };
        float factor = entry.weight;
        if (shard.max_norm > 0 && shard.squares) {
            factor *= idm_norm_scale(read(shard.squares + entry.id), shard.max_norm);
        } else if (shard.max_norm > 0) {
            const float squares = team.tree_over_columns<float, Width>(shard.dim, [&](int64_t at) {
                const Floats<Width> row = row_at(at);
                return times(row, [&](int i) { return row.at[i]; });
            });
            factor *= idm_norm_scale(squares, shard.max_norm);
        }
        for (int column = team.lane * Width; column < shard.dim; column += team.lanes * Width) {
            const Floats<Width> product = times(row_at(column), [&](int) { return factor; });
            store_vector(data + entry.entry * stride + column, product);
            uint32_t *highest = maxima + entry.bag * stride + column;
            const auto keys = order_keys(product), so_far = load_vector<Width>(highest);
            IDM_UNROLL
            for (int i = 0; i < Width; i++)
                if (keys.at[i] > so_far.at[i]) atomicMax(highest + i, keys.at[i]);
        }
    }
};

/* A team per bag that does not pool by max, and per entry of those that do. */
template <int Width>
__global__ void __launch_bounds__(block_threads, 3) copy_and_multiply(BagJob<Width> job, int bits) {
    const Team team(bits);
    const idm_spread_args &args = job.args;
    for (int64_t bag = team.index; bag < job.finder.search.count; bag += team.count) {
        const idm_slot slot = job.slot_of(bag);
        if (slot.pooling != IDM_MAX)
            team.copy_row(args.out + bag * job.stride, job.gradient_of(bag),
                          read(&args.shards.items[slot.shard].dim));
    }
    for (int64_t i = team.index; i < args.bags.id_count; i += team.count) {
        const BagEntry entry(args.bags, job.finder, i);
        if (entry.slot.pooling == IDM_MAX) job.write_product(team, entry);
    }
}

template <int Width>
void spread_as(Gpu &gpu, const idm_spread_args &args, const SpreadScratch &scratch) {
    const SegmentFinder finder(args.bags);
    const int64_t stride = args.shards.max_dim, ids = args.bags.any_max ? args.bags.id_count : 0;
    float *of_entries = args.out + finder.search.count * stride;
    const BagJob<Width> job = {args, finder, stride, of_entries, of_entries, scratch.maxima};
    const int lane_bits = lane_bits_for(stride, Width);
    launch(gpu, "spreading gradients", copy_and_multiply<Width>,
           striding_grid(gpu, idm_max(finder.search.count, ids) << lane_bits), job, lane_bits);
    share_among_ties(gpu, job, ids, scratch.counts);
}

int64_t cells_of(const idm_bags &bags, const idm_shards &shards) {
    return bags.any_max ? idm_size_mul(bags.samples * bags.slot_count, shards.max_dim) : 0;
}

} // namespace

int64_t spread_scratch(const idm_bags &bags, const idm_shards &shards) {
    Scratch counter;
    [[maybe_unused]] const SpreadScratch layout(counter, bags.id_count, cells_of(bags, shards));
    return counter.used();
}

void spread(idm_backend *backend, const idm_spread_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    if (args->bags.samples * args->bags.slot_count == 0) return;
    Scratch memory(scratch);
    const SpreadScratch arrays(memory, args->bags.id_count, cells_of(args->bags, args->shards));
    if (memory.used() > 0) clear(gpu, scratch, static_cast<size_t>(memory.used()));
    if (allows_vectors(args->gradient, args->stride) && allows_vectors(args->fetched, 0) &&
        allows_vectors(args->out, args->shards.unit | args->shards.max_dim))
        spread_as<4>(gpu, *args, arrays);
    else
        spread_as<1>(gpu, *args, arrays);
}

} // namespace idm
