/* Collectives on backend memory, in the order of the backend's stream. */
#ifndef IDM_COMM_CHANNEL_H
#define IDM_COMM_CHANNEL_H

#include "comm/comm.h"
#include "kernels/backend.h"

IDM_BEGIN_C

typedef struct idm_channel idm_channel;

typedef struct idm_channel_ops {
    /* Collective. */
    void (*destroy)(idm_channel *channel);
    /* Local: makes room so that `exchange` of this many bytes allocates nothing. Each transfer
     * counts from its first sent byte to its last, and likewise what it receives. */
    idm_status (*reserve)(idm_channel *channel, int64_t bytes, idm_error *error);
    /* Collective, even for a rank whose backend has failed: `wait` reports that, and over NCCL on
     * all ranks. The extents are host memory, read before it returns. Fails with IDM_ERR_COMM only.
     */
    idm_status (*exchange)(idm_channel *channel, const idm_transfer *transfers, int count,
                           idm_error *error);
    /* See idm_channel_begin_exchange. */
    idm_status (*begin_exchange)(idm_channel *channel, const idm_transfer *transfers, int count,
                                 idm_error *error);
    /* Collective like `exchange`, for the nondeterministic mode: the comm's all_reduce, which needs
     * room reserved for its values. */
    idm_status (*all_reduce)(idm_channel *channel, float *values, int64_t count, idm_error *error);
    /* Local: the backend's `synchronize`, whose failure names the rank that met it. */
    idm_status (*wait)(idm_channel *channel, idm_error *error);
} idm_channel_ops;

/* An implementation's own struct begins with this one. It borrows `comm` and `backend`. */
struct idm_channel {
    const idm_channel_ops *ops;
    const char *name; /* "mpi" or "nccl" */
    idm_comm *comm;
    idm_backend *backend;
};

/* `exchange` in two halves, under the rules of the comm's `begin_exchange`. On a GPU the first half
 * does it all, since other streams work meanwhile. */
IDM_NODISCARD idm_status idm_channel_begin_exchange(idm_channel *channel,
                                                    const idm_transfer *transfers, int count,
                                                    idm_error *error);
void idm_channel_advance(idm_channel *channel);
IDM_NODISCARD idm_status idm_channel_end_exchange(idm_channel *channel, idm_error *error);

/* Local: moves the bytes with `comm`, through pinned memory unless the backend is the host. */
IDM_NODISCARD idm_status idm_host_channel_create(idm_comm *comm, idm_backend *backend,
                                                 idm_channel **out, idm_error *error);

/* Local: loads NCCL. If it cannot, `why_not` says why. */
bool idm_nccl_available(idm_error *why_not);

/* Collective, with one status on all ranks: NCCL on the CUDA backend's stream, started
 * by `comm`. If NCCL cannot start, the backend is as sound as before. */
IDM_NODISCARD idm_status idm_nccl_channel_create(idm_comm *comm, idm_backend *backend,
                                                 idm_channel **out, idm_error *error);

IDM_END_C

#endif
