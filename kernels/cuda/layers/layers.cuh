/* The GPU's kernels of kernels/layer_ops.h, and what they share. */
#ifndef IDM_KERNELS_CUDA_LAYERS_LAYERS_CUH
#define IDM_KERNELS_CUDA_LAYERS_LAYERS_CUH

#include "kernels/common/layers.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {

const idm_layer_ops *layer_ops();

int64_t norm_scratch(idm_backend *backend, int64_t rows, int64_t cols);
void norm(idm_backend *backend, const idm_norm_args *args);
void norm_backward(idm_backend *backend, const idm_norm_args *args, void *scratch);
void set_step(idm_backend *backend, int64_t *to, int64_t step);
void dropout(idm_backend *backend, const idm_dropout_args *args);
void pair_sum(idm_backend *backend, const idm_pair_sum_args *args);
void pair_sum_backward(idm_backend *backend, const idm_pair_sum_args *args);
void mix(idm_backend *backend, const idm_mix_args *args);
void mix_backward(idm_backend *backend, const idm_mix_args *args);
int64_t attention_scratch(idm_backend *backend, idm_attention_shape shape);
void attention(idm_backend *backend, const idm_attention_args *args, void *scratch);
void attention_backward(idm_backend *backend, const idm_attention_args *args, void *scratch);

/* out[r][c] is the sum over samples s of terms[s][r * out.cols + c] * factors[s][c], where factors
 * with no data are ones. `block_sums` has room for a row of the terms for each block. */
void sum_over_samples(Gpu &gpu, const idm_matrix &terms, const idm_matrix &factors,
                      const idm_matrix &out, float *block_sums);

/* dots[s][head * places + j] is the dot of vector j of left[s] with vector `head` of right[s], for
 * each j below the sample's length. `left` has `places` vectors of `dim`. */
struct DotsArgs {
    idm_matrix left, right, dots;
    int dim, places, heads;
    const int32_t *lengths; /* or null */
};

void vector_dots(Gpu &gpu, const DotsArgs &args);

/* The grid of a kernel that gives each sample a thread block, whose threads stride over `items`. */
inline Grid sample_grid(int64_t samples, int64_t items) {
    return {samples, static_cast<int>(idm_min(idm_round_up(items, warp_lanes), block_threads))};
}

IDM_DEVICE int first_item() { return static_cast<int>(threadIdx.x); }
IDM_DEVICE int item_step() { return static_cast<int>(blockDim.x); }

/* Whether every row, and every vector of `dim` in it, can move four values at a time. */
template <class... Matrices>
bool allow_fours(int64_t dim, const Matrices &...matrices) {
    return dim % 4 == 0 && (... && allows_vectors(matrices.data, matrices.stride));
}

} // namespace idm

#endif
