/* The scores of a history's keys. A thread block takes a sample, and only the keys that it really
 * has. In the three products a thread holds a tile of sums, whose columns are adjacent in memory,
 * and folds the query into the weights as it loads them. */
#include "kernels/cuda/layers/layers.cuh"

namespace idm {
namespace {

constexpr int tile_rows = 4;

struct Attending : idm_attention_args {
    int dim, units;
    float *transposed;      /* the weight, as [column][unit] */
    idm_matrix of_folded;   /* each sample's gradient of its folded weights, as [unit][column] */
    idm_matrix score_terms; /* each sample's term of the gradient of the score's weight */
    float *block_sums;

    Attending(const idm_attention_args &args, idm_attention_shape shape, Scratch &scratch)
        : idm_attention_args(args), dim(static_cast<int>(shape.dim)),
          units(static_cast<int>(shape.units)) {
        const int64_t half = shape.dim * shape.units;
        transposed = scratch.take<float>(2 * half);
        of_folded = {scratch.take<float>(shape.rows * half), shape.rows, half, half};
        score_terms = {scratch.take<float>(shape.rows * units), shape.rows, units, units};
        block_sums = scratch.take<float>(idm_ceil_div(shape.rows, IDM_BLOCK) * half);
    }
};

/* For each of the thread's tiles of a matrix of `rows` by `cols`: starts the sums at `start(row,
 * col)`, chains `left(row, k) * right(k, col)` over the depth, and gives them to `finish(row, col,
 * sums)`. A tile's spare rows repeat the last. */
template <int Width, class Start, class Left, class Right, class Finish>
IDM_DEVICE void multiply_tiles(int rows, int cols, int depth, Start start, Left left, Right right,
                               Finish finish) {
    const int across = cols / Width, tiles = (rows + tile_rows - 1) / tile_rows * across;
    for (int tile = first_item(); tile < tiles; tile += item_step()) {
        const int first = tile / across * tile_rows, col = tile % across * Width;
        int row[tile_rows];
        Floats<Width> sums[tile_rows];
        IDM_UNROLL
        for (int r = 0; r < tile_rows; r++) {
            row[r] = first + r < rows ? first + r : rows - 1;
            sums[r] = start(row[r], col);
        }
        IDM_UNROLL_BY_4
        for (int k = 0; k < depth; k++) {
            const Floats<Width> columns = right(k, col);
            IDM_UNROLL
            for (int r = 0; r < tile_rows; r++)
                sums[r] = SumFold<float, Width>::step(sums[r], left(row[r], k), columns);
        }
        IDM_UNROLL
        for (int r = 0; r < tile_rows; r++)
            if (first + r < rows) finish(first + r, col, sums[r]);
    }
}

Grid tile_grid(int64_t samples, int64_t rows, int64_t cols, bool wide) {
    return sample_grid(samples, idm_ceil_div(rows, tile_rows) * (cols / (wide ? 4 : 1)));
}

__global__ void __launch_bounds__(block_threads) transpose_kernel(Attending a) {
    for (int64_t i = thread_index(); i < int64_t{2} * a.dim * a.units; i += thread_count())
        store(a.transposed + i, read(idm_row_of(&a.weight, i % a.units) + i / a.units));
}

template <int Width>
__global__ void __launch_bounds__(block_threads) hidden_kernel(Attending a) {
    const int64_t s = blockIdx.x;
    const float *query = idm_row_of(&a.queries, s), *keys = idm_row_of(&a.keys, s);
    multiply_tiles<Width>(
        read(a.lengths + s), a.units, a.dim,
        [&](int, int h) { return read_vector<Width>(idm_row_of(&a.starts, s) + h); },
        [&](int j, int c) { return read(keys + int64_t{j} * a.dim + c); },
        [&](int c, int h) {
            return SumFold<float, Width>::step(
                read_vector<Width>(a.transposed + int64_t{c} * a.units + h), read(query + c),
                read_vector<Width>(a.transposed + int64_t{a.dim + c} * a.units + h));
        },
        [&](int j, int h, Floats<Width> sums) {
            IDM_UNROLL
            for (float &value : sums.at) value = idm_relu(value);
            store_vector(idm_row_of(&a.hidden, s) + int64_t{j} * a.units + h, sums);
        });
}

/* A thread takes a hidden unit down the keys, and replaces its values by their gated gradients. */
__global__ void __launch_bounds__(block_threads) gate_kernel(Attending a) {
    const int64_t s = blockIdx.x;
    const int length = read(a.lengths + s);
    for (int h = first_item(); h < a.units; h += item_step()) {
        const float weight = read(a.score_weight + h);
        float *hidden = idm_row_of(&a.hidden, s) + h, of_start = 0.0f, of_weight = 0.0f;
        for (int first = 0; first < length; first += rows_in_flight) {
            float y[rows_in_flight] = {};
            IDM_UNROLL
            for (int i = 0; i < rows_in_flight; i++)
                if (first + i < length) y[i] = load(hidden + int64_t{first + i} * a.units);
            IDM_UNROLL
            for (int i = 0; i < rows_in_flight; i++) {
                if (first + i >= length) continue;
                const float g = read(idm_row_of(&a.scores, s) + first + i),
                            e = idm_gate(g * weight, y[i]);
                of_weight = idm_fma(g, y[i], of_weight);
                of_start += e;
                store(hidden + int64_t{first + i} * a.units, e);
            }
        }
        store(idm_row_of(&a.starts, s) + h, idm_end_sum(of_start));
        store(idm_row_of(&a.score_terms, s) + h, of_weight);
    }
}

/* The gradients of the keys and of the folded weights. */
template <int Width>
__global__ void __launch_bounds__(block_threads, 2) products_backward_kernel(Attending a) {
    const int64_t s = blockIdx.x;
    const int length = read(a.lengths + s);
    const float *query = idm_row_of(&a.queries, s), *gated = idm_row_of(&a.hidden, s);
    float *of_keys = idm_row_of(&a.key_gradient, s);
    multiply_tiles<Width>(
        length, a.dim, a.units,
        [&](int j, int c) { return load_vector<Width>(of_keys + int64_t{j} * a.dim + c); },
        [&](int j, int h) { return read(gated + int64_t{j} * a.units + h); },
        [&](int h, int c) {
            const float *weights = idm_row_of(&a.weight, h) + c;
            Floats<Width> folded = read_vector<Width>(weights);
            const Floats<Width> q = read_vector<Width>(query + c),
                                w = read_vector<Width>(weights + a.dim);
            IDM_UNROLL
            for (int i = 0; i < Width; i++) folded.at[i] = idm_fma(q.at[i], w.at[i], folded.at[i]);
            return folded;
        },
        [&](int j, int c, const Floats<Width> &sums) {
            store_vector(of_keys + int64_t{j} * a.dim + c, SumFold<float, Width>::end(sums));
        });
    multiply_tiles<Width>(
        a.units, a.dim, length, [](int, int) { return Floats<Width>{}; },
        [&](int h, int j) { return read(gated + int64_t{j} * a.units + h); },
        [&](int j, int c) {
            return read_vector<Width>(idm_row_of(&a.keys, s) + int64_t{j} * a.dim + c);
        },
        [&](int h, int c, const Floats<Width> &sums) {
            store_vector(idm_row_of(&a.of_folded, s) + int64_t{h} * a.dim + c, sums);
        });
}

__global__ void __launch_bounds__(block_threads) query_gradient_kernel(Attending a) {
    const int64_t s = blockIdx.x;
    for (int c = first_item(); c < a.dim; c += item_step()) {
        float sum = 0.0f;
        IDM_UNROLL_BY_4
        for (int h = 0; h < a.units; h++)
            sum = idm_fma(read(idm_row_of(&a.of_folded, s) + int64_t{h} * a.dim + c),
                          read(idm_row_of(&a.weight, h) + a.dim + c), sum);
        store(idm_row_of(&a.query_gradient, s) + c, idm_end_sum(sum));
    }
}

} // namespace

int64_t attention_scratch(idm_backend * /*backend*/, idm_attention_shape shape) {
    Scratch scratch;
    const Attending counted({}, shape, scratch);
    return scratch.used();
}

void attention(idm_backend *backend, const idm_attention_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const char *step = "attention";
    const idm_attention_shape shape = idm_attention_shape_of(args);
    Scratch arrays(scratch);
    const Attending a(*args, shape, arrays);
    const bool wide = allow_fours(a.units, a.starts, a.hidden);
    launch(gpu, step, transpose_kernel, striding_grid(gpu, 2 * shape.dim * shape.units), a);
    launch(gpu, step, wide ? hidden_kernel<4> : hidden_kernel<1>,
           tile_grid(shape.rows, shape.max_length, shape.units, wide), a);
    const idm_matrix score_weight = {const_cast<float *>(a.score_weight), shape.rows, shape.units,
                                     0};
    vector_dots(gpu, {a.hidden, score_weight, a.scores, a.units, static_cast<int>(shape.max_length),
                      1, a.lengths});
}

void attention_backward(idm_backend *backend, const idm_attention_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const char *step = "attention backward";
    const idm_attention_shape shape = idm_attention_shape_of(args);
    Scratch arrays(scratch);
    const Attending a(*args, shape, arrays);
    const bool wide = allow_fours(a.dim, a.queries, a.keys, a.weight, a.key_gradient);
    launch(gpu, step, gate_kernel, sample_grid(shape.rows, shape.units), a);
    launch(gpu, step, wide ? products_backward_kernel<4> : products_backward_kernel<1>,
           tile_grid(shape.rows, idm_max(shape.max_length, shape.units), shape.dim, wide), a);
    launch(gpu, step, query_gradient_kernel, sample_grid(shape.rows, shape.dim), a);

    idm_matrix half = {a.weight_gradient.data, shape.units, shape.dim, a.weight_gradient.stride};
    sum_over_samples(gpu, a.of_folded, {}, half, a.block_sums);
    half.data += shape.dim;
    sum_over_samples(gpu, a.of_folded, a.queries, half, a.block_sums);
    sum_over_samples(gpu, a.score_terms, {}, {a.score_weight_gradient, 1, shape.units, shape.units},
                     a.block_sums);
}

} // namespace idm
