/* The digest of the rows that updates change. */
#include "base/error.h"
#include "tables/tables.h"

_Static_assert((int)IDM_TRACE_CELLS == (int)IDM_DIGEST_CELLS, "the kernels write the public cells");

static idm_status trace(idm_tables *tables, uint64_t *cells, idm_error *error) {
    if (!cells)
        idm_reserve_mirrored(&tables->memory, &tables->cells, IDM_TRACE_CELLS, sizeof(uint64_t));
    const idm_common own = {"whether cells is NULL", !cells, true};
    IDM_TRY(idm_agree_on_call(tables->context->comm, IDM_CALL_TRACE,
                              idm_memory_status(&tables->memory, "the trace", error), &own, 1,
                              error));
    tables->traces_own_cells = !cells;
    idm_embedding_set_digest(tables->embedding, cells ? cells : tables->cells.data);
    return IDM_OK;
}

idm_status idm_tables_trace(idm_tables *tables, uint64_t *cells, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_TRACE, &mode, error));
    return idm_tables_leave(tables, &mode, trace(tables, cells, error), error);
}

static idm_status read_digest(idm_tables *tables, uint64_t *digest, idm_error *error) {
    const idm_context *context = tables->context;
    idm_status status = digest ? IDM_OK : idm_fail(error, IDM_ERR_INVALID, "digest is NULL");
    if (!tables->traces_own_cells)
        status = idm_fail(error, IDM_ERR_INVALID, "call idm_tables_trace first, with NULL cells");
    IDM_TRY(idm_agree_on_call(context->comm, IDM_CALL_DIGEST, status, NULL, 0, error));
    idm_mirror_download(context->backend, &tables->cells, IDM_TRACE_CELLS * IDM_SIZE_OF(uint64_t));
    IDM_TRY(idm_context_sync_and_agree(context, IDM_OK, error));
    uint64_t mine = 0, total = 0;
    for (int i = 0; i < IDM_TRACE_CELLS; i++) mine += ((const uint64_t *)tables->cells.host)[i];
    const idm_extent sent = {(int64_t)mine, 0};
    IDM_TRY(idm_comm_all_gather(context->comm, &sent, tables->receives, sizeof sent, error));
    for (int rank = 0; rank < context->comm->size; rank++)
        total += (uint64_t)tables->receives[rank].first;
    *digest = total - tables->digested;
    tables->digested = total;
    return IDM_OK;
}

idm_status idm_tables_digest(idm_tables *tables, uint64_t *digest, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_DIGEST, &mode, error));
    return idm_tables_leave(tables, &mode, read_digest(tables, digest, error), error);
}
