/* One thread block's tile of a matrix product, through a few stages of shared memory.
 *
 * Each output belongs to one thread, which runs its whole chain in index order, so the shape of the
 * tile cannot change a bit. Edges are padded with zeros in both factors, which a sum that is ended
 * does not notice. */
#ifndef IDM_KERNELS_CUDA_GEMM_CUH
#define IDM_KERNELS_CUDA_GEMM_CUH

#include <algorithm>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {

/* Places within a tile and its chains are counted in int, which spares registers. */
constexpr int64_t max_links = int64_t{1} << 30;

inline bool accepts_links(Gpu &gpu, int64_t links) {
    if (links > max_links) gpu.check(cudaErrorInvalidValue, "taking a layer wider than 2^30");
    return !gpu.failed();
}

/* A matrix from one of its elements on. Loads beyond its edges give zeros; stores there vanish. */
class Window {
  public:
    IDM_DEVICE explicit Window(const idm_matrix &matrix, int64_t row = 0, int64_t col = 0)
        : data_(matrix.data + row * matrix.stride + col), stride_(matrix.stride),
          rows_(static_cast<int>(idm_min(matrix.rows - row, max_links))),
          cols_(static_cast<int>(idm_min(matrix.cols - col, max_links))),
          aligned_(allows_vectors(data_, stride_)) {}

    /* `col` is a multiple of Width. */
    template <int Width>
    IDM_DEVICE Floats<Width> load(int row, int col) const {
        Floats<Width> values = {};
        const int room = row < rows_ ? cols_ - col : 0;
        const float *from = data_ + row * stride_ + col;
        if (aligned_ && room >= Width) return read_vector<Width>(from);
        IDM_UNROLL
        for (int i = 0; i < Width; i++)
            if (i < room) values.at[i] = read(from + i);
        return values;
    }

    /* load<4> into shared memory, by start_copy where that can. */
    IDM_DEVICE void fetch(float &to, int row, int col) const {
        const int room = row < rows_ && col < cols_ ? cols_ - col : 0;
        if (aligned_)
            start_copy(to, data_ + row * stride_ + col, room < 4 ? room : 4);
        else
            shared_vector<4>(to) = load<4>(row, col);
    }

    template <int Width>
    IDM_DEVICE void store(int row, int col, const Floats<Width> &values) const {
        if (row >= rows_) return;
        float *to = data_ + row * stride_ + col;
        if (aligned_ && col + Width <= cols_) return store_vector(to, values);
        IDM_UNROLL
        for (int i = 0; i < Width; i++)
            if (col + i < cols_) idm::store(to + i, values.at[i]);
    }

  private:
    float *data_;
    int64_t stride_;
    int rows_, cols_;
    bool aligned_;
};

/* Rows by Cols outputs, ThreadRows by ThreadCols of them in each thread's registers, advanced
 * Depth links of the chain between barriers. */
template <int Rows, int Cols, int Depth, int ThreadRows, int ThreadCols, int Stages = 2>
struct Tile {
    static constexpr int rows = Rows, cols = Cols, depth = Depth, stages = Stages;
    static constexpr int thread_rows = ThreadRows, thread_cols = ThreadCols;
    static constexpr int down = Rows / ThreadRows, across = Cols / ThreadCols;
    static constexpr int threads = down * across;
    /* Thread blocks on a multiprocessor; this leaves a thread 128, 168 or 255 registers. */
    static constexpr int resident = ThreadRows * ThreadCols >= 64 ? 256 / threads
                                    : threads > 128               ? 2
                                                                  : 3;
    /* A thread's outputs lie in groups of up to 4 by 4, one vector of each factor. */
    static constexpr int height = std::min(ThreadRows, 4);
    static constexpr int width = std::min(ThreadCols, 4);
    static_assert(down % 4 == 0 && across % 8 == 0 && Depth % 8 == 0);

    using Sums = Floats<ThreadRows * ThreadCols>;

    struct Stage {
        float left[Rows * (Depth + 4)], right[Cols * (Depth + 4)];
    };
    static_assert(Stages * sizeof(Stage) <= 48 << 10);

