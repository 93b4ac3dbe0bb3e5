/* The sums that several layers need, and the table of the layers' kernels. */
#include "kernels/cuda/layers/layers.cuh"

namespace idm {
namespace {

/* A thread per column of a block of samples. */
__global__ void __launch_bounds__(block_threads)
    block_sums_kernel(idm_matrix terms, idm_matrix factors, float *block_sums) {
    const int64_t count = idm_ceil_div(terms.rows, IDM_BLOCK) * terms.cols;
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const int64_t first = i / terms.cols * IDM_BLOCK, col = i % terms.cols;
        const int64_t end = idm_min(first + IDM_BLOCK, terms.rows);
        const int64_t factor_col = factors.data ? col % factors.cols : 0;
        float sum = 0.0f;
        IDM_UNROLL_BY_4
        for (int64_t s = first; s < end; s++) {
            const float factor = factors.data ? read(idm_row_of(&factors, s) + factor_col) : 1.0f;
            sum = idm_fma(read(idm_row_of(&terms, s) + col), factor, sum);
        }
        store(block_sums + i, sum);
    }
}

/* A thread per result, eight blocks at a time. */
__global__ void __launch_bounds__(block_threads)
    join_blocks_kernel(const float *block_sums, int64_t blocks, idm_matrix out) {
    using Fold = SumFold<float, 1>;
    const int64_t count = out.rows * out.cols;
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        Floats<1> parked[IDM_ROOT_LEVEL], sum = {};
        Tree<Fold> tree(parked);
        for (int64_t first = 0; first < blocks; first += 8) {
            Floats<1> leaves[8] = {};
            IDM_UNROLL
            for (int k = 0; k < 8; k++)
                if (first + k < blocks)
                    leaves[k] = read_vector<1>(block_sums + (first + k) * count + i);
            if (first > 0) tree.park(sum, idm_lowest_bit(static_cast<uint64_t>(first) / 8));
            sum = complete_tree<Fold>(leaves);
        }
        store_vector(idm_row_of(&out, i / out.cols) + i % out.cols, Fold::end(tree.close(sum)));
    }
}

/* A thread block per sample, and a team per dot. */
template <int Width>
__global__ void __launch_bounds__(block_threads) dots_kernel(DotsArgs args, int lane_bits) {
    const Team team(lane_bits);
    const int64_t s = blockIdx.x;
    const int length = args.lengths ? read(args.lengths + s) : args.places;
    for (int i = first_item() >> lane_bits; i < args.heads * length;
         i += item_step() >> lane_bits) {
        const int head = i / length, j = i - head * length;
        const float dot =
            team.dot<Width>(idm_row_of(&args.left, s) + int64_t{j} * args.dim,
                            idm_row_of(&args.right, s) + int64_t{head} * args.dim, args.dim);
        if (team.lane == 0) store(idm_row_of(&args.dots, s) + int64_t{head} * args.places + j, dot);
    }
}

} // namespace

void sum_over_samples(Gpu &gpu, const idm_matrix &terms, const idm_matrix &factors,
                      const idm_matrix &out, float *block_sums) {
    const char *step = "summing a layer's gradient";
    const int64_t blocks = idm_ceil_div(terms.rows, IDM_BLOCK);
    launch(gpu, step, block_sums_kernel, striding_grid(gpu, blocks * terms.cols), terms, factors,
           block_sums);
    launch(gpu, step, join_blocks_kernel, striding_grid(gpu, terms.cols), block_sums, blocks, out);
}

void vector_dots(Gpu &gpu, const DotsArgs &args) {
    const bool wide = allow_fours(args.dim, args.left, args.right);
    const int lane_bits = lane_bits_for(args.dim, wide ? 4 : 1);
    launch(gpu, "a layer's dot products", wide ? dots_kernel<4> : dots_kernel<1>,
           sample_grid(args.left.rows, int64_t{args.heads} * args.places << lane_bits), args,
           lane_bits);
}

const idm_layer_ops *layer_ops() {
    static const idm_layer_ops ops = {
        norm_scratch,      norm, norm_backward, set_step,          dropout,   pair_sum,
        pair_sum_backward, mix,  mix_backward,  attention_scratch, attention, attention_backward};
    return &ops;
}

} // namespace idm
