/* A linear layer's forward product, with its bias and ReLU. */
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

template <class T>
__global__ void __launch_bounds__(T::threads, T::resident) linear_kernel(idm_linear_args args) {
    const TilePlace<T> tile(blockIdx.x, args.output.rows, args.output.cols);
    const Window bias({const_cast<float *>(args.bias), 1, args.output.cols, 0}, 0, tile.col);
    typename T::Sums sums = {};
    T::for_each(sums,
                [&](int, int col, Floats<T::width> &sum) { sum = bias.load<T::width>(0, col); });
    multiply<T, Chain::along_rows, Chain::along_rows>(
        Window(args.input, tile.row), Window(args.weight, tile.col), args.input.cols, sums);

    const Window output(args.output, tile.row, tile.col);
    T::for_each(sums, [&](int row, int col, Floats<T::width> &sum) {
        IDM_UNROLL
        for (float &value : sum.at) value = args.relu ? idm_relu(value) : idm_end_sum(value);
        output.store(row, col, sum);
    });
}

} // namespace

void linear(idm_backend *backend, const idm_linear_args *args, void * /*scratch*/) {
    Gpu &gpu = enter(backend);
    if (!accepts_links(gpu, args->input.cols)) return;
    const int64_t m = args->output.rows, n = args->output.cols;
    choose_tile<LargeTile>(gpu, m, n, 1, [&](auto tile) {
        using T = decltype(tile);
        launch(gpu, "a linear layer", linear_kernel<T>, T::grid(T::count(m, n)), *args);
    });
}

} // namespace idm
