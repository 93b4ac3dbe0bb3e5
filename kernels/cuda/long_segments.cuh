/* Sums segments that are too long for one team, which is a warp or a part of one. It takes two
 * kernels. The first does the short segments and lists the long ones, each cut into pieces that are
 * subtrees of its sum. The second gives every piece a team. A node above the pieces is summed by
 * the team whose child is ready last, so no team waits.
 *
 * The order of the list, and which team sums a node, vary from run to run. Neither changes what is
 * added to what. */
#ifndef IDM_KERNELS_CUDA_LONG_SEGMENTS_CUH
#define IDM_KERNELS_CUDA_LONG_SEGMENTS_CUH

#include <initializer_list>

#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/search.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {

/* A range of the sorted terms. A term is a factor times a gradient vector, and a group is all of
 * one row's terms. */
struct alignas(8) Terms {
    uint32_t first, count;

    static IDM_DEVICE Terms between(int64_t begin, int64_t end) {
        return {static_cast<uint32_t>(begin), static_cast<uint32_t>(end - begin)};
    }

    static IDM_DEVICE Terms of_group(const idm_groups &groups, int64_t group) {
        return between(read(groups.starts + group), read(groups.starts + group + 1));
    }

    IDM_DEVICE uint32_t end() const { return first + count; }
};

struct alignas(16) LongSegment {
    Terms terms;
    int64_t first_leaf;             /* the pieces are consecutive leaves of the segment's tree */
    uint32_t name;                  /* whatever tells the job where the sum goes */
    uint32_t first_piece, pieces;   /* among the pieces of all segments */
    uint16_t block_bits, part_bits; /* 2^part_bits pieces cover 2^block_bits blocks */
};

struct LongSegments {
    int64_t max_segments, max_pieces, stride;
    /* Segments above bit 32 and pieces below: one atomic keeps the list sorted by first_piece. */
    unsigned long long *counts = nullptr;
    uint32_t *arrivals = nullptr; /* by piece */
    LongSegment *list;
    void *sums; /* in the type that `dtype` computes in */

    LongSegments(Scratch &scratch, int64_t segments, int64_t pieces, int64_t max_dim,
                 idm_dtype dtype = IDM_FP32)
        : max_segments(segments), max_pieces(segments > 0 ? pieces : 0), stride(max_dim),
          list(scratch.take<LongSegment>(segments)),
          sums(scratch.take<char>(idm_size_mul(idm_size_mul(max_pieces, max_dim),
                                               idm_dtype_bytes(idm_arithmetic_of(dtype))))) {}

    /* Takes the counters of the lists side by side, so that one call zeroes them all. It does so
     * unless the scratch only counts. */
    static void start(Gpu &gpu, Scratch &scratch, std::initializer_list<LongSegments *> lists) {
        char *const counters = scratch.take<char>(0);
        const int64_t before = scratch.used();
        bool is_needed = false;
        for (LongSegments *each : lists) {
            each->counts = scratch.take<unsigned long long>(1);
            each->arrivals = scratch.take<uint32_t>(each->max_pieces);
            is_needed |= each->max_segments > 0;
        }
        if (counters && is_needed)
            clear(gpu, counters, static_cast<size_t>(scratch.used() - before));
    }

    /* Only the device knows how much there is to do, often nothing, so this is two waves. */
    Grid piece_grid(const Gpu &gpu, int lane_bits) const {
        return striding_grid(gpu, max_pieces << lane_bits, 6);
    }

    IDM_DEVICE void add(LongSegment segment) const {
        const unsigned long long before = atomicAdd(counts, 1ull << 32 | segment.pieces);
        segment.first_piece = static_cast<uint32_t>(before);
        store(list + (before >> 32), segment);
    }

    IDM_DEVICE uint32_t piece_count() const { return static_cast<uint32_t>(read(counts)); }

    template <class Real = float>
    IDM_DEVICE Real *sum_of(uint32_t piece) const {
        return static_cast<Real *>(sums) + piece * stride;
    }

    IDM_DEVICE const LongSegment *owner_of(uint32_t piece) const {
        Search<uint32_t> next = {1, static_cast<uint32_t>(read(counts) >> 32)};
        return list + next.finish([&](uint32_t i) { return read(&list[i].first_piece) > piece; }) -
               1;
    }

    /* A team calls this once it has stored a piece's sum. It goes up the tree three levels at a
     * time. A node replaces its first leaf, so in the one team where this returns true, the root is
     * in the segment's first piece. */
    template <class Fold, class Column>
    IDM_DEVICE bool climb(const Team &team, const LongSegment *owner, uint32_t piece,
                          Column dim) const {
        constexpr int fan_bits = 3, fan = 1 << fan_bits;
        const uint32_t first_piece = read(&owner->first_piece);
        const int64_t first = read(&owner->first_leaf), last = first + read(&owner->pieces) - 1;
        const int64_t leaf = first + (piece - first_piece);
        for (int level = 0; first >> level != last >> level; level += fan_bits) {
            const int64_t node = leaf >> (level + fan_bits) << fan_bits;
            const auto low = static_cast<int>(idm_max((first >> level) - node, 0));
            const auto high = static_cast<int>(idm_min((last >> level) - node, fan - 1));
            if (low == high) continue;
            const auto piece_of = [&](int child) {
                return first_piece +
                       static_cast<uint32_t>(idm_max(((node + child) << level) - first, 0));
            };
            /* No other node's second child starts at this piece. */
            if (team.arrive(arrivals + piece_of(low + 1)) != static_cast<uint32_t>(high - low))
                return false;
            IDM_KEEP_LOOP
            for (Column column = team.lane * Fold::width; column < dim;
                 column += team.lanes * Fold::width) {
                const auto place = [&](int child) {
                    return sum_of<typename Fold::Real>(piece_of(child)) + column;
                };
                typename Fold::Partial children[fan];
                IDM_UNROLL
                for (int i = 0; i < fan; i++) {
                    children[i] = Fold::identity();
                    if (i >= low && i <= high) children[i] = load_vector<Fold::width>(place(i));
                }
                store_vector(place(low), complete_tree<Fold>(children));
            }
        }
        return true;
    }
};

} // namespace idm

#endif
