/* The dot interaction, as one small matrix product per sample: V times its transpose forward, and G
 * times V backward. A usual sample is one tile. */
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

template <int Rows, int Cols>
using SampleTile = Tile<Rows, Cols, 16, 2, Cols / 8>;

/* One sample's row of a matrix, as `count` vectors. */
IDM_DEVICE idm_matrix vectors_of(const idm_matrix &matrix, int64_t sample, int64_t count,
                                 int64_t dim) {
    return {matrix.data + sample * matrix.stride, count, dim, dim};
}

/* One sample's row of the output. */
struct Pairs {
    float *kept, *first;
    int64_t vectors;

    IDM_DEVICE Pairs(const idm_interaction_args &args, int64_t sample, int64_t count)
        : kept(args.output.data + sample * args.output.stride),
          first(kept + (args.keeps_first ? args.dim : 0)), vectors(count) {}

    /* For i < j. */
    IDM_DEVICE float *at(int64_t i, int64_t j) const {
        return first + (i * (2 * vectors - i - 3) >> 1) + j - 1;
    }
};

/* G from one of its rows on, as a factor. */
struct PairGradients {
    Pairs pairs;
    int64_t first_row;

    template <int Width>
    IDM_DEVICE Floats<Width> load(int row, int col) const {
        Floats<Width> values = {};
        IDM_UNROLL
        for (int k = 0; k < Width; k++) {
            const int64_t low = idm_min(first_row + row, col + k);
            const int64_t high = idm_max(first_row + row, col + k);
            if (low != high && high < pairs.vectors) values.at[k] = read(pairs.at(low, high));
        }
        return values;
    }
};

template <class T>
__global__ void __launch_bounds__(T::threads)
    interact_kernel(idm_interaction_args args, int64_t count, int64_t tiles) {
    for (int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
        const TilePlace<T> tile(index, count, count);
        if (tile.col < tile.row) continue;
        const idm_matrix vectors = vectors_of(args.vectors, tile.product, count, args.dim);
        typename T::Sums sums = {};
        multiply<T, Chain::along_rows, Chain::along_rows>(
            Window(vectors, tile.row), Window(vectors, tile.col), args.dim, sums);

        const Pairs pairs(args, tile.product, count);
        T::for_each(sums, [&](int row, int col, Floats<T::width> &sum) {
            IDM_UNROLL
            for (int k = 0; k < T::width; k++) {
                const int64_t i = tile.row + row, j = tile.col + col + k;
                if (i < j && j < count) store(pairs.at(i, j), idm_end_sum(sum.at[k]));
            }
        });
        if (args.keeps_first && tile.col == 0)
            for (int64_t column = threadIdx.x; column < args.dim; column += T::threads)
                pairs.kept[column] = read(vectors.data + column);
    }
}

template <class T>
__global__ void __launch_bounds__(T::threads)
    interact_backward_kernel(idm_interaction_args args, int64_t count, int64_t tiles) {
    for (int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
        const TilePlace<T> tile(index, count, args.dim);
        const Pairs pairs(args, tile.product, count);
        const Window vectors(vectors_of(args.vectors, tile.product, count, args.dim), 0, tile.col);
        const bool keeps_first = args.keeps_first && tile.row == 0;
        typename T::Sums sums = {};
        T::for_each(sums, [&](int row, int col, Floats<T::width> &sum) {
            if (keeps_first && row == 0)
                sum = Window({pairs.kept, 1, args.dim, 0}, 0, tile.col).load<T::width>(0, col);
        });
        multiply<T, Chain::along_rows, Chain::down_columns>(PairGradients{pairs, tile.row}, vectors,
                                                            count, sums);

        const Window output(vectors_of(args.gradient, tile.product, count, args.dim), tile.row,
                            tile.col);
        T::for_each(sums, [&](int row, int col, Floats<T::width> &sum) {
            IDM_UNROLL
            for (float &value : sum.at) value = idm_end_sum(value);
            const int64_t gated = args.relu_cols - ((tile.row + row) * args.dim + tile.col + col);
            if (gated > 0) {
                const auto gate = vectors.load<T::width>(static_cast<int>(tile.row) + row, col);
                IDM_UNROLL
                for (int k = 0; k < T::width; k++)
                    if (k < gated) sum.at[k] = idm_gate(sum.at[k], gate.at[k]);
            }
            output.store(row, col, sum);
        });
    }
}

template <class T>
Grid grid_for(const Gpu &gpu, int64_t tiles) {
    return T::grid(idm_min(tiles, int64_t{gpu.multiprocessors} * 64));
}

template <class T>
void interact_as(Gpu &gpu, const idm_interaction_args &args, int64_t count) {
    const int64_t tiles = args.vectors.rows * T::count(count, count);
    launch(gpu, "the interaction", interact_kernel<T>, grid_for<T>(gpu, tiles), args, count, tiles);
}

template <class T>
void interact_backward_as(Gpu &gpu, const idm_interaction_args &args, int64_t count) {
    const int64_t tiles = args.vectors.rows * T::count(count, args.dim);
    launch(gpu, "the interaction's gradient", interact_backward_kernel<T>, grid_for<T>(gpu, tiles),
           args, count, tiles);
}

} // namespace

void interact(idm_backend *backend, const idm_interaction_args *args, void * /*scratch*/) {
    Gpu &gpu = enter(backend);
    const int64_t count = args->vectors.cols / args->dim;
    if (count <= 16)
        interact_as<SampleTile<16, 16>>(gpu, *args, count);
    else
        interact_as<SampleTile<32, 32>>(gpu, *args, count);
}

void interact_backward(idm_backend *backend, const idm_interaction_args *args, void * /*scratch*/) {
    Gpu &gpu = enter(backend);
    const int64_t count = args->vectors.cols / args->dim;
    if (args->dim <= 16)
        interact_backward_as<SampleTile<32, 16>>(gpu, *args, count);
    else if (count <= 16)
        interact_backward_as<SampleTile<16, 32>>(gpu, *args, count);
    else
        interact_backward_as<SampleTile<32, 32>>(gpu, *args, count);
}

} // namespace idm
