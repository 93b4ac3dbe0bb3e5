/* What a save and a load do with keyed tables before any row moves. The ranks learn each other's
 * ranges in one exchange for all tables. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "checkpoint/header.h"
#include "embedding/storage.h"
#include "tables/file_tables.h"
#include "tables/tables.h"

enum { PIECE_KEYS = 1 << 16, ZERO_FLOATS = 1 << 18 };

/* One rank's part of a keyed table. */
typedef struct part {
    int64_t counts[2]; /* of its rows, and of its waiting ids */
    int64_t totals[IDM_SAVED_TOTALS];
} part;

typedef idm_status part_finder(idm_saved_table *t, void *context, part *own, idm_error *error);

static void join_parts(idm_saved_table *t, const part *parts, int64_t stride) {
    const int ranks = t->tables->partition.ranks;
    for (int rank = 0; rank < ranks; rank++) {
        const part *p = &parts[rank * stride];
        for (int waits = 0; waits < 2; waits++) t->ranges[waits][rank].count = p->counts[waits];
        for (int i = 0; i < IDM_SAVED_TOTALS; i++) t->totals[i] += p->totals[i];
    }
    for (int waits = 0; waits < 2; waits++) idm_lay_end_to_end(t->ranges[waits], ranks);
}

/* Collective: has `find` fill in this rank's parts, and then sets all ranges and totals. */
static idm_status share_parts(const idm_saved_tables *tables, part_finder *find, void *context,
                              idm_error *error) {
    idm_saved_table *const begin = tables->items, *const end = begin + tables->count;
    int64_t count = 0;
    for (const idm_saved_table *t = begin; t < end; t++) count += idm_saved_table_is_keyed(t);
    if (count == 0) return IDM_OK;
    idm_comm *comm = begin->tables->context->comm;
    part *own = idm_calloc(count * (comm->size + 1), sizeof *own), *next = own;
    idm_status status = own ? IDM_OK : idm_out_of_memory(error, "a checkpoint");
    for (idm_saved_table *t = begin; t < end && status == IDM_OK; t++)
        if (idm_saved_table_is_keyed(t)) status = find(t, context, next++, error);
    status = idm_agree(comm, status, error);
    if (status == IDM_OK) {
        next = own + count;
        status = idm_comm_all_gather(comm, own, next, count * IDM_SIZE_OF(part), error);
    }
    for (idm_saved_table *t = begin; t < end && status == IDM_OK; t++)
        if (idm_saved_table_is_keyed(t)) join_parts(t, next++, count);
    free(own);
    return status;
}

static int64_t rows_in(const idm_extent *ranges, int ranks) {
    return ranges[ranks - 1].first + ranges[ranks - 1].count;
}

static idm_status sort_part(idm_saved_table *t, void *context, part *own, idm_error *error) {
    (void)context;
    int64_t shard = 0;
    idm_key_store *store = idm_embedding_keys(t->tables->embedding, t->table, &shard);
    if (!store) return IDM_OK;
    for (int waits = 0; waits <= t->has_state; waits++) {
        IDM_TRY(idm_sort_keys(t->tables->context->backend, idm_key_map_of(store, shard, waits),
                              &t->sorted[waits], error));
        own->counts[waits] = t->sorted[waits].count;
    }
    const idm_key_counters *counters = NULL;
    IDM_TRY(idm_key_store_count(store, &counters, error));
    const idm_key_totals *totals = &counters[2 * shard].totals;
    own->totals[IDM_TOTAL_EVICTED] = totals->evicted;
    own->totals[IDM_TOTAL_IDS] = totals->ids;
    own->totals[IDM_TOTAL_UNKNOWN_IDS] = totals->unknown_ids;
    return IDM_OK;
}

idm_status idm_prepare_keys_to_save(const idm_saved_tables *tables, idm_error *error) {
    IDM_TRY(share_parts(tables, sort_part, NULL, error));
    for (idm_tensor *t = tables->list->items; t < tables->list->items + tables->list->count; t++)
        if (t->ranges) t->rows = rows_in(t->ranges, tables->items->tables->partition.ranks);
    return IDM_OK;
}

/* Each rank reads its own keys straight from the file, a piece at a time. */
typedef struct loader {
    const idm_located *file;
    const idm_tensor *tensors;
    int64_t *keys, *wide; /* the first has room for one key more */
    int32_t *steps;
    uint32_t *counts;
    float *zeros;
} loader;

static idm_status read_values(const loader *l, int64_t tensor, idm_extent rows, int64_t *values,
                              idm_error *error) {
    const int failure =
        idm_read_at(l->file->fd, values, rows.count * IDM_SIZE_OF(*values),
                    l->file->stored[tensor].offset + rows.first * IDM_SIZE_OF(*values));
    if (!failure) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: cannot read: %s", l->file->path, strerror(failure));
}

