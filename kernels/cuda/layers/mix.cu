/* Sums of a sample's vectors by the softmax of their scores. The short chains over a head's scores
 * take a thread each; the kernels that touch the vectors give each sample a thread block. */
#include "kernels/cuda/layers/layers.cuh"

namespace idm {
namespace {

/* There are few heads, so small thread blocks spread them over more multiprocessors. */
constexpr int head_threads = 64;

struct Mixing : idm_mix_args {
    int places, heads;

    explicit Mixing(const idm_mix_args &args)
        : idm_mix_args(args), places(static_cast<int>(args.vectors.cols / args.dim)),
          heads(static_cast<int>(args.output.cols / args.dim)) {}

    IDM_DEVICE int length(int64_t row) const { return lengths ? read(lengths + row) : places; }
    Grid head_grid() const {
        return {idm_ceil_div(vectors.rows * heads, head_threads), head_threads};
    }
};

__global__ void __launch_bounds__(head_threads) softmax_kernel(Mixing m) {
    const int64_t row = thread_index() / m.heads, first = thread_index() % m.heads * m.places;
    if (row >= m.vectors.rows) return;
    const float *scores = idm_row_of(&m.scores, row) + first;
    const int length = m.length(row);
    float most = read_if(length > 0, scores), sum = 0.0f;
    for (int j = 0; j < length; j++) most = read(scores + j) > most ? read(scores + j) : most;
    for (int j = 0; j < length; j++) sum += idm_softmax_exp(read(scores + j) - most);
    for (int j = 0; j < length; j++)
        store(idm_row_of(&m.shares, row) + first + j,
              idm_canonical(idm_softmax_exp(read(scores + j) - most) / sum));
}

/* Turns the dots of the output's gradient with the vectors into the scores' gradient. */
__global__ void __launch_bounds__(head_threads) softmax_backward_kernel(Mixing m) {
    const int64_t row = thread_index() / m.heads, first = thread_index() % m.heads * m.places;
    if (row >= m.vectors.rows) return;
    const float *shares = idm_row_of(&m.shares, row) + first;
    float *dots = idm_row_of(&m.scores, row) + first, mean = 0.0f;
    const int length = m.length(row);
    for (int j = 0; j < length; j++) mean = idm_fma(read(shares + j), dots[j], mean);
    for (int j = 0; j < length; j++) dots[j] = idm_end_sum(read(shares + j) * (dots[j] - mean));
}

/* The ended chain over k of factors[k * factor_step] * rows[k * dim], in Width columns. */
template <int Width>
IDM_DEVICE Floats<Width> weighted_sum(const float *factors, int factor_step, const float *rows,
                                      int64_t dim, int count) {
    using Fold = SumFold<float, Width>;
    Floats<Width> sum = {};
    IDM_UNROLL_BY_4
    for (int64_t k = 0; k < count; k++)
        sum = Fold::step(sum, read(factors + k * factor_step), read_vector<Width>(rows + k * dim));
    return Fold::end(sum);
}

template <int Width>
__global__ void __launch_bounds__(block_threads) mix_kernel(Mixing m) {
    const int64_t row = blockIdx.x;
    const int dim = static_cast<int>(m.dim), length = m.length(row);
    for (int at = first_item() * Width; at < m.heads * dim; at += item_step() * Width)
        store_vector(idm_row_of(&m.output, row) + at,
                     weighted_sum<Width>(idm_row_of(&m.shares, row) + int64_t{at / dim} * m.places,
                                         1, idm_row_of(&m.vectors, row) + at % dim, dim, length));
}

template <int Width>
__global__ void __launch_bounds__(block_threads) mix_backward_kernel(Mixing m) {
    const int64_t row = blockIdx.x;
    const int dim = static_cast<int>(m.dim), length = m.length(row);
    for (int at = first_item() * Width; at < length * dim; at += item_step() * Width) {
        Floats<Width> sum =
            weighted_sum<Width>(idm_row_of(&m.shares, row) + at / dim, m.places,
                                idm_row_of(&m.output, row) + at % dim, dim, m.heads);
        if (m.gates) {
            const Floats<Width> gate = read_vector<Width>(idm_row_of(&m.vectors, row) + at);
            IDM_UNROLL
            for (int i = 0; i < Width; i++) sum.at[i] = idm_gate(sum.at[i], gate.at[i]);
        }
        store_vector(idm_row_of(&m.gradient, row) + at, sum);
    }
}

} // namespace

void mix(idm_backend *backend, const idm_mix_args *args) {
    Gpu &gpu = enter(backend);
    const Mixing m(*args);
    const bool wide = allow_fours(m.dim, m.vectors, m.output);
    launch(gpu, "a softmax", softmax_kernel, m.head_grid(), m);
    launch(gpu, "mixing vectors", wide ? mix_kernel<4> : mix_kernel<1>,
           sample_grid(m.vectors.rows, m.output.cols / (wide ? 4 : 1)), m);
}

void mix_backward(idm_backend *backend, const idm_mix_args *args) {
    Gpu &gpu = enter(backend);
    const Mixing m(*args);
    const bool wide = allow_fours(m.dim, m.vectors, m.output, m.gradient);
    vector_dots(gpu, {m.vectors, m.output, m.scores, static_cast<int>(m.dim), m.places, m.heads,
                      m.lengths});
    launch(gpu, "a softmax backward", softmax_backward_kernel, m.head_grid(), m);
    launch(gpu, "mixing vectors backward", wide ? mix_backward_kernel<4> : mix_backward_kernel<1>,
           sample_grid(m.vectors.rows, m.vectors.cols / (wide ? 4 : 1)), m);
}

} // namespace idm
