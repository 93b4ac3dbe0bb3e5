/* A weight gradient has few outputs and long sums. To fill the GPU, the blocks of samples are cut
 * into splits, aligned powers of two and so subtrees. A thread block sums one tile over one split,
 * and a second kernel finishes the tree. */
#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

/* A thread's parked sums then fit the default 1 KiB of stack. */
constexpr int max_split_levels = 6;

using ScalarFold = SumFold<float, 1>;

int64_t wanted_thread_blocks(const Gpu &gpu) { return 2 * nearly(gpu.multiprocessors); }

/* Where the splits' sums go. Those of split s lie s * step after those of the first. */
struct SplitSums {
    idm_matrix weights;
    float *biases;
    int64_t step;
};

int64_t floats_per_split(int64_t inputs, int64_t outputs) {
    return idm_size_add(idm_size_mul(outputs, idm_round_up(inputs, 4)), idm_round_up(outputs, 4));
}

template <class T>
__global__ void __launch_bounds__(T::threads, T::resident)
    weight_gradient_kernel(idm_weight_gradient_args args, int64_t split_rows, SplitSums out) {
    using Fold = SumFold<float, T::thread_rows * T::thread_cols>;
    static_assert(IDM_BLOCK % T::depth == 0 && T::rows <= T::threads);
    const TilePlace<T> tile(blockIdx.x, out.weights.rows, out.weights.cols);
    const int64_t first = tile.product * split_rows;
    const int64_t rows = idm_min(split_rows, args.input.rows - first);
    /* The leftmost tiles have each output gradient at hand, and sum the biases too. */
    const bool has_bias = tile.col == 0 && threadIdx.x < T::rows;

    typename T::Sums parked[max_split_levels], sums = {};
    Floats<1> parked_biases[max_split_levels], bias = {};
    Tree<Fold> tree(parked);
    Tree<ScalarFold> bias_tree(parked_biases);
    multiply<T, Chain::down_columns, Chain::down_columns>(
        Window(args.output_gradient, first, tile.row), Window(args.input, first, tile.col), rows,
        sums, [&](const typename T::Stage &stage, int done) {
            if (has_bias) {
                IDM_UNROLL
                for (int i = 0; i < T::depth; i++) bias.at[0] += stage.left[i][threadIdx.x];
            }
            if (done % IDM_BLOCK != 0 || done >= rows) return;
            const int level = idm_lowest_bit(static_cast<uint64_t>(done) / IDM_BLOCK);
            tree.park(sums, level);
            if (has_bias) bias_tree.park(bias, level);
            sums = {};
            bias = {};
        });

    sums = Fold::end(tree.close(sums));
    out.weights.data += tile.product * out.step;
    const Window output(out.weights, tile.row, tile.col);
    T::for_each(sums,
                [&](int row, int col, Floats<T::width> &sum) { output.store(row, col, sum); });
    if (has_bias && tile.row + threadIdx.x < out.weights.rows)
        store_vector(out.biases + tile.product * out.step + tile.row + threadIdx.x,
                     ScalarFold::end(bias_tree.close(bias)));
}

/* A thread per weight or bias, eight splits at a time. */
__global__ void __launch_bounds__(block_threads)
    combine_splits(SplitSums sums, int64_t splits, idm_matrix weights, float *biases) {
    const int64_t weight_count = weights.rows * weights.cols;
    for (int64_t i = thread_index(); i < weight_count + weights.rows; i += thread_count()) {
        const int64_t row = i / weights.cols, col = i - row * weights.cols;
        const bool is_bias = i >= weight_count;
        const float *from = is_bias ? sums.biases + (i - weight_count)
                                    : sums.weights.data + row * sums.weights.stride + col;
        Floats<1> parked[IDM_ROOT_LEVEL], sum = {};
        Tree<ScalarFold> tree(parked);
        for (int64_t first = 0; first < splits; first += 8) {
            Floats<1> leaves[8] = {};
            IDM_UNROLL
            for (int k = 0; k < 8; k++)
                if (first + k < splits) leaves[k] = read_vector<1>(from + (first + k) * sums.step);
            if (first > 0) tree.park(sum, idm_lowest_bit(static_cast<uint64_t>(first) / 8));
            sum = complete_tree<ScalarFold>(leaves);
        }
        store_vector(is_bias ? biases + (i - weight_count)
                             : weights.data + row * weights.stride + col,
                     ScalarFold::end(tree.close(sum)));
    }
}

template <class T>
void weight_gradient_as(Gpu &gpu, const idm_weight_gradient_args &args, float *scratch) {
    const char *step = "a weight gradient";
    const idm_matrix &weights = args.weight_gradient;
    const int64_t tiles = T::count(weights.rows, weights.cols);
    int64_t split_rows = int64_t{IDM_BLOCK} << max_split_levels;
    while (split_rows > IDM_BLOCK &&
           tiles * idm_ceil_div(args.input.rows, split_rows) < wanted_thread_blocks(gpu))
        split_rows /= 2;
    const int64_t splits = idm_ceil_div(args.input.rows, split_rows);

    SplitSums sums = {weights, args.bias_gradient, 0};
    if (splits > 1) {
        const int64_t stride = idm_round_up(weights.cols, 4);
        sums = {{scratch, weights.rows, weights.cols, stride},
                scratch + weights.rows * stride,
                floats_per_split(weights.cols, weights.rows)};
    }
    launch(gpu, step, weight_gradient_kernel<T>, T::grid(tiles * splits), args, split_rows, sums);
    if (splits > 1)
        launch(gpu, step, combine_splits, striding_grid(gpu, weights.rows * (weights.cols + 1)),
               sums, splits, weights, args.bias_gradient);
}

} // namespace

/* A bound that grows with each size, as the exact need does not. Splits are shortened only while
 * there are too few thread blocks, which then at most double. */
int64_t weight_gradient_scratch(idm_backend *backend, int64_t rows, int64_t inputs,
                                int64_t outputs) {
    const int64_t blocks = idm_ceil_div(rows, IDM_BLOCK), each = floats_per_split(inputs, outputs);
    const int64_t longest = idm_size_mul(idm_ceil_div(blocks, 1 << max_split_levels), each);
    const int64_t shortened = 2 * wanted_thread_blocks(enter(backend)) *
                              floats_per_split(MediumTile::cols, MediumTile::rows);
    return idm_size_mul(idm_min(idm_size_mul(blocks, each), idm_max(longest, shortened)),
                        IDM_SIZE_OF(float));
}

void weight_gradient(idm_backend *backend, const idm_weight_gradient_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const idm_matrix &weights = args->weight_gradient;
    choose_tile<MediumTile>(
        gpu, weights.rows, weights.cols, idm_ceil_div(args->input.rows, IDM_BLOCK), [&](auto tile) {
            weight_gradient_as<decltype(tile)>(gpu, *args, static_cast<float *>(scratch));
        });
}

} // namespace idm