static idm_status read_bounded(const loader *l, int64_t tensor, idm_extent rows, int64_t least,
                               int64_t most, int64_t *values, idm_error *error) {
    IDM_TRY(read_values(l, tensor, rows, values, error));
    for (int64_t i = 0; i < rows.count; i++)
        if (values[i] < least || values[i] > most)
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: tensor '%s' has %" PRId64 " at row %" PRId64
                            ", must be from %" PRId64 " to %" PRId64,
                            l->file->path, l->tensors[tensor].name, values[i], rows.first + i,
                            least, most);
    return IDM_OK;
}

/* The latest step that a key may have. Keys that come without one get that of the tables. */
static idm_status last_step_of(const loader *l, const idm_saved_table *t, int64_t *step,
                               idm_error *error) {
    *step = t->has_state ? l->file->step : t->tables->steps_done;
    if (t->updates_tensor >= 0)
        IDM_TRY(read_values(l, t->updates_tensor, (idm_extent){0, 1}, step, error));
    *step = idm_min(idm_max(*step, 1), INT32_MAX);
    return IDM_OK;
}

/* Checks up to PIECE_KEYS entries, and leaves them in the loader. */
static idm_status read_piece(const loader *l, const idm_saved_table *t, bool waits, idm_extent rows,
                             idm_error *error) {
    const int64_t keys = t->key_tensors[waits ? IDM_WAITING_KEYS : IDM_KEYS];
    const idm_extent with_next = {rows.first,
                                  idm_min(rows.count + 1, l->file->stored[keys].rows - rows.first)};
    IDM_TRY(read_values(l, keys, with_next, l->keys, error));
    IDM_TRY(idm_check_key_order(l->file->path, l->tensors[keys].name, l->keys, rows.first,
                                with_next.count, error));
    int64_t last = 0;
    IDM_TRY(last_step_of(l, t, &last, error));
    if (t->has_state)
        IDM_TRY(read_bounded(l, t->key_tensors[waits ? IDM_WAITING_LAST_STEPS : IDM_LAST_STEPS],
                             rows, 1, last, l->wide, error));
    for (int64_t i = 0; i < rows.count; i++)
        l->steps[i] = (int32_t)(t->has_state ? l->wide[i] : last);
    if (!waits) return IDM_OK;
    IDM_TRY(
        read_bounded(l, t->key_tensors[IDM_WAITING_COUNTS], rows, 1, UINT32_MAX, l->wide, error));
    for (int64_t i = 0; i < rows.count; i++) l->counts[i] = (uint32_t)l->wide[i];
    return IDM_OK;
}

/* Where the range of `rank` begins. Even among keys that are out of order, this never falls as the
 * rank rises, so the ranges cover them all and the fault is found. */
static idm_status find_start(const loader *l, const idm_saved_table *t, int64_t tensor, int rank,
                             int64_t *start, idm_error *error) {
    *start = 0;
    for (int64_t high = l->file->stored[tensor].rows; *start < high;) {
        const int64_t middle = (*start + high) / 2;
        int64_t key = 0;
        IDM_TRY(read_values(l, tensor, (idm_extent){middle, 1}, &key, error));
        if (idm_rank_of_key(t->tables, t->table, key) < rank)
            *start = middle + 1;
        else
            high = middle;
    }
    return IDM_OK;
}

static idm_status check_part(idm_saved_table *t, void *context, part *own, idm_error *error) {
    const loader *l = context;
    const int rank = t->tables->context->comm->rank;
    for (int waits = 0; waits <= t->has_state; waits++) {
        const int64_t tensor = t->key_tensors[waits ? IDM_WAITING_KEYS : IDM_KEYS];
        int64_t first = 0, end = 0;
        IDM_TRY(find_start(l, t, tensor, rank, &first, error));
        IDM_TRY(find_start(l, t, tensor, rank + 1, &end, error));
        own->counts[waits] = end - first;
        for (; first < end; first += PIECE_KEYS)
            IDM_TRY(read_piece(l, t, waits, (idm_extent){first, idm_min(PIECE_KEYS, end - first)},
                               error));
    }
    if (!t->has_state || rank != 0) return IDM_OK;
    return read_bounded(l, t->key_tensors[IDM_KEY_TOTALS], (idm_extent){0, IDM_SAVED_TOTALS}, 0,
                        INT64_MAX / 2, own->totals, error);
}

/* Ranks that opened different files would not cover one. */
static idm_status check_ranges(const loader *l, const idm_saved_table *t, idm_error *error) {
    for (int waits = 0; waits <= t->has_state; waits++)
        if (rows_in(t->ranges[waits], t->tables->partition.ranks) !=
            l->file->stored[t->key_tensors[waits ? IDM_WAITING_KEYS : IDM_KEYS]].rows)
            return idm_fail(error, IDM_ERR_DATA, "%s: was replaced while it was being read",
                            l->file->path);
    return IDM_OK;
}

