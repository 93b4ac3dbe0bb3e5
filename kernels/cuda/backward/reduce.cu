/* Sparse segment gradient with the optimizer fused: a team per group, or per piece of a longer one.
 *
 * The folds inside the blocks and the tree over the blocks are one tree, whose leaves are runs,
 * numbered by (block, run in the block). Any aligned range of those numbers can be summed alone. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/long_segments.cuh"
#include "kernels/cuda/parameters.cuh"

namespace idm {
namespace {

constexpr int64_t max_short_terms = 64;
constexpr int64_t min_terms_per_piece = max_short_terms / 2; /* on average */
constexpr int run_levels = 25;
static_assert(max_terms / IDM_RUN < int64_t{1} << run_levels);

LongSegments long_groups_in(Scratch &scratch, int64_t terms, int64_t max_dim) {
    return {scratch, terms / (max_short_terms + 1), terms / min_terms_per_piece, max_dim};
}

struct Terms {
    const idm_term *first;
    int count;

    IDM_DEVICE int64_t block_of(const idm_sources &sources, int64_t term) const {
        return idm_source_block(&sources, read(&first[term].source));
    }

    IDM_DEVICE Terms slice(int64_t begin, int64_t end) const {
        return {first + begin, static_cast<int>(end - begin)};
    }
};

IDM_DEVICE Terms terms_of(const idm_groups &groups, int64_t group) {
    return Terms{groups.terms, 0}.slice(read(groups.starts + group),
                                        read(groups.starts + group + 1));
}

IDM_DEVICE int dim_of(const idm_reduce_args &args, int64_t group) {
    const int64_t shard = idm_key_shard(&args.layout, read(args.groups.keys + group));
    return static_cast<int>(read(&args.shards.items[shard].dim));
}

/* The sum of a subtree's terms, still to be ended. */
template <class Fold>
IDM_DEVICE typename Fold::Partial fold_terms(const idm_sources &sources, Terms terms, int column) {
    typename Fold::Partial parked[run_levels + IDM_ROOT_LEVEL], sum = Fold::identity();
    Tree<Fold> tree(parked);
    uint32_t block = 0, terms_in_block = 0;
    for (int left = terms.count; left > 0; left -= rows_in_flight) {
        const idm_term *next = terms.first + (terms.count - left);
        idm_term term[rows_in_flight];
        typename Fold::Row row[rows_in_flight];
        /* Past the end the last term is loaded again, which costs less than a branch. */
        IDM_UNROLL
        for (int i = 0; i < rows_in_flight; i++) term[i] = read(next + (i < left ? i : left - 1));
        IDM_UNROLL
        for (int i = 0; i < rows_in_flight; i++)
            row[i] =
                read_vector<Fold::width>(sources.data + term[i].source * sources.unit + column);
        IDM_UNROLL
        for (int i = 0; i < rows_in_flight; i++) {
            if (i >= left) break;
            const auto now = static_cast<uint32_t>(idm_source_block(&sources, term[i].source));
            if (terms_in_block > 0 && (now != block || terms_in_block % IDM_RUN == 0)) {
                tree.park(sum, now != block ? run_levels + idm_meeting_level(block, now)
                                            : idm_lowest_bit(terms_in_block / IDM_RUN));
                sum = Fold::identity();
                if (now != block) terms_in_block = 0;
            }
            block = now;
            terms_in_block++;
            sum = Fold::step(sum, term[i].factor, row[i]);
        }
    }
    return tree.close(sum);
}

/* As many pieces as the terms pay for: ranges of blocks if they are thinly spread, else parts of
 * single blocks. */
IDM_DEVICE LongSegment cut_into_pieces(const idm_sources &sources, int64_t group, Terms terms) {
    const int64_t low = terms.block_of(sources, 0), high = terms.block_of(sources, terms.count - 1);
    const int64_t budget = terms.count / min_terms_per_piece;
    int block_bits = 0;
    while ((high >> block_bits) - (low >> block_bits) >= budget) block_bits++;
    const int64_t ranges = (high >> block_bits) - (low >> block_bits) + 1;
    const int part_bits =
        block_bits > 0 ? 0 : idm_highest_bit(static_cast<uint64_t>(budget / ranges));
    return {group, low >> block_bits << part_bits, ranges << part_bits, block_bits, part_bits, 0};
}

