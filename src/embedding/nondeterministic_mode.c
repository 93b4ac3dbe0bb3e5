#include "embedding/nondeterministic_mode.h"

#include "base/error.h"

static bool is_concurrent(const idm_context *device) {
    for (int rank = 0; rank < device->comm->size; rank++)
        if (device->peers[rank].gpu >= 0 || device->peers[rank].threads > 1) return true;
    return false;
}

/* Ranks that differ would wait in different collectives. */
static idm_status check_same(idm_comm *comm, idm_nondeterminism mode, idm_error *error) {
    const int64_t mine = mode.atomics + 2 * mode.allreduce;
    int64_t bounds[] = {mine, -mine};
    IDM_TRY(idm_comm_minimum(comm, bounds, 2, error));
    if (bounds[0] == -bounds[1]) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "nondeterministic must be the same on all ranks");
}

idm_status idm_choose_nondeterminism(idm_context *device, const char *word, const char *op,
                                     idm_nondeterminism *mode, idm_error *error) {
    idm_comm *comm = device->comm;
    idm_error warning = {""};
    idm_status status = idm_nondeterminism_read(word, mode, error);
    if (status == IDM_OK) status = idm_nondeterminism_permit(*mode, op, &warning, error);
    IDM_TRY(idm_agree(comm, status, error));
    IDM_TRY(check_same(comm, *mode, error));
    /* A warning travels the way an error does. */
    status = idm_comm_agree(comm, *warning.message ? IDM_ERR_INVALID : IDM_OK, &warning);
    if (status == IDM_ERR_COMM) return idm_fail(error, status, "%s", warning.message);
    idm_nondeterminism_warn_if_steady(*mode, is_concurrent(device), comm->size, &warning);
    if (*warning.message) idm_add_warning(&device->warning, warning.message);
    return IDM_OK;
}
