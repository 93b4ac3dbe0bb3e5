/* The backend's key ops. */
#ifndef IDM_KERNELS_CUDA_KEYS_CUH
#define IDM_KERNELS_CUDA_KEYS_CUH

#include "kernels/key_ops.h"

namespace idm {

const idm_key_ops *key_ops();

} // namespace idm

#endif
