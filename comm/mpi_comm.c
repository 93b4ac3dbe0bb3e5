/* A group of ranks on an MPI communicator. Once it is made, it calls nothing in MPI that blocks, so
 * that the watch can end any wait. */
#include "comm/mpi_comm.h"

#include <math.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "comm/mpi_lock.h"
#include "comm/watch.h"
#include "idembed/mpi.h"

/* A wait that is older than this sleeps between its polls, and leaves its core to others. */
#define SPIN_SECONDS 1e-3

enum { TESTS_PER_POLL = 32, WATCH_TAG = 2 * IDM_MAX_TRANSFERS };

/* An exchange under way. Long messages go in pieces, and one piece of each is posted at a time. */
typedef struct flight {
    idm_transfer transfers[IDM_MAX_TRANSFERS];
    int count, first_tag;
    MPI_Request *requests; /* a send and a receive per transfer and peer */
    int posted;
    bool more_pieces;
    int failure; /* MPI's, if `advance` met one */
} flight;

typedef struct mpi_comm {
    idm_comm base;
    MPI_Comm handle;
    flight awaited, background; /* one allocation holds the requests of both */
    MPI_Request collective;
    int piece_bytes;
    double quickest_poll; /* the seconds that a poll takes when MPI has nothing to do */
} mpi_comm;

static idm_status check(const mpi_comm *self, int code, const char *call, idm_error *error) {
    if (code == MPI_SUCCESS) return IDM_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    IDM_LOCKED(MPI_Error_string(code, reason, &length));
    idm_error failure;
    idm_describe(&failure, "%s failed: %s", call, reason);
    if (self->base.watch) idm_watch_give_up(self->base.watch, &failure);
    return idm_fail(error, IDM_ERR_COMM, "%s", failure.message);
}

/* Moves `next` past the requests that have ended. A test of one request drives all of them. */
static int poll_requests(MPI_Request **next, const MPI_Request *end) {
    int code = MPI_SUCCESS;
    for (int misses = 0; *next < end && misses < TESTS_PER_POLL && code == MPI_SUCCESS;) {
        int done = 0;
        code = MPI_Test(*next, &done, MPI_STATUS_IGNORE);
        *next += done != 0;
        misses += !done;
    }
    return code;
}

/* A slow poll has moved bytes, and a sleep after it would hold up a long message. */
static double spin_after_poll(mpi_comm *self, double seconds) {
    self->quickest_poll = fmin(self->quickest_poll, seconds);
    return seconds > 4.0 * self->quickest_poll + 1e-5 ? (double)INFINITY : SPIN_SECONDS;
}

static idm_status complete(mpi_comm *self, MPI_Request *requests, int count, const char *call,
                           idm_error *error) {
    const MPI_Request *end = requests + count;
    idm_wait wait = {.comm = &self->base};
    idm_status status = idm_comm_check(&self->base, error);
    while (status == IDM_OK && requests < end) {
        const double start = idm_now();
        status = check(self, IDM_LOCKED(poll_requests(&requests, end)), call, error);
        if (status == IDM_OK && requests < end)
            status = idm_wait_pause(&wait, spin_after_poll(self, idm_now() - start), error);
    }
    idm_wait_end(&wait);
    return status;
}

