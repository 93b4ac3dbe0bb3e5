/* The sum over samples of each group of sorted terms: a team per group, or per piece of a longer
 * one.
 *
 * The folds inside the blocks and the tree over the blocks are one tree, whose leaves are runs,
 * numbered by (block, run in the block). Any aligned range of those numbers can be summed alone.
 *
 * A Job says where the terms are and what becomes of the sums:
 *
 *     Fold                          a SumFold
 *     source_at(position)           where that term's source is kept
 *     read_factors(first, count, factors)
 *     find_blocks(sources, count, blocks)
 *     vectors(), vector_bytes()     source s names the vector s * vector_bytes() after vectors()
 *     dim_of(name)
 *     defers(team, owner, piece, terms)   true if it will sum that piece by other means
 *     finish(team, owner, sum_at)   where sum_at(column) is still to be ended
 *
 * Those that fill an array read nothing for the places from `count` on. */
#ifndef IDM_KERNELS_CUDA_BACKWARD_TERM_SUMS_CUH
#define IDM_KERNELS_CUDA_BACKWARD_TERM_SUMS_CUH

#include "kernels/cuda/long_segments.cuh"
#include "kernels/cuda/primitives.cuh"
#include "kernels/cuda/tuning.cuh"

namespace idm {

constexpr uint32_t max_short_terms = tuning::max_short_terms;
constexpr uint32_t min_terms_per_piece = max_short_terms / 2; /* on average */
constexpr int run_levels = 26;
static_assert(max_sorted / IDM_RUN < int64_t{1} << run_levels);

/* One group's pieces fill the GPU with so many threads. More would only add to the searches. */
constexpr int64_t max_threads_per_group = 1 << 17;

inline LongSegments long_groups_in(Scratch &scratch, int64_t terms, int64_t max_dim,
                                   idm_dtype dtype = IDM_FP32) {
    return {scratch, terms / (max_short_terms + 1), terms / min_terms_per_piece, max_dim, dtype};
}

template <class Job, int Count>
IDM_DEVICE void read_blocks(const Job &job, const uint32_t (&positions)[Count],
                            uint32_t (&blocks)[Count]) {
    uint32_t sources[Count];
    IDM_UNROLL
    for (int i = 0; i < Count; i++) sources[i] = read(job.source_at(positions[i]));
    job.find_blocks(sources, Count, blocks);
}

/* Sums one subtree's terms as they come. The sums that wait for their right-hand partners form a
 * stack. The caller owns its storage: as a member it would drag the rest out of registers.
 *
 * With Short, there are at most max_short_terms. Otherwise the newest sum of the stack stays in
 * registers, which halves the stack's traffic; the kernels for short groups have none to spare. */
template <class Fold, bool Short>
class TermTree {
  public:
    using Partial = typename Fold::Partial;

    static constexpr bool one_run = Short && max_short_terms <= IDM_RUN;
    static constexpr int depth = (one_run ? 0 : run_levels) + IDM_ROOT_LEVEL;

    IDM_DEVICE explicit TermTree(Partial *storage) : storage_(storage) {}

    IDM_DEVICE void add(uint32_t block, typename Fold::Real factor, const typename Fold::Row &row) {
        const bool ends_block = block != block_;
        if (in_block_ > 0 && (ends_block || (!one_run && in_block_ % IDM_RUN == 0))) {
            /* Each set bit in the number of the block's earlier runs is a sum that waits. */
            const uint32_t runs = one_run ? 0 : (in_block_ - 1) / IDM_RUN;
            uint32_t of_runs = runs & ~(runs + 1), of_blocks = 0;
            if (ends_block) {
                const uint32_t level = 1u << idm_meeting_level(block_, block);
                of_runs = runs;
                of_blocks = levels_ & (level - 1);
                levels_ = (levels_ ^ of_blocks) | level;
                in_block_ = 0;
            }
            park(__popc(of_runs) + __popc(of_blocks));
        }
        in_block_ = one_run ? 1 : in_block_ + 1;
        block_ = block;
        sum_ = Fold::step(sum_, factor, row);
    }