    /* A warp is 4 by 8 threads, so that each of its loads is one pass over the banks. */
    static IDM_DEVICE int row(int i) {
        const unsigned y = threadIdx.x / warp_lanes / (across / 8) * 4 + threadIdx.x / 8 % 4;
        return (i / height * down + static_cast<int>(y)) * height + i % height;
    }
    static IDM_DEVICE int col(int j) {
        const unsigned x = threadIdx.x / warp_lanes % (across / 8) * 8 + threadIdx.x % 8;
        return (j / width * across + static_cast<int>(x)) * width + j % width;
    }

    /* Calls visit(row, col, vector) on this thread's outputs, which it may change. */
    template <class Visit>
    static IDM_DEVICE void for_each(Sums &sums, Visit visit) {
        IDM_UNROLL
        for (int i = 0; i < ThreadRows; i++) {
            IDM_UNROLL
            for (int j = 0; j < ThreadCols; j += width) {
                Floats<width> vector;
                IDM_UNROLL
                for (int k = 0; k < width; k++) vector.at[k] = sums.at[i * ThreadCols + j + k];
                visit(row(i), col(j), vector);
                IDM_UNROLL
                for (int k = 0; k < width; k++) sums.at[i * ThreadCols + j + k] = vector.at[k];
            }
        }
    }

    static __host__ IDM_DEVICE int64_t tiles_down(int64_t n) { return idm_ceil_div(n, Rows); }
    static __host__ IDM_DEVICE int64_t tiles_across(int64_t n) { return idm_ceil_div(n, Cols); }
    static int64_t count(int64_t m, int64_t n) { return tiles_down(m) * tiles_across(n); }
    static Grid grid(int64_t blocks) { return {blocks, threads, Stages * sizeof(Stage)}; }
};

using LargeTile = Tile<128, 64, 16, 8, 8, 3>;
using MediumTile = Tile<64, 64, 32, 8, 4>;
using SmallTile = Tile<32, 32, 32, 4, 2, 4>;
using NarrowTile = Tile<32, 8, 32, 2, 1, 4>;

/* Calls use(tile) with the largest tile that is more than half full and keeps the GPU busy, when
 * `copies` products of m by n outputs run at once. */
template <class Largest, class Use>
void choose_tile(const Gpu &gpu, int64_t m, int64_t n, int64_t copies, Use use) {
    constexpr int busy_threads = 192; /* on each multiprocessor */
    const auto suits = [&](auto tile) {
        using T = decltype(tile);
        return m > T::rows / 2 && n > T::cols / 2 &&
               T::count(m, n) * copies * T::threads >= int64_t{gpu.multiprocessors} * busy_threads;
    };
    if (suits(Largest{}))
        use(Largest{});
    else if (suits(MediumTile{}))
        use(MediumTile{});
    else if (n > NarrowTile::cols)
        use(SmallTile{});
    else
        use(NarrowTile{});
}

/* Which way the chain runs through a factor. */
enum class Chain { along_rows, down_columns };

/* One factor's part of a stage: `Lines` rows or columns of the tile, of which a thread has `Own`.
 * It keeps the direction it has in global memory, so that it can be copied in whole vectors. */
template <class T, int Lines, int Own, Chain Direction>
struct Panel {
    static constexpr bool along = Direction == Chain::along_rows;
    static constexpr int group = std::min(Own, 4), groups = Lines / group;
    /* Along rows, the lines that neighbouring threads read at once lie next to each other, and the
     * padding spreads them over all banks. */
    static constexpr int stride = along ? T::depth + 4 : Lines;

    using Links = float[Own][4];

    template <class Factor>
    static IDM_DEVICE void fetch(float *panel, const Factor &factor, int first_link) {
        constexpr unsigned vectors = Lines * T::depth / 4, per_row = (along ? T::depth : Lines) / 4;
        IDM_UNROLL
        for (unsigned first = 0; first < vectors; first += T::threads) {
            const unsigned v = first + threadIdx.x;
            if (vectors % T::threads != 0 && v >= vectors) break;
            const int row = static_cast<int>(v / per_row), col = static_cast<int>(v % per_row * 4);
            if constexpr (along)
                factor.fetch(panel[row * stride + col], row % groups * group + row / groups,
                             first_link + col);
            else
                factor.fetch(panel[row * stride + col], first_link + row, col);
        }
    }

