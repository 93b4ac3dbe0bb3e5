/* What one rank computes and communicates with. None of it changes a bit. */
#ifndef IDM_DEVICE_DEVICE_H
#define IDM_DEVICE_DEVICE_H

#include "base/threads.h"
#include "comm/channel.h"

/* The words of the command line; NULL and 0 mean auto. */
typedef struct idm_device_request {
    const char *device, *isa, *comm;
    int threads;
} idm_device_request;

/* What the ranks know of each other. */
typedef struct idm_peer {
    char host_name[72];
    char description[128], identity[40];
    int host, threads;
    bool is_host, has_nccl;
    int64_t available_bytes; /* less those kept for NCCL */
} idm_peer;

typedef struct idm_device {
    idm_comm *comm; /* borrowed */
    idm_threads *threads;
    idm_backend *backend;
    int gpu; /* the number of the backend's, if it has one */
    idm_channel *channel;
    idm_peer *peers; /* by rank */
    bool alone; /* one rank, and no transport was asked for by name that it should go through */
    idm_error warning; /* the same on all ranks, or empty */
} idm_device;

/* Collective, with one status on all ranks. Close it even if this fails. */
IDM_NODISCARD idm_status idm_device_open(idm_comm *comm, const idm_device_request *request,
                                         idm_device *device, idm_error *error);
void idm_device_close(idm_device *device);

/* Collective: waits for the queued work, and agrees on its status, or else on `status`. */
IDM_NODISCARD idm_status idm_sync_and_agree(const idm_device *device, idm_status status,
                                            idm_error *error);

/* The part of a GPU's `bytes` that is kept for NCCL's buffers, which can take 3 to 4 GB. */
static inline int64_t idm_nccl_allowance(int64_t bytes) {
    return idm_min(bytes / 8, (int64_t)4 << 30);
}

/* The index of `word` among the NULL-ended `choices`, the first of which is the default. */
IDM_NODISCARD idm_status idm_choose(const char *option, const char *word,
                                    const char *const *choices, int *index, idm_error *error);

#endif
