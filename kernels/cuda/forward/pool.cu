/* Sparse segment reduction: a team per bag, or per four runs of a longer one. */
#include "kernels/cuda/divisors.cuh"
#include "kernels/cuda/forward/forward.cuh"
#include "kernels/cuda/long_segments.cuh"

namespace idm {
namespace {

constexpr int64_t piece_entries = int64_t{4} * IDM_RUN;

struct PoolScratch {
    Divisors divisors;
    LongSegments long_bags;

    /* A long bag has more than piece_entries, so rounding up at most doubles the pieces. */
    PoolScratch(Scratch &scratch, int64_t bags, int64_t ids, int64_t max_dim)
        : divisors(scratch, bags),
          long_bags(scratch, ids / (piece_entries + 1), ids / piece_entries * 2, max_dim) {}
};

template <class Fold, class Index>
struct Bag {
    using Stored = typename Fold::Stored;
    using Partial = typename Fold::Partial;

    idm_slot slot;
    int64_t count;
    const Index *ids;
    const float *weights;
    const Stored *rows;
    Stored *out;
    int dim, row_stride;

    IDM_DEVICE Bag(const idm_pool_args &args, int64_t bag) {
        const int64_t sample = bag / args.bags.slot_count, begin = read(args.bags.offsets + bag);
        slot = read(args.bags.slots + (bag - sample * args.bags.slot_count));
        const idm_shard shard = read(args.shards.items + slot.shard);
        count = read(args.bags.offsets + bag + 1) - begin;
        ids = args.bags.ids + begin;
        weights = slot.weighted ? args.bags.weights + begin : nullptr;
        rows = args.fetched ? args.fetched : static_cast<const Stored *>(shard.weights);
        out = args.out + sample * args.out_stride + slot.column;
        dim = static_cast<int>(shard.dim);
        row_stride = static_cast<int>(args.fetched ? args.shards.max_dim : shard.dim);
    }

    IDM_DEVICE Partial fold_run(int64_t begin, int column) const {
        const int length = static_cast<int>(idm_min(count - begin, IDM_RUN));
        Partial sum = Fold::identity();
        for (int done = 0; done < length; done += rows_in_flight) {
            Index id[rows_in_flight];
            float weight[rows_in_flight];
            typename Fold::Row row[rows_in_flight];
            /* Past the end the last entry is loaded again, which costs less than a branch. */
            IDM_UNROLL
            for (int i = 0; i < rows_in_flight; i++) {
                const int64_t entry = begin + (done + i < length ? done + i : length - 1);
                id[i] = read(ids + entry);
                weight[i] = weights ? read(weights + entry) : 1.0f;
            }
            IDM_UNROLL
            for (int i = 0; i < rows_in_flight; i++)
                row[i] = read_vector<Fold::width>(rows + int64_t{id[i]} * row_stride + column);
            IDM_UNROLL
            for (int i = 0; i < rows_in_flight; i++)
                if (done + i < length) sum = Fold::step(sum, weight[i], row[i]);
        }
        return sum;
    }

    /* The tree over four runs is a pair of pairs, which needs no stack. */
    IDM_DEVICE Partial fold_piece(int64_t piece, int column) const {
        const int64_t end = idm_min(count, (piece + 1) * piece_entries);
        Partial total = Fold::identity();
        for (int64_t begin = piece * piece_entries; begin < end;) {
            Partial pair = Fold::identity();
            for (const int64_t pair_end = idm_min(end, begin + piece_entries / 2); begin < pair_end;
                 begin += IDM_RUN)
                pair = Fold::merge(pair, fold_run(begin, column));
            total = Fold::merge(total, pair);
        }
        return total;
    }