/* Runs one of MPI's nonblocking collectives to its end. The request is added to the arguments. */
#define COLLECTIVE(self, error, function, ...)                                                     \
    (idm_comm_check(&(self)->base, error) != IDM_OK                                                \
         ? IDM_ERR_COMM                                                                            \
         : end_collective(self,                                                                    \
                          IDM_LOCKED(function(__VA_ARGS__, (self)->handle, &(self)->collective)),  \
                          #function, error))

static idm_status end_collective(mpi_comm *self, int code, const char *call, idm_error *error) {
    IDM_TRY(check(self, code, call, error));
    return complete(self, &self->collective, 1, call, error);
}

static idm_status barrier(mpi_comm *self) {
    int nothing = 0;
    return COLLECTIVE(self, NULL, MPI_Iallreduce, MPI_IN_PLACE, &nothing, 1, MPI_INT, MPI_MIN);
}

/* MPI could hand a report that was never taken to a later communicator. The watch may still speak
 * during the first barrier, and takes the last reports during the second. */
static idm_status end_reports(mpi_comm *self) {
    IDM_TRY(barrier(self));
    idm_wait wait = {.comm = &self->base};
    idm_status status = IDM_OK;
    while (status == IDM_OK && !idm_watch_fall_silent(self->base.watch))
        status = idm_wait_pause(&wait, SPIN_SECONDS, NULL);
    idm_wait_end(&wait);
    return barrier(self);
}

static void mpi_destroy(idm_comm *comm) {
    mpi_comm *self = (mpi_comm *)comm;
    const bool works = !comm->watch || end_reports(self) == IDM_OK;
    idm_watch_destroy(comm->watch);
    if (works) IDM_LOCKED(MPI_Comm_free(&self->handle));
    free(self->awaited.requests);
    free(self);
}

/* Posts the piece that starts `done` bytes into each message of one transfer. */
static idm_status post_transfer(const mpi_comm *self, flight *f, int index, int64_t done,
                                idm_error *error) {
    const idm_transfer *t = &f->transfers[index];
    const int tag = f->first_tag + index;
    const int rank = self->base.rank, size = self->base.size;
    /* Each rank starts with its neighbour, so that no rank is everyone's first target. */
    for (int distance = 1; distance < size; distance++) {
        const int from = (rank + size - distance) % size, to = (rank + distance) % size;
        const int64_t incoming = t->receives[from].count * t->element_size - done;
        const int64_t outgoing = t->sends[to].count * t->element_size - done;
        if (incoming > 0) {
            char *at = (char *)t->receive + t->receives[from].first * t->element_size + done;
            IDM_TRY(
                check(self,
                      IDM_LOCKED(MPI_Irecv(at, (int)idm_min(incoming, self->piece_bytes), MPI_BYTE,
                                           from, tag, self->handle, &f->requests[f->posted++])),
                      "MPI_Irecv", error));
        }
        if (outgoing > 0) {
            const char *at = (const char *)t->send + t->sends[to].first * t->element_size + done;
            IDM_TRY(
                check(self,
                      IDM_LOCKED(MPI_Isend(at, (int)idm_min(outgoing, self->piece_bytes), MPI_BYTE,
                                           to, tag, self->handle, &f->requests[f->posted++])),
                      "MPI_Isend", error));
        }
        f->more_pieces |= idm_max(incoming, outgoing) > self->piece_bytes;
    }
    return IDM_OK;
}

static idm_status post_pieces(const mpi_comm *self, flight *f, int64_t done, idm_error *error) {
    f->posted = 0;
    f->more_pieces = false;
    for (int i = 0; i < f->count; i++) IDM_TRY(post_transfer(self, f, i, done, error));
    return IDM_OK;
}

static idm_status begin(mpi_comm *self, flight *f, const idm_transfer *transfers, int count,
                        idm_error *error) {
    IDM_TRY(idm_comm_check(&self->base, error));
    idm_comm_count(&self->base, transfers, count);
    f->count = count;
    for (int i = 0; i < count; i++) f->transfers[i] = transfers[i];
    IDM_TRY(post_pieces(self, f, 0, error));
    idm_comm_copy_own(&self->base, transfers, count);
    return IDM_OK;
}

static idm_status end(mpi_comm *self, flight *f, idm_error *error) {
    IDM_TRY(check(self, f->failure, "MPI_Testall", error));
    for (int64_t done = self->piece_bytes;; done += self->piece_bytes) {
        const idm_status status = complete(self, f->requests, f->posted, "an exchange", error);
        f->posted = 0;
        if (status != IDM_OK || !f->more_pieces) return status;
        IDM_TRY(post_pieces(self, f, done, error));
    }
}

static idm_status mpi_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                               idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    IDM_TRY(begin(self, &self->awaited, transfers, count, error));
    return end(self, &self->awaited, error);
}

static idm_status mpi_begin_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                     idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    return begin(self, &self->background, transfers, count, error);
}

static void mpi_advance(idm_comm *comm) {
    flight *f = &((mpi_comm *)comm)->background;
    if (f->posted == 0 || idm_comm_check(comm, NULL) != IDM_OK) return;
    int arrived = 0;
    f->failure = IDM_LOCKED(MPI_Testall(f->posted, f->requests, &arrived, MPI_STATUSES_IGNORE));
    if (arrived || f->failure != MPI_SUCCESS) f->posted = 0;
}

static idm_status mpi_end_exchange(idm_comm *comm, idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    return end(self, &self->background, error);
}

static idm_status mpi_all_gather(idm_comm *comm, const void *mine, void *all, int64_t bytes,
                                 idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    return COLLECTIVE(self, error, MPI_Iallgather, mine, (int)bytes, MPI_BYTE, all, (int)bytes,
                      MPI_BYTE);
}

static idm_status mpi_broadcast(idm_comm *comm, void *data, int64_t bytes, int root,
                                idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    for (int64_t done = 0; done < bytes; done += self->piece_bytes)
        IDM_TRY(COLLECTIVE(self, error, MPI_Ibcast, (char *)data + done,
                           (int)idm_min(bytes - done, self->piece_bytes), MPI_BYTE, root));
    return IDM_OK;
}

