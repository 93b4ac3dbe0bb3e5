/* The CUDA backend's arrays that keep their contents as they grow. */
#ifndef IDM_KERNELS_CUDA_GROWING_CUH
#define IDM_KERNELS_CUDA_GROWING_CUH

#include "kernels/cuda/gpu.cuh"

namespace idm {

bool extend(idm_backend *backend, idm_growing *array, int64_t bytes);
void release_growing(idm_backend *backend, idm_growing *array);

} // namespace idm

#endif
