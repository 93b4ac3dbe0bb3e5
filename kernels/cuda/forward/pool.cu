/* Pooling: the bags of all tables as the segments of run_tiles.cuh. With a vector for each id,
 * every id is a segment. */
#include "kernels/cuda/divisors.cuh"
#include "kernels/cuda/forward/forward.cuh"
#include "kernels/cuda/forward/run_tiles.cuh"
#include "kernels/cuda/search.cuh"

namespace idm {
namespace {

struct Pooling {
    struct Segment {
        int64_t begin, count;
        uintptr_t first_row;
        float *out;
        const float *factors;
        int dim, row_bytes;
        idm_dtype dtype;
        bool divides;
        float divisor;
    };

    struct Bag {
        int64_t index, sample;
        idm_slot slot;
        const idm_shard *shard;
    };

    idm_pool_args args;
    OffsetSearch finder;
    Divisors divisors;
    float *scaled_weights; /* for the entries of shards with max_norm */
    bool of_maxima = false;

    Pooling(Scratch &scratch, const idm_pool_args &pool_args)
        : args(pool_args), finder(args.bags.samples * args.bags.slot_count, args.bags.id_count),
          divisors(scratch, finder.count),
          scaled_weights(scratch.take<float>(args.shards.any_max_norm ? args.bags.id_count : 0)) {}

    RunTree tree_in(Scratch &scratch) const {
        return {scratch, args.bags.per_id ? 0 : args.bags.id_count, args.shards.max_dim,
                IDM_SIZE_OF(float)};
    }

    IDM_DEVICE int64_t start_of(int64_t bag) const { return read(args.bags.offsets + bag); }

    IDM_DEVICE int64_t segment_of(int64_t entry) const {
        return finder.segment_of(entry, [&](int64_t bag) { return start_of(bag); });
    }

    /* The lengths from a rank whose GPU has failed are zeros, and leave ids in no bag. */
    IDM_DEVICE bool is_in_a_bag(int64_t entry) const { return entry < start_of(finder.count); }

    IDM_DEVICE Bag bag_at(int64_t index) const {
        const int64_t sample = index / args.bags.slot_count;
        const idm_slot slot = read(args.bags.slots + (index - sample * args.bags.slot_count));
        return {index, sample, slot, args.shards.items + slot.shard};
    }

    /* Only the members that lead to the rows are set. */
    IDM_DEVICE Segment rows_in(const Bag &bag) const {
        Segment segment = {};
        segment.dim = static_cast<int>(read(&bag.shard->dim));
        segment.dtype = args.fetched ? IDM_FP32 : read(&bag.shard->dtype);
        segment.first_row =
            reinterpret_cast<uintptr_t>(args.fetched ? args.fetched : read(&bag.shard->weights));
        segment.row_bytes = static_cast<int>((args.fetched ? args.shards.max_dim : segment.dim) *
                                             idm_dtype_bytes(segment.dtype));
        if (bag.slot.weighted && !args.bags.per_id) segment.factors = args.bags.weights;
        return segment;
    }

    IDM_DEVICE Segment open(int64_t number) const {
        const idm_bags &bags = args.bags;
        const Bag bag = bag_at(bags.per_id ? segment_of(number) : number);
        const int64_t begin = start_of(bag.index), end = start_of(bag.index + 1);
        Segment segment = rows_in(bag);
        if (read(&bag.shard->max_norm) != 0.0f) segment.factors = scaled_weights;
        if (bags.per_id) {
            segment.begin = number;
            segment.count = 1;
            segment.out =
                args.out + (idm_bag_vector(&bags, &bag.slot, bag.sample, begin) + number - begin) *
                               args.out_stride;
            if (number >= end) segment.dim = 0; /* it is in no bag */
            return segment;
        }
        segment.begin = begin;
        segment.count = end - begin;
        segment.out = args.out + bag.sample * args.out_stride + bag.slot.column;
        segment.divides = idm_divides(bag.slot.pooling);
        if (segment.divides) segment.divisor = divisors.of(bag.index, bag.slot, segment.count);
        if ((bag.slot.pooling == IDM_MAX) != of_maxima) segment.dim = 0;
        return segment;
    }