static idm_status mpi_minimum(idm_comm *comm, int64_t *values, int count, idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    return COLLECTIVE(self, error, MPI_Iallreduce, MPI_IN_PLACE, values, count, MPI_INT64_T,
                      MPI_MIN);
}

static idm_status mpi_all_reduce(idm_comm *comm, float *values, int64_t count, idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    if (comm->size == 1) return IDM_OK;
    const int64_t piece = idm_ceil_div(self->piece_bytes, IDM_SIZE_OF(float));
    for (int64_t done = 0; done < count; done += piece)
        IDM_TRY(COLLECTIVE(self, error, MPI_Iallreduce, MPI_IN_PLACE, values + done,
                           (int)idm_min(count - done, piece), MPI_FLOAT, MPI_SUM));
    return IDM_OK;
}

/* The caller holds the lock. */
static int find_neighbours(mpi_comm *self) {
    idm_comm *comm = &self->base;
    MPI_Comm_set_errhandler(self->handle, MPI_ERRORS_RETURN);
    MPI_Comm_rank(self->handle, &comm->rank);
    MPI_Comm_size(self->handle, &comm->size);
    MPI_Comm local = MPI_COMM_NULL;
    int code =
        MPI_Comm_split_type(self->handle, MPI_COMM_TYPE_SHARED, comm->rank, MPI_INFO_NULL, &local);
    if (code != MPI_SUCCESS) return code;
    MPI_Comm_rank(local, &comm->local_rank);
    MPI_Comm_size(local, &comm->local_size);
    comm->host = comm->rank;
    code = MPI_Bcast(&comm->host, 1, MPI_INT, 0, local);
    MPI_Comm_free(&local);
    return code;
}

static idm_status share_host_names(mpi_comm *self, idm_watch *watch, idm_error *error) {
    char name[IDM_HOST_NAME_BYTES] = "";
    (void)gethostname(name, sizeof name - 1);
    return COLLECTIVE(self, error, MPI_Iallgather, name, IDM_HOST_NAME_BYTES, MPI_BYTE,
                      idm_watch_hosts(watch), IDM_HOST_NAME_BYTES, MPI_BYTE);
}

idm_status idm_comm_create_mpi(MPI_Comm parent, idm_comm **out, idm_error *error) {
    static const idm_comm_ops ops = {.destroy = mpi_destroy,
                                     .exchange = mpi_exchange,
                                     .begin_exchange = mpi_begin_exchange,
                                     .advance = mpi_advance,
                                     .end_exchange = mpi_end_exchange,
                                     .all_gather = mpi_all_gather,
                                     .broadcast = mpi_broadcast,
                                     .minimum = mpi_minimum,
                                     .all_reduce = mpi_all_reduce};
    *out = NULL;
    int started = 0;
    MPI_Initialized(&started);
    if (!started) return idm_fail(error, IDM_ERR_INVALID, "MPI_Init has not been called");
    if (parent == MPI_COMM_NULL)
        return idm_fail(error, IDM_ERR_INVALID, "the communicator is MPI_COMM_NULL");

    /* Built on the stack first, so that a rank without memory can still tell the others. */
    mpi_comm draft = {.base.ops = &ops,
                      .background.first_tag = IDM_MAX_TRANSFERS,
                      .piece_bytes = 1 << 30,
                      .quickest_poll = (double)INFINITY};
    IDM_TRY(check(&draft, IDM_LOCKED(MPI_Comm_dup(parent, &draft.handle)), "MPI_Comm_dup", error));
    idm_status status =
        check(&draft, IDM_LOCKED(find_neighbours(&draft)), "finding the ranks of this host", error);
    const bool has_others = draft.base.size > 1;
    mpi_comm *self = malloc(sizeof *self);
    const int64_t per_flight = (int64_t)draft.base.size * 2 * IDM_MAX_TRANSFERS;
    MPI_Request *requests = idm_calloc(2 * per_flight, sizeof(MPI_Request));
    idm_watch *watch = has_others ? idm_watch_create(&draft.base, draft.handle, WATCH_TAG) : NULL;
    if (status == IDM_OK && !(self && requests && (watch || !has_others)))
        status = idm_out_of_memory(error, "the group of ranks");
    status = idm_agree(&draft.base, status, error);
    if (status == IDM_OK && watch) status = share_host_names(&draft, watch, error);
    if (status != IDM_OK) {
        idm_watch_destroy(watch);
        IDM_LOCKED(MPI_Comm_free(&draft.handle));
        free(requests);
        free(self);
        return status;
    }
    *self = draft;
    self->base.watch = watch;
    self->awaited.requests = requests;
    self->background.requests = requests + per_flight;
    *out = &self->base;
    return IDM_OK;
}

void idm_mpi_set_piece_bytes(idm_comm *comm, int piece_bytes) {
    ((mpi_comm *)comm)->piece_bytes = piece_bytes;
}
