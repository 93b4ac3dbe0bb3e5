/* The gradient of a linear layer's input, with the gate of the ReLU that wrote that input. */
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/ops.cuh"

namespace idm {
namespace {

template <class T>
__global__ void __launch_bounds__(T::threads, T::resident)
    input_gradient_kernel(idm_input_gradient_args args) {
    const TilePlace<T> tile(blockIdx.x, args.input_gradient.rows, args.input_gradient.cols);
    typename T::Sums sums = {};
    multiply<T, Chain::along_rows, Chain::down_columns>(Window(args.output_gradient, tile.row),
                                                        Window(args.weight, 0, tile.col),
                                                        args.output_gradient.cols, sums);

    const Window output(args.input_gradient, tile.row, tile.col);
    T::for_each(sums, [&](int row, int col, Floats<T::width> &sum) {
        IDM_UNROLL
        for (float &value : sum.at) value = idm_end_sum(value);
        if (args.gate.data) {
            const auto gate = Window(args.gate, tile.row, tile.col).load<T::width>(row, col);
            IDM_UNROLL
            for (int i = 0; i < T::width; i++) sum.at[i] = idm_gate(sum.at[i], gate.at[i]);
        }
        output.store(row, col, sum);
    });
}

} // namespace

void input_gradient(idm_backend *backend, const idm_input_gradient_args *args, void * /*scratch*/) {
    Gpu &gpu = enter(backend);
    if (!accepts_links(gpu, args->output_gradient.cols)) return;
    const int64_t m = args->input_gradient.rows, n = args->input_gradient.cols;
    choose_tile<LargeTile>(gpu, m, n, 1, [&](auto tile) {
        using T = decltype(tile);
        launch(gpu, "an input gradient", input_gradient_kernel<T>, T::grid(T::count(m, n)), *args);
    });
}

} // namespace idm
