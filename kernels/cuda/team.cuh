/* How threads divide rows. A team is a warp, or an aligned power-of-two part of one, and works on
 * one row at a time. Its lanes hold different columns, so a sum over rows is never split among
 * them. */
#ifndef IDM_KERNELS_CUDA_TEAM_CUH
#define IDM_KERNELS_CUDA_TEAM_CUH

#include "kernels/cuda/fold.cuh"

namespace idm {

constexpr int warp_lanes = 32;

IDM_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
IDM_DEVICE int64_t thread_count() { return int64_t{gridDim.x} * blockDim.x; }

/* log2 of the lanes that a row of `dim` values keeps busy. */
inline int lane_bits_for(int64_t dim, int width) {
    return idm_bits_for(idm_min(idm_ceil_div(dim, width), warp_lanes));
}

struct Team {
    int lanes, lane;
    int64_t index, count; /* among the grid's teams */

    IDM_DEVICE explicit Team(int lane_bits)
        : lanes(1 << lane_bits), lane(static_cast<int>(threadIdx.x) & (lanes - 1)),
          index(thread_index() >> lane_bits), count(thread_count() >> lane_bits) {}

    IDM_DEVICE unsigned mask() const {
        const int first_lane = static_cast<int>(threadIdx.x) % warp_lanes - lane;
        return ~0u >> (warp_lanes - lanes) << first_lane;
    }

    /* Sums the lanes' values as a binary tree, and gives every lane the result. */
    template <class Real>
    IDM_DEVICE Real tree_sum(Real value) const {
        for (int distance = 1; distance < lanes; distance *= 2)
            value += __shfl_xor_sync(mask(), value, distance);
        return value;
    }

    template <class T>
    IDM_DEVICE T from_lane(int source, T value) const {
        return __shfl_sync(mask(), value, source, lanes);
    }

    /* As idm::arrive, for what all lanes wrote and will read. All lanes must call it. */
    IDM_DEVICE uint32_t arrive(uint32_t *counter) const {
        __syncwarp(mask());
        const uint32_t before = lane == 0 ? idm::arrive(counter) : 0;
        __syncwarp(mask());
        return from_lane(0, before);
    }

    /* Sums a row's columns as a binary tree, and gives every lane the result. All lanes must call
     * it. `terms_at(column)` gives a Vector<Real, Width> for each multiple of Width below `dim`,
     * which Width divides. */
    template <class Real, int Width, class TermsAt>
    IDM_DEVICE Real tree_over_columns(int64_t dim, TermsAt terms_at) const {
        using Fold = SumFold<Real, 1>;
        const int stripe = lanes * Width;
        typename Fold::Partial parked[48];
        Tree<Fold> tree(parked);
        for (int64_t stripes = 1, column = int64_t{lane} * Width;; stripes++, column += stripe) {
            Vector<Real, Width> terms = {};
            if (column < dim) terms = terms_at(column);
            typename Fold::Partial leaves[Width];
            IDM_UNROLL
            for (int i = 0; i < Width; i++) leaves[i].at[0] = terms.at[i];
            const typename Fold::Partial sum = {{tree_sum(complete_tree<Fold>(leaves).at[0])}};
            if (stripes * stripe >= dim) return end_sum(tree.close(sum).at[0]);
            tree.park(sum, idm_lowest_bit(static_cast<uint64_t>(stripes)));
        }
    }

    /* Takes the dot product of two rows in that order. The kernel must not write them. */
    template <int Width, class Left, class Right>
    IDM_DEVICE RealOf<Left> dot(const Left *left, const Right *right, int64_t dim) const {
        return tree_over_columns<RealOf<Left>, Width>(dim, [&](int64_t column) {
            auto products = read_widened<Width>(left + column);
            const auto other = read_widened<Width>(right + column);
            IDM_UNROLL
            for (int i = 0; i < Width; i++) products.at[i] *= other.at[i];
            return products;
        });
    }

    IDM_DEVICE void copy_row(float *to, const float *from, int64_t dim) const {
        if (allows_vectors(to, dim) && allows_vectors(from, dim)) {
            for (int column = 4 * lane; column < dim; column += 4 * lanes)
                store_vector(to + column, read_vector<4>(from + column));
        } else {
            for (int column = lane; column < dim; column += lanes)
                store_vector(to + column, read_vector<1>(from + column));
        }
    }
};

/* The first index in [begin, end) that `is_past` holds for, or `end`. */
template <class Predicate>
IDM_DEVICE int64_t first_where(int64_t begin, int64_t end, Predicate is_past) {
    while (begin < end) {
        const int64_t middle = begin + ((end - begin) >> 1);
        if (is_past(middle))
            end = middle;
        else
            begin = middle + 1;
    }
    return begin;
}

} // namespace idm

#endif
