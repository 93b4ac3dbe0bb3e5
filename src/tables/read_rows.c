/* Reading rows on any rank, slice by slice. Requests go in rounds, so that an owner needs little
 * memory even when every rank asks it for all it has. */
#include <inttypes.h>

#include "base/error.h"
#include "checkpoint/weights.h"
#include "embedding/storage.h"
#include "kernels/common/key_order.h"
#include "tables/tables.h"

#define ROUND_BYTES ((int64_t)32 << 20)

typedef struct reader {
    const idm_tables *tables;
    const idm_placement *placement;
    int64_t table, slice;
    const idm_shard *shard;
    int64_t row_bytes; /* as stored */
    int64_t per_round; /* the most rows that one rank asks for */
    idm_memory memory;

    /* As the rank that asks. */
    int64_t *keys; /* owner after owner: a keyed table's keys, or the owner's row numbers */
    int64_t *place_of_row;
    char *answers;

    /* As an owner. */
    int64_t *served_keys, *slots;
    char *served;
    idm_extent *told;
} reader;

idm_status idm_tables_check_rows(const idm_tables *tables, int64_t table, const int64_t *rows,
                                 int64_t count, idm_error *error) {
    const idm_embedding_spec *spec = &tables->description.spec;
    if (table < 0 || table >= spec->table_count)
        return idm_fail(error, IDM_ERR_INVALID, "table is %" PRId64 ", must be from 0 to %" PRId64,
                        table, spec->table_count - 1);
    const idm_table_spec *source = &spec->tables[table];
    if (count < 0 || idm_size_mul(count, source->dim * IDM_SIZE_OF(int64_t)) == INT64_MAX)
        return idm_fail(error, IDM_ERR_INVALID, "count is %" PRId64 ", which no array can hold",
                        count);
    if (count > 0 && !rows) return idm_fail(error, IDM_ERR_INVALID, "rows is NULL");
    for (int64_t i = 0; i < count && !source->keyed; i++)
        if (rows[i] < 0 || rows[i] >= source->rows)
            return idm_fail(error, IDM_ERR_INVALID,
                            "rows[%" PRId64 "] is %" PRId64 ", but table '%s' has %" PRId64 " rows",
                            i, rows[i], source->name, source->rows);
    return IDM_OK;
}

int idm_rank_of_key(const idm_tables *tables, int64_t table, int64_t key) {
    const idm_placement *placement = &tables->plan[table];
    if (!idm_is_row_sharded(placement)) return placement->owner;
    return (int)idm_key_owner(idm_key_order(key), tables->partition.ranks);
}

static bool is_keyed(const reader *r) { return r->tables->description.tables[r->table].keyed; }

static idm_status allocate(reader *r, idm_error *error) {
    const int ranks = r->tables->partition.ranks;
    const int64_t most_served = r->shard->rows > 0 || is_keyed(r) ? r->per_round * ranks : 0;
    r->keys = idm_allocate_host(&r->memory, r->per_round, sizeof *r->keys);
    r->place_of_row = idm_allocate_host(&r->memory, r->per_round, sizeof *r->place_of_row);
    r->answers = idm_allocate_host(&r->memory, r->per_round, r->row_bytes);
    r->told = idm_allocate_host(&r->memory, ranks, sizeof(idm_extent));
    r->served_keys = idm_allocate_host(&r->memory, most_served, sizeof *r->served_keys);
    r->slots =
        is_keyed(r) ? idm_allocate_host(&r->memory, most_served, sizeof *r->slots) : r->served_keys;
    r->served = idm_allocate_host(&r->memory, most_served, r->row_bytes);
    return idm_memory_status(&r->memory, "the rows to read", error);
}

static idm_extent *owner_of(const reader *r, int64_t row) {
    if (is_keyed(r)) return &r->tables->sends[idm_rank_of_key(r->tables, r->table, row)];
    const int64_t step = idm_is_row_sharded(r->placement) ? row : r->slice;
    return &r->tables->sends[(r->placement->owner + step) % r->tables->partition.ranks];
}

static void sort_by_owner(const reader *r, const int64_t *rows, int64_t count) {
    const int ranks = r->tables->partition.ranks;
    idm_extent *sends = r->tables->sends;
    for (int rank = 0; rank < ranks; rank++) sends[rank].count = 0;
    for (int64_t i = 0; i < count; i++) owner_of(r, rows[i])->count++;
    idm_lay_end_to_end(sends, ranks);
    for (int rank = 0; rank < ranks; rank++) sends[rank].count = 0;
    for (int64_t i = 0; i < count; i++) {
        idm_extent *owner = owner_of(r, rows[i]);
        r->place_of_row[i] = owner->first + owner->count++;
        r->keys[r->place_of_row[i]] = is_keyed(r) ? rows[i] : rows[i] / r->shard->row_step;
    }
}

