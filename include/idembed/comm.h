/* The ranks that work together. idembed/mpi.h makes a group of more than one. */
#ifndef IDEMBED_COMM_H
#define IDEMBED_COMM_H

#include <stddef.h>
#include <stdint.h>

#include "idembed/status.h"

IDM_BEGIN_C

typedef struct idm_comm idm_comm;

/* A group of this process alone. It makes no MPI call. */
IDM_API IDM_NODISCARD idm_status idm_comm_create_single(idm_comm **out, idm_error *error);

/* Collective; call it before MPI_Finalize. Accepts NULL. */
IDM_API void idm_comm_destroy(idm_comm *comm);

IDM_API int idm_comm_rank(const idm_comm *comm);
IDM_API int idm_comm_size(const idm_comm *comm);

/* Collective: turns a failure on any rank into the same failure on all.
 *
 * Each rank passes its own status, and its message in `error`. All get back the status and the
 * message of the lowest rank that failed, or IDM_OK. */
IDM_API IDM_NODISCARD idm_status idm_comm_agree(idm_comm *comm, idm_status status,
                                                idm_error *error);

/* What a group does while ranks wait for a late one. Zero it, and set `size` to its sizeof. */
typedef struct idm_watch_options {
    size_t size;
    /* A wait in which no rank makes progress fails with IDM_ERR_COMM after this long; 0: never. */
    double timeout_seconds;
    /* Called on one rank with a line that names the late rank, its host and the place: after 30
     * seconds or half the timeout, and whenever the wait has doubled. `is_final` is not 0 for the
     * message with which a rank gives up; the others do so five seconds after the first. It may be
     * NULL, and must not call the library. */
    void (*on_notice)(const char *text, int is_final, void *context);
    void *context;
    /* Not 0: a thread keeps watch while this rank is not waiting, and may call MPI and `on_notice`.
     * A rank that is reading, saving or in your own code then shows that it is alive, and gets 20
     * times the timeout. This needs MPI_THREAD_MULTIPLE, or MPI_THREAD_SERIALIZED if you make no
     * MPI call of your own until the group is destroyed. */
    int64_t use_thread;
} idm_watch_options;

/* Local: replaces the group's options, which should be the same on all ranks. A new group waits for
 * ever, in silence. `options` is not kept. A group of one rank never waits, and ignores them.
 *
 * After a timeout the group refuses all work. Report the error and call MPI_Abort, since messages
 * are still under way. */
IDM_API IDM_NODISCARD idm_status idm_comm_watch(idm_comm *comm, const idm_watch_options *options,
                                                idm_error *error);

IDM_END_C

#endif