    /* The result's zeros and NaNs are not yet canonical. */
    IDM_DEVICE Partial close() {
        absorb(waiting_);
        return sum_;
    }

  private:
    IDM_DEVICE void absorb(int partners) {
        const int left = waiting_ - partners;
        if (!Short && partners > 0) sum_ = Fold::merge(newest_, sum_), waiting_--;
        IDM_KEEP_LOOP
        while (waiting_ > left) sum_ = Fold::merge(storage_[--waiting_], sum_);
    }

    /* Adds the newest `partners` sums to that of the run, which then waits in their place. */
    IDM_DEVICE void park(int partners) {
        if (!Short && partners == 0 && waiting_ > 0) storage_[waiting_ - 1] = newest_;
        absorb(partners);
        if constexpr (Short)
            storage_[waiting_] = sum_;
        else
            newest_ = sum_;
        waiting_++;
        sum_ = Fold::identity();
    }

    Partial *storage_;
    Partial sum_ = Fold::identity(), newest_ = Fold::identity();
    int waiting_ = 0;
    uint32_t block_ = 0, in_block_ = 0; /* the last term's block, and its terms so far */
    uint32_t levels_ = 0;               /* a bit for each level at which a sum of blocks waits */
};

/* Sums the terms of one subtree. With Short, there are at most max_short_terms, and usually one
 * batch. Otherwise a batch's sources are read during the batch before, so that each costs one round
 * trip to memory. */
template <bool Short, class Job, class Column, class Fold = typename Job::Fold>
IDM_DEVICE typename Fold::Partial fold_terms(const Job &job, Terms terms, Column column) {
    constexpr uint32_t batch = tuning::terms_in_flight;
    using Row = typename Fold::Row;
    const auto origin = reinterpret_cast<uintptr_t>(job.vectors() + column);
    typename Fold::Partial storage[TermTree<Fold, Short>::depth];
    TermTree<Fold, Short> tree(storage);
    uint32_t sources[batch];
    const auto read_sources = [&](uint32_t first, uint32_t count) {
        IDM_UNROLL
        for (uint32_t i = 0; i < batch; i++)
            sources[i] = read_if(i < count, job.source_at(int64_t{first} + i));
    };
    if (!Short) read_sources(terms.first, terms.count);
    IDM_KEEP_LOOP
    while (terms.count > 0) {
        if (Short) read_sources(terms.first, terms.count);
        const uint32_t count = terms.count;
        Row rows[batch];
        typename Fold::Real factors[batch];
        uint32_t blocks[batch];
        IDM_UNROLL
        for (uint32_t i = 0; i < batch; i++)
            rows[i] = read_if(i < count, pointer_to<Row>(origin + sources[i] * job.vector_bytes()));
        job.read_factors(terms.first, count, factors);
        job.find_blocks(sources, count, blocks);
        terms = {terms.first + batch, count > batch ? count - batch : 0};
        if (!Short) read_sources(terms.first, terms.count);
        IDM_UNROLL
        for (uint32_t i = 0; i < batch; i++) {
            if (i >= count) break;
            tree.add(blocks[i], factors[i], rows[i]);
        }
    }
    return tree.close();
}

/* Cuts a long group into as many pieces as its terms pay for. They are ranges of blocks if the
 * terms are thinly spread, and otherwise parts of single blocks. */
template <class Job>
IDM_DEVICE LongSegment cut_into_pieces(const Job &job, const Team &team, uint32_t name,
                                       Terms terms) {
    uint32_t outer[2];
    read_blocks(job, {terms.first, terms.end() - 1}, outer);
    const uint32_t low = outer[0], high = outer[1];
    const auto budget = static_cast<uint32_t>(
        idm_min(terms.count / min_terms_per_piece,
                max_threads_per_group >> idm_lowest_bit(static_cast<uint64_t>(team.lanes))));
    /* The budget is at least 2, so this ends by bit 31. */
    uint16_t block_bits = 0;
    while ((high >> block_bits) - (low >> block_bits) >= budget) block_bits++;
    const uint32_t ranges = (high >> block_bits) - (low >> block_bits) + 1;
    const auto part_bits =
        static_cast<uint16_t>(block_bits > 0 ? 0 : idm_highest_bit(budget / ranges));
    return {
        terms,    int64_t{low >> block_bits} << part_bits, name, 0, ranges << part_bits, block_bits,
        part_bits};
}

/* Both ends of the piece's range of blocks are sought in the same rounds. */
template <class Job>
IDM_DEVICE Terms terms_of_piece(const Job &job, const LongSegment &owner, uint32_t piece) {
    constexpr int probes = Search<uint32_t>::probes;
    const int64_t leaf = owner.first_leaf + (piece - owner.first_piece);
    const auto range = static_cast<uint32_t>(leaf >> owner.part_bits);
    Search<uint32_t> begin = {owner.terms.first, owner.terms.end()}, end = begin;
    IDM_KEEP_LOOP
    while (begin.is_open() || end.is_open()) {
        uint32_t positions[2 * probes], blocks[2 * probes];
        IDM_UNROLL
        for (int i = 0; i < probes; i++) {
            positions[i] = begin.is_open() ? begin.probe(i) : owner.terms.first;
            positions[probes + i] = end.is_open() ? end.probe(i) : owner.terms.first;
        }
        read_blocks(job, positions, blocks);
        IDM_UNROLL
        for (int i = 0; i < probes; i++) {
            begin.learn(positions[i], blocks[i] >> owner.block_bits >= range);
            end.learn(positions[probes + i], blocks[probes + i] >> owner.block_bits > range);
        }
    }
    const int run_bits = idm_bits_for(idm_ceil_div(end.low - begin.low, IDM_RUN));
    const int64_t share = int64_t{IDM_RUN} << idm_max(run_bits - owner.part_bits, 0);
    const int64_t first = begin.low + (leaf - (int64_t{range} << owner.part_bits)) * share;
    return Terms::between(idm_min(first, end.low), idm_min(first + share, end.low));
}

/* Takes a piece whose sum has been stored, and finishes its group if it is the last. */
template <class Job, class Fold = typename Job::Fold>
IDM_DEVICE void add_piece(const Job &job, const Team &team, const LongSegments &long_groups,
                          const LongSegment *owner, uint32_t piece) {
    if (!long_groups.climb<Fold>(team, owner, piece, job.dim_of(read(&owner->name)))) return;
    const auto *sum = long_groups.sum_of<typename Fold::Real>(read(&owner->first_piece));
    job.finish(team, owner, [&](auto column) { return load_vector<Fold::width>(sum + column); });
}

template <class Job, class Fold = typename Job::Fold>
__global__ void __launch_bounds__(block_threads, 3)
    sum_pieces(Job job, LongSegments long_groups, int lane_bits) {
    const Team team(lane_bits);
    for (auto piece = static_cast<uint32_t>(team.index); piece < long_groups.piece_count();
         piece += static_cast<uint32_t>(team.count)) {
        const LongSegment *owner = long_groups.owner_of(piece);
        auto dim = job.dim_of(read(&owner->name));
        const Terms terms = terms_of_piece(job, read(owner), piece);
        if (job.defers(team, owner, piece, terms)) continue;
        IDM_KEEP_LOOP
        for (decltype(dim) column = team.lane * Fold::width; column < dim;
             column += team.lanes * Fold::width)
            store_vector(long_groups.sum_of<typename Fold::Real>(piece) + column,
                         fold_terms<false>(job, terms, column));
        add_piece(job, team, long_groups, owner, piece);
    }
}

constexpr const char *summing_step = "summing row gradients";

template <class Job>
void sum_pieces_of(Gpu &gpu, const Job &job, const LongSegments &long_groups, int lane_bits) {
    launch(gpu, summing_step, sum_pieces<Job>, long_groups.piece_grid(gpu, lane_bits), job,
           long_groups, lane_bits);
}

} // namespace idm

#endif
