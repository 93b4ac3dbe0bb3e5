/* The dense ops that go value by value: a cross layer's, and the sum of gradients. A thread takes
 * four columns, or one where a matrix is not aligned for that. */
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

template <int Width>
class Place {
  public:
    IDM_DEVICE Place(const idm_matrix &shape, int64_t index)
        : row(index / (shape.cols / Width)), col(index * Width - row * shape.cols) {}

    IDM_DEVICE Floats<Width> get(const idm_matrix &from) const {
        return load_vector<Width>(from.data + row * from.stride + col);
    }

    IDM_DEVICE void put(const idm_matrix &to, Floats<Width> values) const {
        IDM_UNROLL
        for (int i = 0; i < Width; i++) values.at[i] = idm_canonical(values.at[i]);
        store_vector(to.data + row * to.stride + col, values);
    }

    const int64_t row, col;
};

template <int Width>
__global__ void __launch_bounds__(block_threads) cross_kernel(idm_cross_args args) {
    const int64_t places = args.base.rows * (args.base.cols / Width);
    for (int64_t index = thread_index(); index < places; index += thread_count()) {
        const Place<Width> place(args.base, index);
        const Floats<Width> base = place.get(args.base), product = place.get(args.product);
        Floats<Width> x = place.get(args.input);
        IDM_UNROLL
        for (int i = 0; i < Width; i++) x.at[i] = idm_fma(base.at[i], product.at[i], x.at[i]);
        place.put(args.output, x);
    }
}

template <int Width>
__global__ void __launch_bounds__(block_threads)
    cross_backward_kernel(idm_cross_backward_args args) {
    const int64_t places = args.base.rows * (args.base.cols / Width);
    for (int64_t index = thread_index(); index < places; index += thread_count()) {
        const Place<Width> place(args.base, index);
        Floats<Width> base = place.get(args.base), g = place.get(args.gradient), sum = {};
        const Floats<Width> product = place.get(args.product);
        if (args.accumulates) sum = place.get(args.base_gradient);
        if (args.addend.data) {
            const Floats<Width> addend = place.get(args.addend);
            IDM_UNROLL
            for (int i = 0; i < Width; i++) g.at[i] += addend.at[i];
        }
        IDM_UNROLL
        for (int i = 0; i < Width; i++) {
            sum.at[i] = idm_fma(g.at[i], product.at[i], sum.at[i]);
            base.at[i] *= g.at[i];
        }
        place.put(args.gradient, g);
        place.put(args.product_gradient, base);
        place.put(args.base_gradient, sum);
    }
}

template <int Width>
__global__ void __launch_bounds__(block_threads) add_kernel(idm_add_args args) {
    const int64_t places = args.sum.rows * (args.sum.cols / Width);
    for (int64_t index = thread_index(); index < places; index += thread_count()) {
        const Place<Width> place(args.sum, index);
        Floats<Width> sum = place.get(args.terms[0]), gate = {};
        IDM_UNROLL
        for (int t = 1; t < IDM_MAX_ADDED; t++) {
            if (t >= args.count) continue;
            const Floats<Width> term = place.get(args.terms[t]);
            IDM_UNROLL
            for (int i = 0; i < Width; i++) sum.at[i] += term.at[i];
        }
        if (place.col < args.relu_cols) gate = place.get(args.gate);
        IDM_UNROLL
        for (int i = 0; i < Width; i++) {
            sum.at[i] = idm_end_sum(sum.at[i]);
            if (place.col + i < args.relu_cols) sum.at[i] = idm_gate(sum.at[i], gate.at[i]);
        }
        place.put(args.sum, sum);
    }
}

template <class... Matrices>
bool in_fours(const Matrices &...matrices) {
    return (... && ((matrices.cols | matrices.stride) % 4 == 0 &&
                    reinterpret_cast<uintptr_t>(matrices.data) % sizeof(Floats<4>) == 0));
}

} // namespace

void cross(idm_backend *backend, const idm_cross_args *args) {
    Gpu &gpu = enter(backend);
    const bool wide = in_fours(args->base, args->product, args->input, args->output);
    launch(gpu, "crossing features", wide ? cross_kernel<4> : cross_kernel<1>,
           striding_grid(gpu, args->base.rows * args->base.cols / (wide ? 4 : 1)), *args);
}

void cross_backward(idm_backend *backend, const idm_cross_backward_args *args) {
    Gpu &gpu = enter(backend);
    const bool wide = in_fours(args->base, args->product, args->addend, args->gradient,
                               args->product_gradient, args->base_gradient);
    launch(gpu, "crossing features backward",
           wide ? cross_backward_kernel<4> : cross_backward_kernel<1>,
           striding_grid(gpu, args->base.rows * args->base.cols / (wide ? 4 : 1)), *args);
}

void add_matrices(idm_backend *backend, const idm_add_args *args) {
    Gpu &gpu = enter(backend);
    bool wide = in_fours(args->sum, args->gate);
    for (int t = 0; t < args->count; t++) wide = wide && in_fours(args->terms[t]);
    launch(gpu, "adding gradients", wide ? add_kernel<4> : add_kernel<1>,
           striding_grid(gpu, args->sum.rows * args->sum.cols / (wide ? 4 : 1)), *args);
}

} // namespace idm
