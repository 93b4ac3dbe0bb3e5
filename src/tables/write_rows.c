/* Replacing rows. Every rank has all the values, and stores the slices of rows that it owns. */
#include <inttypes.h>
#include <stdlib.h>

#include "checkpoint/weights.h"
#include "embedding/storage.h"
#include "tables/lookup.h"

/* A row, and where the caller named it. */
typedef struct named_row {
    int64_t row, index;
} named_row;

typedef struct request {
    int64_t table;
    const int64_t *rows;
    int64_t count;
    const float *values;
} request;

static int by_row_then_index(const void *left, const void *right) {
    const named_row *a = left, *b = right;
    if (a->row != b->row) return a->row < b->row ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

idm_status idm_tables_check_writable(const idm_tables *tables, idm_error *error) {
    IDM_TRY(idm_tables_check_idle(tables, error));
    for (const idm_lookup *lookup = tables->lookups; lookup; lookup = lookup->next)
        if (lookup->state == IDM_AWAITS_UPDATE)
            return idm_fail(error, IDM_ERR_INVALID,
                            "a gradient waits for its update; apply or discard it first");
    return IDM_OK;
}

static idm_status check(const idm_tables *tables, request r, int64_t *digest, idm_error *error) {
    IDM_TRY(idm_tables_check_rows(tables, r.table, r.rows, r.count, error));
    if (r.count > 0 && !r.values) return idm_fail(error, IDM_ERR_INVALID, "values is NULL");
    IDM_TRY(idm_tables_check_writable(tables, error));
    const idm_table_spec *table = &tables->description.tables[r.table];
    const int64_t floats = r.count * table->dim;
    const int64_t bad =
        idm_first_not_finite((const char *)r.values, IDM_FP32, floats, table->dtype);
    if (bad < floats)
        return idm_fail(error, IDM_ERR_INVALID,
                        "values[%" PRId64 "] is %g, must be finite in the type of table '%s'", bad,
                        (double)r.values[bad], table->name);
    for (int64_t i = 0; i < r.count; i++) *digest = idm_digest_integer(*digest, r.rows[i]);
    for (int64_t i = 0; i < floats; i++)
        *digest = idm_digest_integer(*digest, idm_float_bits(r.values[i]));
    return IDM_OK;
}

/* What this rank stores of one slice. */
typedef struct own_rows {
    int64_t count;
    int64_t *keys; /* a keyed table's keys, or this rank's row numbers */
    int64_t *slots;
    char *values; /* as stored */
} own_rows;

static bool holds(const idm_tables *tables, int64_t table, const idm_shard *shard, int64_t row) {
    if (tables->description.tables[table].keyed)
        return idm_rank_of_key(tables, table, row) == tables->context->comm->rank;
    return shard->rows > 0 && row % shard->row_step == shard->first_row;
}

/* Check the memory's status. */
static own_rows pick_rows(const idm_tables *tables, idm_memory *memory, request r, int64_t slice,
                          const named_row *sorted) {
    const idm_table_spec *table = &tables->description.tables[r.table];
    const idm_shard *shard = idm_embedding_shard(tables->embedding, r.table, slice);
    const int64_t row_bytes = shard->dim * idm_dtype_bytes(shard->dtype);
    int64_t most = 0;
    for (int64_t i = 0; i < r.count; i++) most += holds(tables, r.table, shard, sorted[i].row);
    own_rows own = {.keys = idm_allocate_host(memory, most, sizeof *own.keys)};
    own.slots = table->keyed ? idm_allocate_host(memory, most, sizeof *own.slots) : own.keys;
    own.values = idm_allocate_host(memory, most, row_bytes);
    for (int64_t i = 0; i < r.count && own.values; i++) {
        const int64_t row = sorted[i].row;
        if (!holds(tables, r.table, shard, row) || (i + 1 < r.count && sorted[i + 1].row == row))
            continue;
        idm_convert_weights(
            (const char *)(r.values + sorted[i].index * table->dim + shard->first_column), IDM_FP32,
            shard->dim, own.values + own.count * row_bytes, shard->dtype);
        own.keys[own.count++] = table->keyed ? row : row / shard->row_step;
    }
    return own;
}

static idm_status store_slice(const idm_tables *tables, int64_t table, int64_t slice,
                              const own_rows *own, idm_error *error) {
    if (own->count == 0) return IDM_OK;
    if (tables->description.tables[table].keyed)
        IDM_TRY(idm_embedding_find_keys(tables->embedding, table, own->keys, own->count,
                                        idm_max(tables->steps_done, 1), own->slots, error));
    return idm_storage_write(idm_embedding_storage(tables->embedding), table, slice,
                             IDM_THE_WEIGHTS, own->slots, 0, own->count, own->values, error);
}

static idm_status store(idm_tables *tables, request r, idm_memory *memory, idm_error *error) {
    const int64_t dim = tables->description.tables[r.table].dim;
    const int64_t slices = idm_slice_count(&tables->plan[r.table], dim);
    named_row *sorted = idm_allocate_host(memory, r.count, sizeof *sorted);
    own_rows *own = idm_allocate_host(memory, slices, sizeof *own);
    if (sorted && own) {
        for (int64_t i = 0; i < r.count; i++) sorted[i] = (named_row){r.rows[i], i};
        qsort(sorted, (size_t)r.count, sizeof *sorted, by_row_then_index);
        for (int64_t slice = 0; slice < slices; slice++)
            own[slice] = pick_rows(tables, memory, r, slice, sorted);
    }
    /* No row changes unless every rank has the memory. */
    IDM_TRY(idm_context_sync_and_agree(
        tables->context, idm_memory_status(memory, "the rows to write", error), error));
    tables->version++;
    idm_embedding_drop_holds(tables->embedding);
    idm_status status = IDM_OK;
    for (int64_t slice = 0; own && slice < slices && status == IDM_OK; slice++)
        status = store_slice(tables, r.table, slice, &own[slice], error);
    IDM_TRY(idm_context_sync_and_agree(tables->context, status, error));
    if (tables->plan[r.table].sharding != IDM_SHARD_REPLICATED) return IDM_OK;
    return idm_embedding_refresh(tables->embedding, error);
}

static idm_status write_rows(idm_tables *tables, request r, idm_error *error) {
    idm_common same[] = {{"table", r.table, false}, {"the rows and their values", 0, true}};
    const idm_status checked = check(tables, r, &same[1].value, error);
    IDM_TRY(idm_agree_on_call(tables->context->comm, IDM_CALL_WRITE_ROWS, checked, same,
                              IDM_COUNT_OF(same), error));
    idm_memory memory = {.backend = tables->context->backend};
    const idm_status status = store(tables, r, &memory, error);
    idm_memory_release(&memory);
    return status;
}

idm_status idm_tables_write_rows(idm_tables *tables, int64_t table, const int64_t *rows,
                                 int64_t count, const float *values, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_WRITE_ROWS, &mode, error));
    const request r = {table, rows, count, values};
    return idm_tables_leave(tables, &mode, write_rows(tables, r, error), error);
}
