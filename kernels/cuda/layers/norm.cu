/* Layer norm. A team takes a row, which the L1 cache holds between its passes. */
#include "kernels/cuda/layers/layers.cuh"

namespace idm {
namespace {

template <int Width>
__global__ void __launch_bounds__(block_threads) norm_kernel(idm_norm_args args, int lane_bits) {
    const Team team(lane_bits);
    const int64_t cols = args.input.cols;
    const float count = static_cast<float>(cols);
    for (int64_t row = team.index; row < args.input.rows; row += team.count) {
        const float *x = idm_row_of(&args.input, row);
        const float mean = team.tree_over_columns<float, Width>(cols, [&](int64_t c) {
            return read_vector<Width>(x + c);
        }) / count;
        const float squares = team.tree_over_columns<float, Width>(cols, [&](int64_t c) {
            Floats<Width> d = read_vector<Width>(x + c);
            IDM_UNROLL
            for (float &value : d.at) value = (value - mean) * (value - mean);
            return d;
        });
        const float scale = idm_norm_factor(squares, count);
        if (team.lane == 0) store(idm_row_of(&args.scales, row), scale);
        for (int64_t c = int64_t{team.lane} * Width; c < cols; c += int64_t{team.lanes} * Width) {
            Floats<Width> z = read_vector<Width>(x + c), y = read_vector<Width>(args.bias + c);
            const Floats<Width> gain = read_vector<Width>(args.gain + c);
            IDM_UNROLL
            for (int i = 0; i < Width; i++) {
                z.at[i] = idm_canonical((z.at[i] - mean) * scale);
                y.at[i] = idm_relu(idm_fma(z.at[i], gain.at[i], y.at[i]));
            }
            store_vector(idm_row_of(&args.normalized, row) + c, z);
            store_vector(idm_row_of(&args.output, row) + c, y);
        }
    }
}

template <int Width>
IDM_DEVICE Floats<Width> times(Floats<Width> values, const float *factors) {
    const Floats<Width> other = read_vector<Width>(factors);
    IDM_UNROLL
    for (int i = 0; i < Width; i++) values.at[i] *= other.at[i];
    return values;
}

template <int Width>
__global__ void __launch_bounds__(block_threads)
    norm_backward_kernel(idm_norm_args args, int lane_bits) {
    const Team team(lane_bits);
    const int64_t cols = args.input.cols;
    const float count = static_cast<float>(cols);
    for (int64_t row = team.index; row < args.input.rows; row += team.count) {
        const float *g = idm_row_of(&args.output, row), *z = idm_row_of(&args.normalized, row);
        const auto gained = [&](int64_t c) {
            return times(read_vector<Width>(g + c), args.gain + c);
        };
        const float mean = team.tree_over_columns<float, Width>(cols, gained) / count;
        const float slope = team.tree_over_columns<float, Width>(cols, [&](int64_t c) {
            return times(gained(c), z + c);
        }) / count;
        const float scale = read(idm_row_of(&args.scales, row));
        for (int64_t c = int64_t{team.lane} * Width; c < cols; c += int64_t{team.lanes} * Width) {
            Floats<Width> h = gained(c);
            const Floats<Width> normalized = read_vector<Width>(z + c);
            IDM_UNROLL
            for (int i = 0; i < Width; i++)
                h.at[i] = idm_canonical(scale * idm_fma(-slope, normalized.at[i], h.at[i] - mean));
            store_vector(idm_row_of(&args.input, row) + c, h);
        }
    }
}

using NormKernel = void(idm_norm_args, int);

void launch_rows(Gpu &gpu, const char *step, NormKernel *narrow, NormKernel *wide,
                 const idm_norm_args &args) {
    const bool fours = allow_fours(args.input.cols, args.input, args.normalized, args.output) &&
                       allows_vectors(args.gain, 0) && allows_vectors(args.bias, 0);
    const int lane_bits = lane_bits_for(args.input.cols, fours ? 4 : 1);
    launch(gpu, step, fours ? wide : narrow, striding_grid(gpu, args.input.rows << lane_bits), args,
           lane_bits);
}

} // namespace

int64_t norm_scratch(idm_backend * /*backend*/, int64_t rows, int64_t cols) {
    return idm_ceil_div(rows, IDM_BLOCK) * cols * IDM_SIZE_OF(float);
}

void norm(idm_backend *backend, const idm_norm_args *args) {
    launch_rows(enter(backend), "a layer norm", norm_kernel<1>, norm_kernel<4>, *args);
}

void norm_backward(idm_backend *backend, const idm_norm_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const int64_t cols = args->input.cols;
    float *block_sums = static_cast<float *>(scratch);
    launch_rows(gpu, "a layer norm backward", norm_backward_kernel<1>, norm_backward_kernel<4>,
                *args);
    sum_over_samples(gpu, args->output, args->normalized, {args->gain_gradient, 1, cols, cols},
                     block_sums);
    sum_over_samples(gpu, args->output, {}, {args->bias_gradient, 1, cols, cols}, block_sums);
}

} // namespace idm
