/* A factorisation machine's sum over pairs. A team takes a sample, and each of its lanes takes some
 * columns down all of the vectors. */
#include "kernels/cuda/layers/layers.cuh"

namespace idm {
namespace {

template <int Width>
__global__ void __launch_bounds__(block_threads)
    pair_sum_kernel(idm_pair_sum_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t row = team.index; row < args.vectors.rows; row += team.count) {
        const float *vectors = idm_row_of(&args.vectors, row);
        const float sum = team.tree_over_columns<float, Width>(args.dim, [&](int64_t column) {
            Floats<Width> before = {}, pairs = {};
            IDM_UNROLL_BY_4
            for (int64_t at = column; at < args.vectors.cols; at += args.dim) {
                const Floats<Width> v = read_vector<Width>(vectors + at);
                IDM_UNROLL
                for (int i = 0; i < Width; i++) {
                    pairs.at[i] = idm_fma(v.at[i], before.at[i], pairs.at[i]);
                    before.at[i] += v.at[i];
                }
            }
            return pairs;
        });
        for (int64_t c = team.lane; c < args.output.cols; c += team.lanes)
            store(idm_row_of(&args.output, row) + c, sum);
    }
}

template <int Width>
__global__ void __launch_bounds__(block_threads)
    pair_sum_backward_kernel(idm_pair_sum_args args, int lane_bits) {
    const Team team(lane_bits);
    for (int64_t row = team.index; row < args.vectors.rows; row += team.count) {
        const float *vectors = idm_row_of(&args.vectors, row);
        float g = 0.0f;
        for (int64_t c = 0; c < args.output.cols; c++) g += read(idm_row_of(&args.output, row) + c);
        for (int column = team.lane * Width; column < args.dim; column += team.lanes * Width) {
            Floats<Width> all = {};
            IDM_UNROLL_BY_4
            for (int64_t at = column; at < args.vectors.cols; at += args.dim)
                all = SumFold<float, Width>::merge(all, read_vector<Width>(vectors + at));
            for (int64_t at = column; at < args.vectors.cols; at += args.dim) {
                Floats<Width> v = read_vector<Width>(vectors + at);
                IDM_UNROLL
                for (int i = 0; i < Width; i++) v.at[i] = idm_end_sum(g * (all.at[i] - v.at[i]));
                store_vector(idm_row_of(&args.gradient, row) + at, v);
            }
        }
    }
}

} // namespace

void pair_sum(idm_backend *backend, const idm_pair_sum_args *args) {
    Gpu &gpu = enter(backend);
    const bool wide = allow_fours(args->dim, args->vectors);
    const int lane_bits = lane_bits_for(args->dim, wide ? 4 : 1);
    launch(gpu, "summing pairs", wide ? pair_sum_kernel<4> : pair_sum_kernel<1>,
           striding_grid(gpu, args->vectors.rows << lane_bits), *args, lane_bits);
}

void pair_sum_backward(idm_backend *backend, const idm_pair_sum_args *args) {
    Gpu &gpu = enter(backend);
    const bool wide = allow_fours(args->dim, args->vectors, args->gradient);
    const int lane_bits = lane_bits_for(args->dim, wide ? 4 : 1);
    launch(gpu, "summing pairs backward",
           wide ? pair_sum_backward_kernel<4> : pair_sum_backward_kernel<1>,
           striding_grid(gpu, args->vectors.rows << lane_bits), *args, lane_bits);
}

} // namespace idm
