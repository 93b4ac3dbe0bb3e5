/* The calls that list or remove all keys of a keyed table, or change how new ones start. */
#include <inttypes.h>

#include "base/error.h"
#include "tables/sorted_keys.h"
#include "tables/tables.h"

static idm_status check_keyed(const idm_tables *tables, int64_t table, idm_error *error) {
    IDM_TRY(idm_tables_check_rows(tables, table, NULL, 0, error));
    if (tables->description.tables[table].keyed) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "table '%s' is not keyed",
                    tables->description.tables[table].name);
}

/* Each rank writes its range of `keys`, and sends it to all. */
static idm_status gather_keys(const idm_tables *tables, const idm_sorted_keys *sorted,
                              int64_t *keys, int64_t count, idm_error *error) {
    idm_comm *comm = tables->context->comm;
    const idm_extent own = {0, sorted->count};
    IDM_TRY(idm_comm_all_gather(comm, &own, tables->receives, sizeof own, error));
    const int64_t rows = idm_lay_end_to_end(tables->receives, comm->size);
    if (rows != count)
        return idm_fail(error, IDM_ERR_INVALID,
                        "count is %" PRId64 ", but the table has %" PRId64 " rows", count, rows);
    const idm_extent range = tables->receives[comm->rank];
    for (int64_t i = 0; i < sorted->count; i++)
        keys[range.first + i] = sorted->keys[sorted->numbers[i]];
    for (int rank = 0; rank < comm->size; rank++) tables->sends[rank] = range;
    const idm_transfer transfer = {keys, tables->sends, keys, tables->receives, sizeof *keys};
    return rows > 0 ? idm_comm_exchange(comm, &transfer, 1, error) : IDM_OK;
}

static idm_status read_keys(idm_tables *tables, int64_t table, int64_t *keys, int64_t count,
                            idm_error *error) {
    const idm_context *context = tables->context;
    const idm_common same[] = {{"table", table, false}, {"count", count, false}};
    idm_status status = check_keyed(tables, table, error);
    if (status == IDM_OK && count > 0 && !keys)
        status = idm_fail(error, IDM_ERR_INVALID, "keys is NULL");
    IDM_TRY(idm_agree_on_call(context->comm, IDM_CALL_READ_KEYS, status, same, IDM_COUNT_OF(same),
                              error));
    IDM_TRY(idm_context_sync_and_agree(context, IDM_OK, error));
    int64_t shard = 0;
    const idm_key_store *store = idm_embedding_keys(tables->embedding, table, &shard);
    idm_sorted_keys sorted = {0};
    if (store)
        status =
            idm_sort_keys(context->backend, idm_key_map_of(store, shard, false), &sorted, error);
    status = idm_agree(context->comm, status, error);
    if (status == IDM_OK) status = gather_keys(tables, &sorted, keys, count, error);
    idm_sorted_keys_release(&sorted);
    return status;
}

idm_status idm_tables_read_keys(idm_tables *tables, int64_t table, int64_t *keys, int64_t count,
                                idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_READ_KEYS, &mode, error));
    return idm_tables_leave(tables, &mode, read_keys(tables, table, keys, count, error), error);
}

static idm_status empty_maps(idm_tables *tables, int64_t table, idm_error *error) {
    int64_t shard = 0;
    idm_key_store *store = idm_embedding_keys(tables->embedding, table, &shard);
    idm_embedding_drop_holds(tables->embedding);
    if (!store) return IDM_OK;
    IDM_TRY(idm_key_store_reset(store, shard, 0, 0, (idm_key_totals){0}, error));
    return idm_key_store_finish_reset(store, shard, error);
}

static idm_status clear(idm_tables *tables, int64_t table, idm_error *error) {
    const idm_context *context = tables->context;
    const idm_common which = {"table", table, false};
    idm_status status = check_keyed(tables, table, error);
    if (status == IDM_OK) status = idm_tables_check_writable(tables, error);
    IDM_TRY(idm_agree_on_call(context->comm, IDM_CALL_CLEAR, status, &which, 1, error));
    IDM_TRY(idm_context_sync_and_agree(context, IDM_OK, error));
    tables->version++;
    return idm_context_sync_and_agree(context, empty_maps(tables, table, error), error);
}

idm_status idm_tables_clear(idm_tables *tables, int64_t table, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_CLEAR, &mode, error));
    return idm_tables_leave(tables, &mode, clear(tables, table, error), error);
}

static idm_status reseed(idm_tables *tables, uint64_t seed, idm_error *error) {
    const idm_context *context = tables->context;
    const idm_common same = {"seed", (int64_t)seed, true};
    IDM_TRY(idm_agree_on_call(context->comm, IDM_CALL_RESEED,
                              idm_tables_check_writable(tables, error), &same, 1, error));
    IDM_TRY(idm_context_sync_and_agree(context, IDM_OK, error));
    tables->version++;
    tables->description.spec.seed = seed;
    return idm_context_sync_and_agree(context, idm_embedding_reseed(tables->embedding, error),
                                      error);
}

idm_status idm_tables_reseed(idm_tables *tables, uint64_t seed, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_RESEED, &mode, error));
    return idm_tables_leave(tables, &mode, reseed(tables, seed, error), error);
}
