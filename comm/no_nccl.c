/* The NCCL channel in a build without CUDA. */
#include "base/error.h"
#include "comm/channel.h"

bool idm_nccl_available(idm_error *why_not) {
    idm_describe(why_not, "this build has no CUDA; build again where nvcc is");
    return false;
}

idm_status idm_nccl_channel_create(idm_comm *comm, idm_backend *backend, idm_channel **out,
                                   idm_error *error) {
    (void)comm, (void)backend;
    *out = NULL;
    (void)idm_nccl_available(error);
    return IDM_ERR_INVALID;
}
