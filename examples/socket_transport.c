/* A socket delivers bytes in order, and all ranks start their exchanges in one order. So it is
 * enough to finish the exchanges one after another, and each peer's messages one after another. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "socket_transport.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_RANKS = 16 };

/* How far one peer's messages have got in a list. */
typedef struct cursor {
    int message;
    int64_t bytes;
} cursor;

typedef struct sockets {
    int ranks, to[MAX_RANKS]; /* by peer; -1 for this rank */
    struct {
        int slot;
        const idm_exchange *exchange;
    } queue[IDM_TRANSPORT_SLOTS]; /* the oldest first */
    int queued;
    cursor sent[MAX_RANKS], received[MAX_RANKS]; /* in the oldest exchange */
} sockets;

static pid_t children[MAX_RANKS];
static int child_count;

static idm_status fail(idm_error *error, const char *what, int peer, const char *reason) {
    if (error)
        snprintf(error->message, sizeof error->message, "%s rank %d: %s", what, peer, reason);
    return IDM_ERR_COMM;
}

/* Moves what the socket takes or has now. Afterwards at->message is `count` if all has moved. */
static idm_status move(int socket, int peer, bool sends, const idm_message *list, int count,
                       cursor *at, idm_error *error) {
    for (; at->message < count; at->message++, at->bytes = 0) {
        const idm_message *m = &list[at->message];
        while (m->peer == peer && at->bytes < m->bytes) {
            char *data = (char *)m->data + at->bytes;
            const size_t left = (size_t)(m->bytes - at->bytes);
            const ssize_t moved = sends ? send(socket, data, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                        : recv(socket, data, left, MSG_DONTWAIT);
            if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return IDM_OK;
            if (moved <= 0)
                return fail(error, "cannot reach", peer, moved ? strerror(errno) : "it has ended");
            at->bytes += moved;
        }
    }
    return IDM_OK;
}

static idm_status move_oldest(sockets *self, bool *has_ended, idm_error *error) {
    const idm_exchange *e = self->queue[0].exchange;
    *has_ended = true;
    for (int peer = 0; peer < self->ranks; peer++) {
        cursor *sent = &self->sent[peer], *received = &self->received[peer];
        if (move(self->to[peer], peer, true, e->sends, e->send_count, sent, error) != IDM_OK ||
            move(self->to[peer], peer, false, e->receives, e->receive_count, received, error) !=
                IDM_OK)
            return IDM_ERR_COMM;
        if (sent->message < e->send_count || received->message < e->receive_count)
            *has_ended = false;
    }
    return IDM_OK;
}

static idm_status poll_sockets(void *state, int slot, bool *has_ended, idm_error *error) {
    sockets *self = state;
    while (self->queued > 0) {
        bool oldest_has_ended = false;
        if (move_oldest(self, &oldest_has_ended, error) != IDM_OK) return IDM_ERR_COMM;
        if (!oldest_has_ended) break;
        memmove(self->queue, self->queue + 1, (size_t)--self->queued * sizeof *self->queue);
        memset(self->sent, 0, sizeof self->sent);
        memset(self->received, 0, sizeof self->received);
    }
    *has_ended = true;
    for (int i = 0; i < self->queued; i++)
        if (self->queue[i].slot == slot) *has_ended = false;
    return IDM_OK;
}

static idm_status start_exchange(void *state, int slot, const idm_exchange *exchange,
                                 idm_error *error) {
    sockets *self = state;
    self->queue[self->queued].slot = slot;
    self->queue[self->queued++].exchange = exchange;
    bool has_ended = false;
    return poll_sockets(self, slot, &has_ended, error);
}

static void close_sockets(void *state, bool has_failed) {
    (void)has_failed;
    sockets *self = state;
    for (int peer = 0; peer < self->ranks; peer++)
        if (self->to[peer] >= 0) close(self->to[peer]);
    free(self);
}

static idm_status make_pairs(int ranks, int ends[MAX_RANKS][MAX_RANKS], idm_error *error) {
    for (int a = 0; a < ranks; a++)
        for (int b = 0; b < a; b++) {
            int pair[2];
            if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0)
                return fail(error, "cannot make a socket for", a, strerror(errno));
            ends[a][b] = pair[0];
            ends[b][a] = pair[1];
        }
    return IDM_OK;
}

static idm_status fork_children(int ranks, int *rank, idm_error *error) {
    (void)fflush(NULL); /* or each child would write the buffered output again */
    for (int child = 1; child < ranks; child++) {
        const pid_t pid = fork();
        if (pid < 0) return fail(error, "cannot start", child, strerror(errno));
        if (pid == 0) {
            *rank = child;
            child_count = 0;
            break;
        }
        children[child_count++] = pid;
    }
    return IDM_OK;
}

idm_status socket_transport_fork(int ranks, idm_transport *transport, idm_error *error) {
    if (ranks < 1 || ranks > MAX_RANKS)
        return fail(error, "cannot start", ranks - 1, "there must be 1 to 16 ranks");
    sockets *self = calloc(1, sizeof *self);
    if (!self) return fail(error, "cannot start", 0, "out of memory");
    int ends[MAX_RANKS][MAX_RANKS], rank = 0;
    memset(ends, -1, sizeof ends);
    idm_status status = make_pairs(ranks, ends, error);
    if (status == IDM_OK) status = fork_children(ranks, &rank, error);

    /* With the other ranks' ends closed here, a rank that exits is seen to. */
    self->ranks = ranks;
    for (int a = 0; a < ranks; a++)
        for (int b = 0; b < ranks; b++) {
            if (a == rank) self->to[b] = ends[a][b];
            if (a != rank && ends[a][b] >= 0) close(ends[a][b]);
        }
    if (status != IDM_OK) {
        close_sockets(self, true);
        return status;
    }
    *transport = (idm_transport){.size = sizeof *transport,
                                 .name = "sockets",
                                 .rank = rank,
                                 .ranks = ranks,
                                 .state = self,
                                 .exchange = start_exchange,
                                 .poll = poll_sockets,
                                 .destroy = close_sockets};
    return IDM_OK;
}

idm_status socket_ranks_start(int ranks, idm_comm **comm, idm_error *error) {
    *comm = NULL;
    idm_transport transport;
    const idm_status status = socket_transport_fork(ranks, &transport, error);
    return status == IDM_OK ? idm_comm_create(&transport, comm, error) : status;
}

int socket_ranks_end(idm_comm *comm, int exit_status) {
    idm_comm_destroy(comm);
    while (child_count > 0) {
        int status = 0;
        const bool succeeded = waitpid(children[--child_count], &status, 0) > 0 && status == 0;
        if (!succeeded && exit_status == 0)
            exit_status = WEXITSTATUS(status) ? WEXITSTATUS(status) : 1;
    }
    return exit_status;
}