    IDM_DEVICE void write(int column, const Partial &sum, float divisor) const {
        Partial result = Fold::end(sum);
        if (slot.pooling != IDM_SUM) {
            IDM_UNROLL
            for (int i = 0; i < Fold::width; i++)
                result.at[i] = idm_bag_divide(result.at[i], divisor);
        }
        store_vector(out + column, result);
    }
};

template <class Fold, class Index>
__global__ void __launch_bounds__(block_threads, 4)
    pool_short_bags(idm_pool_args args, PoolScratch scratch, int lane_bits) {
    const Team team(lane_bits);
    const int64_t bags = args.bags.samples * args.bags.slot_count;
    for (int64_t index = team.index; index < bags; index += team.count) {
        const Bag<Fold, Index> bag(args, index);
        if (bag.count > piece_entries) {
            if (team.lane == 0)
                scratch.long_bags.add({index, 0, idm_ceil_div(bag.count, piece_entries), 0, 0, 0});
            continue;
        }
        const float divisor = scratch.divisors.of(index, bag.slot, bag.count);
        for (int column = team.lane * Fold::width; column < bag.dim;
             column += team.lanes * Fold::width)
            bag.write(column, bag.fold_piece(0, column), divisor);
    }
}

template <class Fold, class Index>
__global__ void __launch_bounds__(block_threads, 4)
    pool_pieces(idm_pool_args args, LongSegments long_bags, int lane_bits) {
    const Team team(lane_bits);
    const int64_t pieces = long_bags.piece_count();
    for (int64_t piece = team.index; piece < pieces; piece += team.count) {
        const LongSegment owner = long_bags.owner_of(piece);
        const Bag<Fold, Index> bag(args, owner.segment);
        for (int column = team.lane * Fold::width; column < bag.dim;
             column += team.lanes * Fold::width)
            store_vector(long_bags.sum_of(piece) + column,
                         bag.fold_piece(piece - owner.first_piece, column));
    }
}

template <class Fold, class Index>
__global__ void __launch_bounds__(block_threads, 2)
    pool_long_bags(idm_pool_args args, PoolScratch scratch) {
    const int64_t count = scratch.long_bags.segment_count();
    for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
        const LongSegment segment = read(scratch.long_bags.list + index);
        const Bag<Fold, Index> bag(args, segment.segment);
        const float *sum = scratch.long_bags.combine<Fold>(segment, bag.dim);
        const float divisor = scratch.divisors.of(segment.segment, bag.slot, bag.count);
        for (int column = static_cast<int>(threadIdx.x) * Fold::width; column < bag.dim;
             column += block_threads * Fold::width)
            bag.write(column, load_vector<Fold::width>(sum + column), divisor);
    }
}

template <class Fold, class Index>
void pool_as(Gpu &gpu, const idm_pool_args &args, const PoolScratch &scratch) {
    const int lane_bits = lane_bits_for(args.shards.max_dim, Fold::width);
    const LongSegments &long_bags = scratch.long_bags;
    long_bags.reset(gpu);
    launch(gpu, "pooling", pool_short_bags<Fold, Index>,
           striding_grid(gpu, args.bags.samples * args.bags.slot_count << lane_bits), args, scratch,
           lane_bits);
    launch(gpu, "pooling", pool_pieces<Fold, Index>, long_bags.piece_grid(gpu, lane_bits), args,
           long_bags, lane_bits);
    launch(gpu, "pooling", pool_long_bags<Fold, Index>, long_bags.finish_grid(gpu), args, scratch);
}

} // namespace

int64_t pool_scratch(int64_t bags, int64_t ids, int64_t max_dim) {
    Scratch counter;
    [[maybe_unused]] const PoolScratch layout(counter, bags, ids, max_dim);
    return counter.used();
}

void pool(idm_backend *backend, const idm_pool_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const int64_t bags = args->bags.samples * args->bags.slot_count;
    if (bags == 0) return;
    Scratch memory(scratch);
    PoolScratch arrays(memory, bags, args->bags.id_count, args->shards.max_dim);
    arrays.divisors.compute(gpu, args->bags);
    if (allows_vectors(args->out, args->out_stride) &&
        allows_vectors(args->fetched, args->shards.unit | args->shards.max_dim))
        pool_as<SumFold<float, 4>, int64_t>(gpu, *args, arrays);
    else
        pool_as<SumFold<float, 1>, int64_t>(gpu, *args, arrays);
}

} // namespace idm
