/* Replacing rows. Every rank has all the values, and stores the slices of rows that it owns. */
#include <inttypes.h>
#include <stdlib.h>

#include "checkpoint/weights.h"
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

static idm_status check(const idm_tables *tables, request r, int64_t *digest, idm_error *error) {
    IDM_TRY(idm_tables_check_rows(tables, r.table, r.rows, r.count, error));
    if (r.count > 0 && !r.values) return idm_fail(error, IDM_ERR_INVALID, "values is NULL");
    IDM_TRY(idm_tables_check_idle(tables, error));
    for (const idm_lookup *lookup = tables->lookups; lookup; lookup = lookup->next)
        if (lookup->state == IDM_AWAITS_UPDATE)
            return idm_fail(error, IDM_ERR_INVALID,
                            "a gradient waits for its update; apply or discard it first");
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

static float nearest(float value, idm_dtype dtype) {
    return dtype == IDM_FP16   ? idm_from_fp16(idm_to_fp16(value))
           : dtype == IDM_BF16 ? idm_from_bf16(idm_to_bf16(value))
                               : value;
}

static bool holds(const idm_shard *shard, int64_t row) {
    return shard->rows > 0 && row % shard->row_step == shard->first_row;
}

/* Brings a shard's part of the sorted rows to the backend. Check the memory's status. */
static idm_store_args prepare_store(idm_memory *memory, const idm_shard *shard, request r,
                                    int64_t table_dim, const named_row *sorted) {
    int64_t count = 0;
    for (int64_t i = 0; i < r.count; i++) count += holds(shard, sorted[i].row);
    uint64_t *keys = idm_allocate_host(memory, count, sizeof *keys);
    float *rows = idm_allocate_host(memory, count, shard->dim * IDM_SIZE_OF(float));
    if (!keys || !rows) return (idm_store_args){0};
    count = 0;
    for (int64_t i = 0; i < r.count; i++) {
        if (!holds(shard, sorted[i].row) || (i + 1 < r.count && sorted[i + 1].row == sorted[i].row))
            continue;
        const float *values = r.values + sorted[i].index * table_dim + shard->first_column;
        for (int64_t c = 0; c < shard->dim; c++)
            rows[count * shard->dim + c] = nearest(values[c], shard->dtype);
        keys[count++] = (uint64_t)(sorted[i].row / shard->row_step);
    }
    return (idm_store_args){
        .keys = idm_allocate_copy(memory, keys, count, sizeof *keys),
        .count = count,
        .layout = {.owners = 1, .row_bits = idm_bits_for(shard->rows)},
        .shards = idm_one_shard(memory, shard),
        .rows = idm_allocate_copy(memory, rows, count, shard->dim * IDM_SIZE_OF(float))};
}

static idm_status store(idm_tables *tables, request r, idm_memory *memory, idm_error *error) {
    const int64_t dim = tables->description.tables[r.table].dim;
    const int64_t slices = idm_slice_count(&tables->plan[r.table], dim);
    named_row *sorted = idm_allocate_host(memory, r.count, sizeof *sorted);
    idm_store_args *stores = idm_allocate_host(memory, slices, sizeof *stores);
    if (sorted && stores) {
        for (int64_t i = 0; i < r.count; i++) sorted[i] = (named_row){r.rows[i], i};
        qsort(sorted, (size_t)r.count, sizeof *sorted, by_row_then_index);
        for (int64_t slice = 0; slice < slices; slice++)
            stores[slice] = prepare_store(
                memory, idm_embedding_shard(tables->embedding, r.table, slice), r, dim, sorted);
    }
    /* No row changes unless every rank has the memory. */
    IDM_TRY(idm_context_sync_and_agree(
        tables->context, idm_memory_status(memory, "the rows to write", error), error));
    tables->version++;
    for (int64_t slice = 0; stores && slice < slices; slice++)
        if (stores[slice].count > 0)
            memory->backend->ops->embedding.store(memory->backend, &stores[slice]);
    IDM_TRY(idm_context_sync_and_agree(tables->context, IDM_OK, error));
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
