/* The CUDA backend in a build without CUDA. */
#include "base/error.h"
#include "kernels/cuda/cuda_backend.h"

static idm_status refuse(idm_error *error) {
    return idm_fail(error, IDM_ERR_INVALID, "this build has no CUDA; build again where nvcc is");
}

int idm_cuda_device_count(idm_error *why_not) {
    refuse(why_not);
    return 0;
}

idm_status idm_cuda_backend_create_on(int device, void *stream, idm_backend **out,
                                      idm_error *error) {
    (void)device, (void)stream;
    *out = NULL;
    return refuse(error);
}
