/* MPI as a transport. Once the group is made, nothing here blocks. */
#include "comm/mpi_transport.h"

#include "base/alloc.h"
#include "base/error.h"
#include "comm/mpi_lock.h"
#include "idembed/mpi.h"

/* MPI matches the messages of one tag in the order in which they were posted. */
enum { AWAITED_TAG, BACKGROUND_TAG, NOTE_TAG };

/* The requests of one slot. Those before `ended` have ended. */
typedef struct request_list {
    MPI_Request *requests;
    int64_t capacity, posted, ended;
} request_list;

typedef struct mpi_transport {
    MPI_Comm handle;
    int piece_bytes;
    request_list slots[IDM_TRANSPORT_SLOTS];
    MPI_Request *notes; /* by rank: the last one sent */
} mpi_transport;

static idm_status check(int code, const char *call, idm_error *error) {
    if (code == MPI_SUCCESS) return IDM_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    IDM_LOCKED(MPI_Error_string(code, reason, &length));
    return idm_fail(error, IDM_ERR_COMM, "%s failed: %s", call, reason);
}

static bool reserve(request_list *list, int64_t count) {
    if (count <= list->capacity) return true;
    free(list->requests);
    list->requests = idm_calloc(count, sizeof(MPI_Request));
    list->capacity = list->requests ? count : 0;
    return list->requests != NULL;
}

static int64_t count_pieces(const mpi_transport *self, const idm_message *messages, int count) {
    int64_t pieces = 0;
    for (int i = 0; i < count; i++) pieces += idm_ceil_div(messages[i].bytes, self->piece_bytes);
    return pieces;
}

/* The caller holds the lock. */
static int post(mpi_transport *self, int slot, const idm_message *messages, int count, bool sends) {
    request_list *list = &self->slots[slot];
    const int tag = slot == 0 ? AWAITED_TAG : BACKGROUND_TAG;
    int code = MPI_SUCCESS;
    for (const idm_message *m = messages; m < messages + count; m++)
        for (int64_t done = 0; done < m->bytes && code == MPI_SUCCESS; done += self->piece_bytes) {
            char *at = (char *)m->data + done;
            const int bytes = (int)idm_min(m->bytes - done, self->piece_bytes);
            MPI_Request *request = &list->requests[list->posted++];
            code = sends ? MPI_Isend(at, bytes, MPI_BYTE, m->peer, tag, self->handle, request)
                         : MPI_Irecv(at, bytes, MPI_BYTE, m->peer, tag, self->handle, request);
        }
    return code;
}

static idm_status start_exchange(void *state, int slot, const idm_exchange *e, idm_error *error) {
    mpi_transport *self = state;
    request_list *list = &self->slots[slot];
    list->posted = list->ended = 0;
    if (!reserve(list, count_pieces(self, e->sends, e->send_count) +
                           count_pieces(self, e->receives, e->receive_count)))
        return idm_out_of_memory(error, "MPI's requests");
    IDM_TRY(check(IDM_LOCKED(post(self, slot, e->receives, e->receive_count, false)), "MPI_Irecv",
                  error));
    return check(IDM_LOCKED(post(self, slot, e->sends, e->send_count, true)), "MPI_Isend", error);
}

/* A test of one request drives all of them. */
static idm_status poll_requests(void *state, int slot, bool *has_ended, idm_error *error) {
    request_list *list = &((mpi_transport *)state)->slots[slot];
    for (int done = 1; done && list->ended < list->posted; list->ended += done != 0)
        IDM_TRY(check(IDM_LOCKED(MPI_Test(&list->requests[list->ended], &done, MPI_STATUS_IGNORE)),
                      "an MPI request", error));
    *has_ended = list->ended == list->posted;
    return IDM_OK;
}

static int post_collective(const idm_collective *c, MPI_Comm handle, MPI_Request *request) {
    if (c->kind == IDM_ALL_GATHER)
        return MPI_Iallgather(c->mine, c->count, MPI_BYTE, c->data, c->count, MPI_BYTE, handle,
                              request);
    if (c->kind == IDM_BROADCAST)
        return MPI_Ibcast(c->data, c->count, MPI_BYTE, c->root, handle, request);
    const bool sums = c->kind == IDM_FLOAT_SUM;
    return MPI_Iallreduce(MPI_IN_PLACE, c->data, c->count, sums ? MPI_FLOAT : MPI_INT64_T,
                          sums ? MPI_SUM : MPI_MIN, handle, request);
}

static idm_status start_collective(void *state, int slot, const idm_collective *c,
                                   idm_error *error) {
    mpi_transport *self = state;
    request_list *list = &self->slots[slot];
    list->posted = 1;
    list->ended = 0;
    return check(IDM_LOCKED(post_collective(c, self->handle, list->requests)), "an MPI collective",
                 error);
}

