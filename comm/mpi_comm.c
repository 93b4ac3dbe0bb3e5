/* A group of ranks on an MPI communicator. */
#include "comm/mpi_comm.h"

#include "base/alloc.h"
#include "base/error.h"
#include "idembed/mpi.h"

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
    int piece_bytes;
} mpi_comm;

static idm_status check(int code, const char *call, idm_error *error) {
    if (code == MPI_SUCCESS) return IDM_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, reason, &length);
    return idm_fail(error, IDM_ERR_COMM, "%s failed: %s", call, reason);
}

static void mpi_destroy(idm_comm *comm) {
    mpi_comm *self = (mpi_comm *)comm;
    MPI_Comm_free(&self->handle);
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
            IDM_TRY(check(MPI_Irecv(at, (int)idm_min(incoming, self->piece_bytes), MPI_BYTE, from,
                                    tag, self->handle, &f->requests[f->posted++]),
                          "MPI_Irecv", error));
        }
        if (outgoing > 0) {
            const char *at = (const char *)t->send + t->sends[to].first * t->element_size + done;
            IDM_TRY(check(MPI_Isend(at, (int)idm_min(outgoing, self->piece_bytes), MPI_BYTE, to,
                                    tag, self->handle, &f->requests[f->posted++]),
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
    idm_comm_count(&self->base, transfers, count);
    f->count = count;
    for (int i = 0; i < count; i++) f->transfers[i] = transfers[i];
    IDM_TRY(post_pieces(self, f, 0, error));
    idm_comm_copy_own(&self->base, transfers, count);
    return IDM_OK;
}

static idm_status end(const mpi_comm *self, flight *f, idm_error *error) {
    IDM_TRY(check(f->failure, "MPI_Testall", error));
    for (int64_t done = self->piece_bytes;; done += self->piece_bytes) {
        const int code = MPI_Waitall(f->posted, f->requests, MPI_STATUSES_IGNORE);
        f->posted = 0;
        if (code != MPI_SUCCESS || !f->more_pieces) return check(code, "MPI_Waitall", error);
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
    if (f->posted == 0) return;
    int arrived = 0;
    f->failure = MPI_Testall(f->posted, f->requests, &arrived, MPI_STATUSES_IGNORE);
    if (arrived || f->failure != MPI_SUCCESS) f->posted = 0;
}

static idm_status mpi_end_exchange(idm_comm *comm, idm_error *error) {
    mpi_comm *self = (mpi_comm *)comm;
    return end(self, &self->background, error);
}

static idm_status mpi_all_gather(idm_comm *comm, const void *mine, void *all, int64_t bytes,
                                 idm_error *error) {
    const mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    return check(MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, self->handle),
                 "MPI_Allgather", error);
}

static idm_status mpi_broadcast(idm_comm *comm, void *data, int64_t bytes, int root,
                                idm_error *error) {
    const mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    for (int64_t done = 0; done < bytes; done += self->piece_bytes)
        IDM_TRY(check(MPI_Bcast((char *)data + done, (int)idm_min(bytes - done, self->piece_bytes),
                                MPI_BYTE, root, self->handle),
                      "MPI_Bcast", error));
    return IDM_OK;
}

static idm_status mpi_minimum(idm_comm *comm, int64_t *values, int count, idm_error *error) {
    const mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    return check(MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT64_T, MPI_MIN, self->handle),
                 "MPI_Allreduce", error);
}

static idm_status mpi_all_reduce(idm_comm *comm, float *values, int64_t count, idm_error *error) {
    const mpi_comm *self = (mpi_comm *)comm;
    comm->collectives++;
    if (comm->size == 1) return IDM_OK;
    const int64_t piece = idm_ceil_div(self->piece_bytes, IDM_SIZE_OF(float));
    for (int64_t done = 0; done < count; done += piece)
        IDM_TRY(check(MPI_Allreduce(MPI_IN_PLACE, values + done, (int)idm_min(count - done, piece),
                                    MPI_FLOAT, MPI_SUM, self->handle),
                      "MPI_Allreduce", error));
    return IDM_OK;
}

static idm_status find_neighbours(mpi_comm *self, idm_error *error) {
    idm_comm *comm = &self->base;
    MPI_Comm local = MPI_COMM_NULL;
    IDM_TRY(check(
        MPI_Comm_split_type(self->handle, MPI_COMM_TYPE_SHARED, comm->rank, MPI_INFO_NULL, &local),
        "MPI_Comm_split_type", error));
    MPI_Comm_rank(local, &comm->local_rank);
    MPI_Comm_size(local, &comm->local_size);
    comm->host = comm->rank;
    const int code = MPI_Bcast(&comm->host, 1, MPI_INT, 0, local);
    MPI_Comm_free(&local);
    return check(code, "MPI_Bcast", error);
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
    mpi_comm draft = {
        .base.ops = &ops, .background.first_tag = IDM_MAX_TRANSFERS, .piece_bytes = 1 << 30};
    IDM_TRY(check(MPI_Comm_dup(parent, &draft.handle), "MPI_Comm_dup", error));
    MPI_Comm_set_errhandler(draft.handle, MPI_ERRORS_RETURN);
    MPI_Comm_rank(draft.handle, &draft.base.rank);
    MPI_Comm_size(draft.handle, &draft.base.size);
    idm_status status = find_neighbours(&draft, error);
    mpi_comm *self = malloc(sizeof *self);
    const int64_t per_flight = (int64_t)draft.base.size * 2 * IDM_MAX_TRANSFERS;
    MPI_Request *requests = idm_calloc(2 * per_flight, sizeof(MPI_Request));
    if (status == IDM_OK && !(self && requests))
        status = idm_out_of_memory(error, "the group of ranks");
    status = idm_comm_agree(&draft.base, status, error);
    if (status != IDM_OK || !self) {
        MPI_Comm_free(&draft.handle);
        free(requests);
        free(self);
        return status;
    }
    *self = draft;
    self->awaited.requests = requests;
    self->background.requests = requests + per_flight;
    *out = &self->base;
    return IDM_OK;
}

void idm_mpi_set_piece_bytes(idm_comm *comm, int piece_bytes) {
    ((mpi_comm *)comm)->piece_bytes = piece_bytes;
}
