/* The CUDA backend, as C sees it. A build without CUDA has these too, and finds no device. */
#ifndef IDM_KERNELS_CUDA_CUDA_BACKEND_H
#define IDM_KERNELS_CUDA_CUDA_BACKEND_H

#include "kernels/backend.h"

IDM_BEGIN_C

/* The GPUs this process can use. When there is none, `why_not` says why. */
int idm_cuda_device_count(idm_error *why_not);

/* `stream` is a cudaStream_t that outlives the backend, or NULL for a new one. Fails with
 * IDM_ERR_INVALID if there is no such GPU, or this build has no code for it. */
IDM_NODISCARD idm_status idm_cuda_backend_create_on(int device, void *stream, idm_backend **out,
                                                    idm_error *error);

static inline IDM_NODISCARD idm_status idm_cuda_backend_create(int device, idm_backend **out,
                                                               idm_error *error) {
    return idm_cuda_backend_create_on(device, NULL, out, error);
}

IDM_END_C

#endif