    IDM_DEVICE int dim_of(const Segment &segment) const { return segment.dim; }

    IDM_DEVICE EntryRows rows_of(const Segment &segment) const {
        return {segment.first_row,          segment.row_bytes, segment.dtype,   true,
                {args.bags.ids, IDM_INT64}, UINT64_MAX,        segment.factors, false};
    }

    template <class Fold>
    IDM_DEVICE void write(const Segment &segment, int64_t column,
                          const typename Fold::Partial &partial) const {
        Floats<Fold::width> result = {};
        if (segment.count > 0) result = Fold::end(partial);
        if constexpr (Fold::kind == IDM_SUM)
            if (segment.divides) result = Fold::divide(result, segment.divisor);
        store_vector(segment.out + column, result);
    }
};

/* A team per entry. */
template <int Width>
__global__ void __launch_bounds__(block_threads, 4) scale_weights(Pooling pooling, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t entry = team.index; pooling.is_in_a_bag(entry); entry += team.count) {
        const auto id = static_cast<uint64_t>(read(pooling.args.bags.ids + entry));
        const Pooling::Bag bag = pooling.bag_at(pooling.segment_of(entry));
        const float max_norm = read(&bag.shard->max_norm);
        if (max_norm == 0.0f) continue;
        const Pooling::Segment segment = pooling.rows_in(bag);
        const float weight = segment.factors ? read(segment.factors + entry) : 1.0f;
        const float *squares = read(&bag.shard->squares);
        const float scale =
            squares ? norm_scale(read(squares + id), max_norm)
                    : scale_of_row<float, Width>(team, pooling.rows_of(segment).address_of(id),
                                                 segment.dtype, segment.dim, max_norm);
        if (team.lane == 0) store(pooling.scaled_weights + entry, weight * scale);
    }
}

template <class Fold>
__global__ void __launch_bounds__(run_block_threads, run_blocks<Fold>)
    pool_kernel(Pooling pooling, RunTiles tiles) {
    reduce_tile<Fold>(pooling, tiles, thread_index());
}

template <int Width>
void pool_as(Gpu &gpu, Pooling &pooling, RunTree tree) {
    const idm_pool_args &args = pooling.args;
    const int lane_bits = lane_bits_for(args.shards.max_dim, Width);
    if (args.shards.any_max_norm)
        launch(gpu, "measuring rows", scale_weights<Width>,
               striding_grid(gpu, args.bags.id_count << lane_bits), pooling, lane_bits);
    tree.vectors = args.shards.max_dim / Width;
    if (tree.stretches > 0) clear(gpu, tree.arrivals, tree.arrival_bytes());
    const RunTiles tiles(gpu, tree, args.bags.per_id ? args.bags.id_count : pooling.finder.count,
                         args.bags.id_count);
    const Grid grid = tiles.grid<Pooling>();
    launch(gpu, "pooling", pool_kernel<Sum<float, Width>>, grid, pooling, tiles);
    pooling.of_maxima = true;
    if (args.bags.any_max && !args.bags.per_id)
        launch(gpu, "pooling", pool_kernel<Maximum<float, Width>>, grid, pooling, tiles);
}

} // namespace

int64_t pool_scratch(const idm_bags &bags, const idm_shards &shards) {
    Scratch counter;
    Pooling(counter, {bags, shards, nullptr, nullptr, 0}).tree_in(counter);
    return counter.used();
}

void pool(idm_backend *backend, const idm_pool_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    Scratch memory(scratch);
    Pooling pooling(memory, *args);
    if (pooling.finder.count == 0) return;
    pooling.divisors.compute(gpu, args->bags);
    if (allows_vectors(args->out, args->out_stride) &&
        allows_vectors(args->fetched, args->shards.unit | args->shards.max_dim))
        pool_as<4>(gpu, pooling, pooling.tree_in(memory));
    else
        pool_as<1>(gpu, pooling, pooling.tree_in(memory));
}

} // namespace idm
