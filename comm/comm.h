/* Collectives on host memory. But for the nondeterministic mode's all_reduce, they compute no
 * float. Every rank calls them in the same order. */
#ifndef IDM_COMM_COMM_H
#define IDM_COMM_COMM_H

#include <stdbool.h>
#include <stdint.h>

#include "idembed/comm.h"

IDM_BEGIN_C

typedef struct idm_extent {
    int64_t first, count;
} idm_extent;

/* One array's share of an all-to-all: rank r gets the elements sends[r] of `send`, and what it
 * sends lands on receives[r] of `receive`. Both sides know the count, which may be 0 or pass 2 GiB.
 * Sent extents may overlap each other. A rank's extents for itself may be the very same memory. */
typedef struct idm_transfer {
    const void *send;
    const idm_extent *sends;
    void *receive;
    const idm_extent *receives;
    int64_t element_size;
} idm_transfer;

enum { IDM_MAX_TRANSFERS = 12 };

typedef struct idm_comm_ops {
    void (*destroy)(idm_comm *comm);
    /* One all-to-all that carries up to IDM_MAX_TRANSFERS arrays. */
    idm_status (*exchange)(idm_comm *comm, const idm_transfer *transfers, int count,
                           idm_error *error);
    /* The same in two halves, with one under way at a time. Until its end the extents and the sent
     * elements stay as they are, and other collectives may pass it. MPI moves bytes only inside its
     * calls, so `advance`, which is local and never waits, should be called now and then. */
    idm_status (*begin_exchange)(idm_comm *comm, const idm_transfer *transfers, int count,
                                 idm_error *error);
    void (*advance)(idm_comm *comm);
    idm_status (*end_exchange)(idm_comm *comm, idm_error *error);
    /* `all` receives `bytes`, below 2 GiB, from each rank, in rank order. */
    idm_status (*all_gather)(idm_comm *comm, const void *mine, void *all, int64_t bytes,
                             idm_error *error);
    idm_status (*broadcast)(idm_comm *comm, void *data, int64_t bytes, int root, idm_error *error);
    /* Replaces each value by its minimum over the ranks. */
    idm_status (*minimum)(idm_comm *comm, int64_t *values, int count, idm_error *error);
    /* Replaces each value by its sum over the ranks, in whatever order the transport likes. */
    idm_status (*all_reduce)(idm_comm *comm, float *values, int64_t count, idm_error *error);
} idm_comm_ops;

/* An implementation's own struct begins with this one. */
struct idm_comm {
    const idm_comm_ops *ops;
    int rank, size;
    int local_rank, local_size; /* among the ranks on this host */
    int host;                   /* the lowest rank on this host */
    /* So far, here and on its channels: one for each call of an op, whatever its size, and the
     * bytes that exchanges sent to other ranks. */
    int64_t collectives, sent_bytes;
    struct idm_watch *watch; /* NULL in a group of one */
};

/* What a rank is doing, for the notices about late ranks. The first three may take as long as a
 * pipe or a disk does, so a rank that shows that it is alive gets far more than the timeout. */
typedef enum idm_activity {
    IDM_WORKING,
    IDM_READING_DATA,
    IDM_SAVING,
    IDM_STARTING_DEVICE,
    IDM_TRAINING,
    IDM_EVALUATING
} idm_activity;

/* Local: returns the activity that it replaces. A group starts with IDM_WORKING. */
idm_activity idm_comm_set_activity(idm_comm *comm, idm_activity activity);

/* Local: names the phase of a batch, during which the timeout always holds, and the step that it
 * belongs to. `phase` is a static string, or NULL between batches. */
void idm_comm_set_phase(idm_comm *comm, const char *phase, int64_t step);

/* Local: puts "rank R on HOST: " before the message, if there are other ranks. */
void idm_comm_name_rank(const idm_comm *comm, idm_error *error);

/* As idm_comm_agree, but the failure reported is the one with the lowest `position` (in the data,
 * say); the lowest rank breaks a tie. */
IDM_NODISCARD idm_status idm_comm_agree_at(idm_comm *comm, idm_status status, int64_t position,
                                           idm_error *error);

/* idm_comm_agree, in a form that shows analysers that a local failure stays a failure. */
static inline IDM_NODISCARD idm_status idm_agree(idm_comm *comm, idm_status status,
                                                 idm_error *error) {
    const idm_status agreed = idm_comm_agree(comm, status, error);
    return agreed != IDM_OK ? agreed : status;
}

/* For an implementation: adds an exchange to the comm's counts. */
void idm_comm_count(idm_comm *comm, const idm_transfer *transfers, int count);

/* Does this rank's share of `transfers` for itself, in host memory. */
void idm_comm_copy_own(const idm_comm *comm, const idm_transfer *transfers, int count);

IDM_END_C

#endif
