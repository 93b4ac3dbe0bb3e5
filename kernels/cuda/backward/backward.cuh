/* The GPU's gradients, from segments back to rows. */
#ifndef IDM_KERNELS_CUDA_BACKWARD_BACKWARD_CUH
#define IDM_KERNELS_CUDA_BACKWARD_BACKWARD_CUH

#include "kernels/cuda/ops.cuh"

namespace idm {

void group_bags(idm_backend *backend, const idm_group_bags_args *args, void *scratch);
void group_keys(idm_backend *backend, const idm_group_keys_args *args, void *scratch);
void reduce(idm_backend *backend, const idm_reduce_args *args, void *scratch);
void spread(idm_backend *backend, const idm_spread_args *args, void *scratch);
void scatter(idm_backend *backend, const idm_scatter_args *args, void *scratch);

int64_t spread_scratch(const idm_bags &bags, const idm_shards &shards);
int64_t scatter_scratch(idm_backend *backend, const idm_bags *bags, const idm_shards *shards);
int64_t group_scratch(Gpu &gpu, int64_t bags, int64_t terms);
int64_t reduce_scratch(int64_t terms, int64_t max_dim);

} // namespace idm

#endif