/* Local. An unknown key finds row 0, which is zeros. */
static idm_status serve(const reader *r, int64_t count, idm_error *error) {
    idm_embedding *embedding = r->tables->embedding;
    if (count == 0) return IDM_OK;
    if (is_keyed(r))
        IDM_TRY(idm_embedding_find_keys(embedding, r->table, r->served_keys, count, 0, r->slots,
                                        error));
    return idm_storage_read(idm_embedding_storage(embedding), r->table, r->slice, IDM_THE_WEIGHTS,
                            r->slots, 0, count, r->served, error);
}

/* Collective: brings the rows that `keys` names to `answers`. */
static idm_status fetch(reader *r, idm_error *error) {
    idm_comm *comm = r->tables->context->comm;
    const idm_extent *sends = r->tables->sends;
    const idm_transfer counts = {sends, r->tables->one_each, r->told, r->tables->one_each,
                                 sizeof(idm_extent)};
    IDM_TRY(idm_comm_exchange(comm, &counts, 1, error));
    const int64_t asked = idm_lay_end_to_end(r->told, comm->size);
    const idm_transfer keys = {r->keys, sends, r->served_keys, r->told, sizeof *r->keys};
    IDM_TRY(idm_comm_exchange(comm, &keys, 1, error));
    IDM_TRY(idm_context_sync_and_agree(r->tables->context, serve(r, asked, error), error));
    const idm_transfer answers = {r->served, r->told, r->answers, sends, r->row_bytes};
    return idm_comm_exchange(comm, &answers, 1, error);
}

/* `most` is the highest count of any rank. */
static idm_status read_slice(reader *r, const int64_t *rows, int64_t count, int64_t most,
                             float *out, int64_t stride, idm_error *error) {
    idm_comm *comm = r->tables->context->comm;
    const int64_t dim = r->shard->dim;
    r->row_bytes = dim * idm_dtype_bytes(r->shard->dtype);
    r->per_round = idm_min(
        most, idm_ceil_div(ROUND_BYTES, comm->size * (r->row_bytes + 2 * IDM_SIZE_OF(int64_t))));
    IDM_TRY(idm_context_sync_and_agree(r->tables->context, allocate(r, error), error));
    for (int64_t done = 0; done < most; done += r->per_round) {
        const int64_t now = idm_min(r->per_round, count - done);
        sort_by_owner(r, now > 0 ? rows + done : NULL, now);
        IDM_TRY(fetch(r, error));
        for (int64_t i = 0; i < now; i++)
            idm_convert_weights(r->answers + r->place_of_row[i] * r->row_bytes, r->shard->dtype,
                                dim, (char *)(out + (done + i) * stride + r->shard->first_column),
                                IDM_FP32);
    }
    return IDM_OK;
}

static idm_status read_rows(idm_tables *tables, int64_t table, const int64_t *rows, int64_t count,
                            float *out, idm_error *error) {
    idm_comm *comm = tables->context->comm;
    const idm_common which = {"table", table, false};
    idm_status checked = idm_tables_check_rows(tables, table, rows, count, error);
    if (checked == IDM_OK && count > 0 && !out)
        checked = idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    IDM_TRY(idm_agree_on_call(comm, IDM_CALL_READ_ROWS, checked, &which, 1, error));
    int64_t negated = -count;
    IDM_TRY(idm_comm_minimum(comm, &negated, 1, error));
    const int64_t dim = tables->description.spec.tables[table].dim;
    for (int64_t slice = 0; slice < idm_slice_count(&tables->plan[table], dim); slice++) {
        reader r = {.tables = tables,
                    .placement = &tables->plan[table],
                    .table = table,
                    .slice = slice,
                    .shard = idm_embedding_shard(tables->embedding, table, slice),
                    .memory.backend = tables->context->backend};
        const idm_status status = read_slice(&r, rows, count, -negated, out, dim, error);
        idm_memory_release(&r.memory);
        IDM_TRY(status);
    }
    return IDM_OK;
}

idm_status idm_tables_read_rows(idm_tables *tables, int64_t table, const int64_t *rows,
                                int64_t count, float *out, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_READ_ROWS, &mode, error));
    return idm_tables_leave(tables, &mode, read_rows(tables, table, rows, count, out, error),
                            error);
}
