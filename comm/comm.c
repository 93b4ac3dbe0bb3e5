/* What every group of ranks has in common, and the group of one. */
#include "comm/comm.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

void idm_comm_destroy(idm_comm *comm) {
    if (comm) comm->ops->destroy(comm);
}

int idm_comm_rank(const idm_comm *comm) { return comm->rank; }

int idm_comm_size(const idm_comm *comm) { return comm->size; }

idm_status idm_comm_agree_at(idm_comm *comm, idm_status status, int64_t position,
                             idm_error *error) {
    /* A broken transport cannot carry the news. */
    if (comm->size == 1 || status == IDM_ERR_COMM) return status;
    const bool failed = status != IDM_OK;
    if (position == INT64_MAX) position--;
    int64_t first = failed ? position : INT64_MAX;
    IDM_TRY(comm->ops->minimum(comm, &first, 1, error));
    if (first == INT64_MAX) return status;

    int64_t reporter = failed && position == first ? comm->rank : INT64_MAX;
    IDM_TRY(comm->ops->minimum(comm, &reporter, 1, error));
    struct {
        idm_status status;
        idm_error error;
    } report = {.status = status};
    if (failed && error) idm_describe(&report.error, "%s", error->message);
    IDM_TRY(comm->ops->broadcast(comm, &report, sizeof report, (int)reporter, error));
    if (error) *error = report.error;
    return report.status;
}

idm_status idm_comm_agree(idm_comm *comm, idm_status status, idm_error *error) {
    return idm_comm_agree_at(comm, status, 0, error);
}

void idm_comm_count(idm_comm *comm, const idm_transfer *transfers, int count) {
    comm->collectives++;
    for (int i = 0; i < count; i++)
        for (int rank = 0; rank < comm->size; rank++)
            if (rank != comm->rank)
                comm->sent_bytes += transfers[i].sends[rank].count * transfers[i].element_size;
}

void idm_comm_copy_own(const idm_comm *comm, const idm_transfer *transfers, int count) {
    for (const idm_transfer *t = transfers; t < transfers + count; t++) {
        const int64_t bytes = t->sends[comm->rank].count * t->element_size;
        if (bytes == 0) continue;
        const char *from = (const char *)t->send + t->sends[comm->rank].first * t->element_size;
        char *to = (char *)t->receive + t->receives[comm->rank].first * t->element_size;
        if (to != from) memcpy(to, from, (size_t)bytes);
    }
}

static void single_destroy(idm_comm *comm) { free(comm); }

static idm_status single_exchange(idm_comm *comm, const idm_transfer *transfers, int count,
                                  idm_error *error) {
    (void)error;
    idm_comm_count(comm, transfers, count);
    idm_comm_copy_own(comm, transfers, count);
    return IDM_OK;
}

static void single_advance(idm_comm *comm) { (void)comm; }

static idm_status single_end_exchange(idm_comm *comm, idm_error *error) {
    (void)comm, (void)error;
    return IDM_OK;
}

static idm_status single_all_gather(idm_comm *comm, const void *mine, void *all, int64_t bytes,
                                    idm_error *error) {
    (void)error;
    comm->collectives++;
    if (bytes > 0) memcpy(all, mine, (size_t)bytes);
    return IDM_OK;
}

static idm_status single_broadcast(idm_comm *comm, void *data, int64_t bytes, int root,
                                   idm_error *error) {
    (void)data, (void)bytes, (void)root, (void)error;
    comm->collectives++;
    return IDM_OK;
}

static idm_status single_minimum(idm_comm *comm, int64_t *values, int count, idm_error *error) {
    (void)values, (void)count, (void)error;
    comm->collectives++;
    return IDM_OK;
}

static idm_status single_all_reduce(idm_comm *comm, float *values, int64_t count,
                                    idm_error *error) {
    (void)values, (void)count, (void)error;
    comm->collectives++;
    return IDM_OK;
}

idm_status idm_comm_create_single(idm_comm **out, idm_error *error) {
    static const idm_comm_ops ops = {.destroy = single_destroy,
                                     .exchange = single_exchange,
                                     .begin_exchange = single_exchange,
                                     .advance = single_advance,
                                     .end_exchange = single_end_exchange,
                                     .all_gather = single_all_gather,
                                     .broadcast = single_broadcast,
                                     .minimum = single_minimum,
                                     .all_reduce = single_all_reduce};
    *out = malloc(sizeof **out);
    if (!*out) return idm_out_of_memory(error, "the group of ranks");
    **out = (idm_comm){.ops = &ops, .size = 1, .local_size = 1};
    return IDM_OK;
}