    /* Four links of each of this thread's lines, the first of which is `line`. */
    static IDM_DEVICE void take(const float *panel, int line, int link, Links &links) {
        constexpr int span = Lines / Own; /* threads that have different lines */
        if constexpr (along) {
            IDM_UNROLL
            for (int i = 0; i < Own; i++) {
                const int row = i % group * groups + i / group * span + line / group;
                const Floats<4> vector = shared_vector<4>(panel[row * stride + link]);
                IDM_UNROLL
                for (int k = 0; k < 4; k++) links[i][k] = vector.at[k];
            }
        } else {
            IDM_UNROLL
            for (int at = 0; at < 4 * Own; at += group) {
                const int k = at / Own, first = at % Own;
                const Floats<group> vector =
                    shared_vector<group>(panel[(link + k) * stride + first * span + line]);
                IDM_UNROLL
                for (int i = 0; i < group; i++) links[first + i][k] = vector.at[i];
            }
        }
    }
};

template <class T, class LeftPanel, class RightPanel>
IDM_DEVICE void multiply_stage(const typename T::Stage &stage, typename T::Sums &sums) {
    const int first_row = T::row(0), first_col = T::col(0);
    IDM_UNROLL
    for (int link = 0; link < T::depth; link += 4) {
        typename LeftPanel::Links left;
        typename RightPanel::Links right;
        LeftPanel::take(stage.left, first_row, link, left);
        RightPanel::take(stage.right, first_col, link, right);
        IDM_UNROLL
        for (int k = 0; k < 4; k++) {
            IDM_UNROLL
            for (int at = 0; at < T::thread_rows * T::thread_cols; at++)
                sums.at[at] = idm_fma(left[at / T::thread_cols][k], right[at % T::thread_cols][k],
                                      sums.at[at]);
        }
    }
}

/* By a whole thread block: extends each chain in `sums` by `links`. A factor has Window's `fetch`.
 * after_stage(stage, links_done) runs while that stage is still in shared memory. */
template <class T, Chain LeftChain, Chain RightChain, class Left, class Right, class AfterStage>
IDM_DEVICE void multiply(const Left &left, const Right &right, int64_t links,
                         typename T::Sums &sums, AfterStage after_stage) {
    using LeftPanel = Panel<T, T::rows, T::thread_rows, LeftChain>;
    using RightPanel = Panel<T, T::cols, T::thread_cols, RightChain>;
    constexpr int lead = (T::stages - 1) * T::depth;
    typename T::Stage *stages = &shared_as<typename T::Stage>();
    const int end = static_cast<int>(links);
    /* The first rounds only fill the stages. Later ones refill the stage of the round before. */
    for (int done = -lead, filling = 0; done < end; done += T::depth) {
        if (done >= 0) {
            wait_for_copies<T::stages - 2>();
            __syncthreads();
        }
        if (done + lead < end) {
            LeftPanel::fetch(stages[filling].left, left, done + lead);
            RightPanel::fetch(stages[filling].right, right, done + lead);
        }
        end_copy_batch();
        filling = filling + 1 < T::stages ? filling + 1 : 0;
        if (done < 0) continue;
        multiply_stage<T, LeftPanel, RightPanel>(stages[filling], sums);
        after_stage(stages[filling], done + T::depth);
    }
    __syncthreads();
}

template <class T, Chain LeftChain, Chain RightChain, class Left, class Right>
IDM_DEVICE void multiply(const Left &left, const Right &right, int64_t links,
                         typename T::Sums &sums) {
    multiply<T, LeftChain, RightChain>(left, right, links, sums,
                                       [](const typename T::Stage &, int) {});
}

/* Where tile `index` lies, when tiles are numbered row by row through one product after another. */
template <class T>
struct TilePlace {
    int64_t product, row, col;

    IDM_DEVICE TilePlace(int64_t index, int64_t m, int64_t n)
        : product(index / T::tiles_across(n) / T::tiles_down(m)),
          row(index / T::tiles_across(n) % T::tiles_down(m) * T::rows),
          col(index % T::tiles_across(n) * T::cols) {}
};

} // namespace idm

#endif