IDM_DEVICE Terms terms_of_piece(const idm_sources &sources, Terms terms, const LongSegment &owner,
                                int64_t piece) {
    const int64_t leaf = owner.first_leaf + piece - owner.first_piece;
    const int64_t range = leaf >> owner.part_bits, part = leaf - (range << owner.part_bits);
    const auto range_of = [&](int64_t i) { return terms.block_of(sources, i) >> owner.block_bits; };
    const int64_t begin =
        first_where(0, terms.count, [&](int64_t i) { return range_of(i) >= range; });
    const int64_t end =
        first_where(begin, terms.count, [&](int64_t i) { return range_of(i) > range; });
    const int run_bits = idm_bits_for(idm_ceil_div(end - begin, IDM_RUN));
    const int64_t share = int64_t{IDM_RUN} << idm_max(run_bits - owner.part_bits, 0);
    return terms.slice(idm_min(begin + part * share, end),
                       idm_min(begin + (part + 1) * share, end));
}

/* The tree over the squares of the columns that a team holds at once. */
template <int Width>
IDM_DEVICE float sum_of_squares(const Team &team, const Floats<Width> &gradient) {
    Floats<1> squares[Width];
    IDM_UNROLL
    for (int i = 0; i < Width; i++) squares[i].at[0] = gradient.at[i] * gradient.at[i];
    return team.tree_sum(complete_tree<SumFold<float, 1>>(squares).at[0]);
}

/* The same for a row wider than that, one stripe of columns after another. */
template <class Fold, class SumAt>
IDM_DEVICE float sum_of_wide_squares(const Team &team, int dim, SumAt sum_at) {
    constexpr int stripe_levels = 7;
    static_assert(IDM_MAX_DIM <= warp_lanes << stripe_levels);
    Floats<1> parked[stripe_levels], squares = {};
    Tree<SumFold<float, 1>> tree(parked);
    for (int stripe = 0; stripe * team.lanes * Fold::width < dim; stripe++) {
        const int column = (stripe * team.lanes + team.lane) * Fold::width;
        if (stripe > 0) tree.park(squares, idm_lowest_bit(static_cast<uint64_t>(stripe)));
        squares.at[0] = sum_of_squares(team, column < dim ? sum_at(column) : Fold::identity());
    }
    return tree.close(squares).at[0];
}

IDM_DEVICE float rowwise_rate(const Team &team, const idm_update &update, float squares, int dim,
                              float *state) {
    return team.from_lane(0,
                          team.lane == 0 ? idm_rowwise_rate(&update, squares, dim, state) : 0.0f);
}

/* Writes or applies a group's gradient, which `sum_at(column)` gives. Row-wise Adagrad needs the
 * whole row before its first update, so it sums a wide row twice. */
template <class Fold, class SumAt>
IDM_DEVICE void finish_group(const idm_reduce_args &args, const Team &team, int64_t group,
                             SumAt sum_at) {
    const uint64_t key = read(args.groups.keys + group);
    const int64_t row = idm_key_row(&args.layout, key);
    const idm_shard *shard = args.shards.items + idm_key_shard(&args.layout, key);
    const int dim = static_cast<int>(read(&shard->dim)), stripe = team.lanes * Fold::width;
    const bool rowwise = !args.out && args.update.optimizer == IDM_ROWWISE_ADAGRAD;
    idm_update update = args.update;
    if (rowwise && dim > stripe) {
        const float squares = sum_of_wide_squares<Fold>(team, dim, sum_at);
        update.rate = rowwise_rate(team, args.update, squares, dim, read(shard->state) + row);
    }
    for (int first = 0; first < dim; first += stripe) {
        const int column = first + team.lane * Fold::width;
        Parameters<Fold::width> parameters;
        typename Fold::Partial gradient = Fold::identity();
        if (column < dim) {
            if (!args.out) parameters.load(update.optimizer, read(shard), row * dim + column);
            gradient = Fold::end(sum_at(column));
        }
        if (rowwise && dim <= stripe)
            update.rate = rowwise_rate(team, args.update, sum_of_squares(team, gradient), dim,
                                       read(shard->state) + row);
        if (column >= dim) break;
        if (args.out)
            store_vector(args.out + group * args.shards.max_dim + column, gradient);
        else
            parameters.apply(update, gradient, read(shard), row * dim + column);
    }
}