/* A synchronous send ends only when its note is taken, so none outlives the communicator. */
static bool send_note(void *state, int peer, const void *note, int bytes) {
    mpi_transport *self = state;
    MPI_Request *request = &self->notes[peer];
    int taken = 1;
    if (*request != MPI_REQUEST_NULL &&
        IDM_LOCKED(MPI_Test(request, &taken, MPI_STATUS_IGNORE)) == MPI_SUCCESS && !taken)
        return false;
    if (!note || IDM_LOCKED(MPI_Issend(note, bytes, MPI_BYTE, peer, NOTE_TAG, self->handle,
                                       request)) != MPI_SUCCESS)
        *request = MPI_REQUEST_NULL;
    return true;
}

static int take_note(void *state, void *note, int bytes) {
    const mpi_transport *self = state;
    int found = 0;
    MPI_Message match;
    MPI_Status status;
    idm_mpi_lock();
    int code = MPI_Improbe(MPI_ANY_SOURCE, NOTE_TAG, self->handle, &found, &match, &status);
    if (code == MPI_SUCCESS && found)
        code = MPI_Mrecv(note, bytes, MPI_BYTE, &match, MPI_STATUS_IGNORE);
    idm_mpi_unlock();
    return code == MPI_SUCCESS && found ? status.MPI_SOURCE : -1;
}

static void destroy(void *state, bool has_failed) {
    mpi_transport *self = state;
    if (!self) return;
    if (!has_failed) IDM_LOCKED(MPI_Comm_free(&self->handle));
    for (int slot = 0; slot < IDM_TRANSPORT_SLOTS; slot++) free(self->slots[slot].requests);
    free(self->notes);
    free(self);
}

/* With room for any exchange whose messages need no pieces, so that a step allocates nothing. */
static mpi_transport *create_state(MPI_Comm handle, int ranks) {
    mpi_transport *self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (mpi_transport){
        .handle = handle, .piece_bytes = 1 << 30, .notes = idm_calloc(ranks, sizeof(MPI_Request))};
    bool has_room = self->notes != NULL;
    for (int rank = 0; has_room && rank < ranks; rank++) self->notes[rank] = MPI_REQUEST_NULL;
    for (int slot = 0; has_room && slot < IDM_TRANSPORT_SLOTS; slot++)
        has_room = reserve(&self->slots[slot], (int64_t)ranks * 2 * IDM_MAX_TRANSFERS);
    if (has_room) return self;
    destroy(self, true);
    return NULL;
}

/* Fills in the rank, the ranks and the host. The caller holds the lock. */
static int find_place(MPI_Comm handle, idm_transport *table) {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    table->notes_allow_a_thread = level >= MPI_THREAD_SERIALIZED;
    MPI_Comm_set_errhandler(handle, MPI_ERRORS_RETURN);
    MPI_Comm_rank(handle, &table->rank);
    MPI_Comm_size(handle, &table->ranks);
    MPI_Comm local = MPI_COMM_NULL;
    int code =
        MPI_Comm_split_type(handle, MPI_COMM_TYPE_SHARED, table->rank, MPI_INFO_NULL, &local);
    if (code != MPI_SUCCESS) return code;
    table->host = table->rank + 1;
    code = MPI_Bcast(&table->host, 1, MPI_INT64_T, 0, local);
    MPI_Comm_free(&local);
    return code;
}

idm_status idm_comm_create_mpi(MPI_Comm parent, idm_comm **out, idm_error *error) {
    if (!out) return idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    *out = NULL;
    int started = 0;
    MPI_Initialized(&started);
    if (!started) return idm_fail(error, IDM_ERR_INVALID, "MPI_Init has not been called");
    if (parent == MPI_COMM_NULL)
        return idm_fail(error, IDM_ERR_INVALID, "the communicator is MPI_COMM_NULL");

    idm_transport table = {.size = sizeof table,
                           .name = "mpi",
                           .exchange = start_exchange,
                           .poll = poll_requests,
                           .collective = start_collective,
                           .send_note = send_note,
                           .take_note = take_note,
                           .destroy = destroy};
    MPI_Comm handle = MPI_COMM_NULL;
    IDM_TRY(check(IDM_LOCKED(MPI_Comm_dup(parent, &handle)), "MPI_Comm_dup", error));
    IDM_TRY(check(IDM_LOCKED(find_place(handle, &table)), "finding the ranks of this host", error));
    table.state = create_state(handle, table.ranks);
    if (!table.state) return idm_fail(error, IDM_ERR_COMM, "out of memory for the group of ranks");
    return idm_comm_create(&table, out, error);
}

void idm_mpi_set_piece_bytes(idm_comm *comm, int piece_bytes) {
    comm->piece_bytes = ((mpi_transport *)comm->transport.state)->piece_bytes = piece_bytes;
}
