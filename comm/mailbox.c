#include "comm/mailbox.h"

#include <string.h>

#include "base/alloc.h"
#include "comm/mpi_lock.h"

struct idm_mailbox {
    MPI_Comm handle;
    int tag, bytes, ranks;
    int open; /* the ranks that are due, plus the messages under way */
    /* By rank. */
    MPI_Request *requests;
    bool *due;
    char *messages;
};

idm_mailbox *idm_mailbox_create(MPI_Comm handle, int tag, int bytes) {
    idm_mailbox *self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (idm_mailbox){.handle = handle, .tag = tag, .bytes = bytes};
    IDM_LOCKED(MPI_Comm_size(handle, &self->ranks));
    self->requests = idm_calloc(self->ranks, sizeof(MPI_Request));
    self->due = idm_calloc(self->ranks, sizeof *self->due);
    self->messages = idm_calloc(self->ranks, (size_t)bytes);
    if (!self->requests || !self->due || !self->messages) {
        idm_mailbox_destroy(self);
        return NULL;
    }
    for (int rank = 0; rank < self->ranks; rank++) self->requests[rank] = MPI_REQUEST_NULL;
    return self;
}

void idm_mailbox_destroy(idm_mailbox *mailbox) {
    if (!mailbox) return;
    free(mailbox->messages);
    free(mailbox->due);
    free(mailbox->requests);
    free(mailbox);
}

void idm_mailbox_address(idm_mailbox *mailbox, int rank) {
    mailbox->open += !mailbox->due[rank];
    mailbox->due[rank] = true;
}

/* A synchronous send ends only when its message is taken, so none outlives the communicator. */
static bool flush_to(idm_mailbox *self, int rank, const void *message) {
    MPI_Request *request = &self->requests[rank];
    if (*request != MPI_REQUEST_NULL) {
        int taken = 0;
        if (MPI_Test(request, &taken, MPI_STATUS_IGNORE) == MPI_SUCCESS && !taken) return false;
        *request = MPI_REQUEST_NULL;
        self->open--;
    }
    if (!message || !self->due[rank]) return true;
    char *copy = self->messages + (int64_t)rank * self->bytes;
    memcpy(copy, message, (size_t)self->bytes);
    if (MPI_Issend(copy, self->bytes, MPI_BYTE, rank, self->tag, self->handle, request) ==
        MPI_SUCCESS)
        self->due[rank] = false;
    else
        *request = MPI_REQUEST_NULL;
    return false;
}

bool idm_mailbox_flush(idm_mailbox *mailbox, const void *message) {
    if (mailbox->open == 0) return true;
    bool taken = true;
    idm_mpi_lock();
    for (int rank = 0; rank < mailbox->ranks; rank++) taken &= flush_to(mailbox, rank, message);
    idm_mpi_unlock();
    return taken;
}

int idm_mailbox_take(idm_mailbox *mailbox, void *message) {
    int found = 0;
    MPI_Message match;
    MPI_Status status;
    idm_mpi_lock();
    int code = MPI_Improbe(MPI_ANY_SOURCE, mailbox->tag, mailbox->handle, &found, &match, &status);
    if (code == MPI_SUCCESS && found)
        code = MPI_Mrecv(message, mailbox->bytes, MPI_BYTE, &match, MPI_STATUS_IGNORE);
    idm_mpi_unlock();
    return code == MPI_SUCCESS && found ? status.MPI_SOURCE : -1;
}
