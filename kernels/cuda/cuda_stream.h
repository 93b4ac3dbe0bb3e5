/* What a transport needs in order to work on a CUDA backend's stream. */
#ifndef IDM_KERNELS_CUDA_CUDA_STREAM_H
#define IDM_KERNELS_CUDA_CUDA_STREAM_H

#include "kernels/backend.h"

IDM_BEGIN_C

/* Makes the backend's GPU the calling thread's current one. `synchronize` reports a failure. */
void idm_cuda_make_current(idm_backend *backend);

/* Whether `synchronize` would have to wait. */
bool idm_cuda_is_busy(idm_backend *backend);

IDM_END_C

#endif