/* Rows that come without their state must not find that of the keys which had their slots. */
static idm_status clear_state(const loader *l, const idm_saved_table *t, int64_t rows,
                              idm_error *error) {
    const idm_embedding_spec *spec = &t->tables->description.spec;
    for (int state = 0; state < IDM_MAX_STATES; state++) {
        const int64_t width =
            idm_state_width(idm_optimizer_of(spec, t->table), state, spec->tables[t->table].dim);
        for (int64_t done = 0; width > 0 && done < rows; done += ZERO_FLOATS / width)
            IDM_TRY(idm_storage_write(idm_embedding_storage(t->tables->embedding), t->table, 0,
                                      state, NULL, 1 + done,
                                      idm_min(ZERO_FLOATS / width, rows - done), l->zeros, error));
    }
    return IDM_OK;
}

static idm_status replace_keys(const loader *l, const idm_saved_table *t, idm_error *error) {
    const int rank = t->tables->context->comm->rank;
    int64_t shard = 0;
    idm_key_store *store = idm_embedding_keys(t->tables->embedding, t->table, &shard);
    if (!store) return IDM_OK;
    idm_extent own[2] = {t->ranges[0][rank], t->ranges[1][rank]};
    if (t->tables->description.tables[t->table].admit_after <= 1) own[1].count = 0;
    /* Only the sums over the ranks count, so one rank takes the whole totals. */
    idm_key_totals totals = {0};
    if (rank == idm_rank_of_key(t->tables, t->table, 0))
        totals = (idm_key_totals){.evicted = t->totals[IDM_TOTAL_EVICTED],
                                  .ids = t->totals[IDM_TOTAL_IDS],
                                  .unknown_ids = t->totals[IDM_TOTAL_UNKNOWN_IDS]};
    totals.admitted = totals.evicted + own[0].count;
    idm_embedding_drop_holds(t->tables->embedding);
    IDM_TRY(idm_key_store_reset(store, shard, own[0].count, own[1].count, totals, error));
    for (int waits = 0; waits < 2; waits++) {
        for (int64_t done = 0; done < own[waits].count; done += PIECE_KEYS) {
            const idm_extent rows = {own[waits].first + done,
                                     idm_min(PIECE_KEYS, own[waits].count - done)};
            IDM_TRY(read_piece(l, t, waits, rows, error));
            IDM_TRY(idm_key_store_put(store, shard, l->keys, l->steps, waits ? l->counts : NULL,
                                      rows.count, error));
        }
    }
    IDM_TRY(idm_key_store_finish_reset(store, shard, error));
    return t->has_state ? IDM_OK : clear_state(l, t, own[0].count, error);
}

static idm_status load_keys(const idm_saved_tables *tables, loader *l, idm_memory *memory,
                            bool *touched, idm_error *error) {
    const idm_saved_table *const begin = tables->items, *const end = begin + tables->count;
    idm_comm *comm = begin->tables->context->comm;
    l->keys = idm_allocate_host(memory, PIECE_KEYS + 1, sizeof *l->keys);
    l->wide = idm_allocate_host(memory, PIECE_KEYS, sizeof *l->wide);
    l->steps = idm_allocate_host(memory, PIECE_KEYS, sizeof *l->steps);
    l->counts = idm_allocate_host(memory, PIECE_KEYS, sizeof *l->counts);
    l->zeros = idm_allocate_host(memory, ZERO_FLOATS, sizeof *l->zeros);
    IDM_TRY(idm_agree(comm, idm_memory_status(memory, "a checkpoint's buffers", error), error));
    IDM_TRY(share_parts(tables, check_part, l, error));
    for (const idm_saved_table *t = begin; t < end; t++)
        if (idm_saved_table_is_keyed(t)) IDM_TRY(check_ranges(l, t, error));
    *touched = true;
    idm_status status = IDM_OK;
    for (const idm_saved_table *t = begin; t < end && status == IDM_OK; t++)
        if (idm_saved_table_is_keyed(t)) status = replace_keys(l, t, error);
    return idm_agree(comm, status, error);
}

idm_status idm_load_keys(void *tables, const idm_located *file, bool *touched, idm_error *error) {
    const idm_saved_tables *all = tables;
    bool any = false;
    for (int64_t i = 0; i < all->count; i++) any |= idm_saved_table_is_keyed(&all->items[i]);
    if (!any) return IDM_OK;
    loader l = {.file = file, .tensors = all->list->items};
    idm_memory memory = {.backend = all->items->tables->context->backend};
    const idm_status status = load_keys(all, &l, &memory, touched, error);
    idm_memory_release(&memory);
    return status;
}