template <class Fold>
__global__ void __launch_bounds__(block_threads, 3)
    reduce_short_groups(idm_reduce_args args, LongSegments long_groups, int lane_bits) {
    const Team team(lane_bits);
    const int64_t groups = read(args.groups.count);
    for (int64_t group = team.index; group < groups; group += team.count) {
        const Terms terms = terms_of(args.groups, group);
        if (terms.count <= max_short_terms)
            finish_group<Fold>(args, team, group, [&](int column) {
                return fold_terms<Fold>(args.sources, terms, column);
            });
        else if (team.lane == 0)
            long_groups.add(cut_into_pieces(args.sources, group, terms));
    }
}

template <class Fold>
__global__ void __launch_bounds__(block_threads, 3)
    reduce_pieces(idm_reduce_args args, LongSegments long_groups, int lane_bits) {
    const Team team(lane_bits);
    const int64_t pieces = long_groups.piece_count();
    for (int64_t piece = team.index; piece < pieces; piece += team.count) {
        const LongSegment owner = long_groups.owner_of(piece);
        const int dim = dim_of(args, owner.segment);
        const Terms terms =
            terms_of_piece(args.sources, terms_of(args.groups, owner.segment), owner, piece);
        for (int column = team.lane * Fold::width; column < dim; column += team.lanes * Fold::width)
            store_vector(long_groups.sum_of(piece) + column,
                         fold_terms<Fold>(args.sources, terms, column));
    }
}

template <class Fold>
__global__ void __launch_bounds__(block_threads, 3)
    reduce_long_groups(idm_reduce_args args, LongSegments long_groups, int lane_bits) {
    const Team team(lane_bits);
    const int64_t count = long_groups.segment_count();
    for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
        const LongSegment segment = read(long_groups.list + index);
        const float *sum = long_groups.combine<Fold>(segment, dim_of(args, segment.segment));
        if (static_cast<int>(threadIdx.x) < team.lanes)
            finish_group<Fold>(args, team, segment.segment,
                               [&](int column) { return load_vector<Fold::width>(sum + column); });
    }
}

template <class Fold>
void reduce_as(Gpu &gpu, const idm_reduce_args &args, const LongSegments &long_groups) {
    const char *step = "summing row gradients";
    const int lane_bits = lane_bits_for(args.shards.max_dim, Fold::width);
    long_groups.reset(gpu);
    launch(gpu, step, reduce_short_groups<Fold>,
           striding_grid(gpu, args.groups.term_count << lane_bits), args, long_groups, lane_bits);
    launch(gpu, step, reduce_pieces<Fold>, long_groups.piece_grid(gpu, lane_bits), args,
           long_groups, lane_bits);
    launch(gpu, step, reduce_long_groups<Fold>, long_groups.finish_grid(gpu), args, long_groups,
           lane_bits);
}

} // namespace

int64_t reduce_scratch(int64_t terms, int64_t max_dim) {
    Scratch counter;
    long_groups_in(counter, terms, max_dim);
    return counter.used();
}

void reduce(idm_backend *backend, const idm_reduce_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    if (!accepts_terms(gpu, args->groups.term_count)) return;
    Scratch memory(scratch);
    const LongSegments long_groups =
        long_groups_in(memory, args->groups.term_count, args->shards.max_dim);
    if (allows_vectors(args->sources.data, args->sources.unit) &&
        allows_vectors(args->out, args->shards.unit | args->shards.max_dim))
        reduce_as<SumFold<float, 4>>(gpu, *args, long_groups);
    else
        reduce_as<SumFold<float, 1>>(gpu, *args, long_groups);
}

} // namespace idm
