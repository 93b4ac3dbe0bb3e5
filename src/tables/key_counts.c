/* The counts of keyed tables, added up over the ranks. */
#include "base/error.h"
#include "store/key_store.h"
#include "tables/tables.h"

/* Local: fills in this rank's part of each keyed table. */
static idm_status count_own(const idm_tables *tables, idm_key_counts *counts, idm_error *error) {
    const idm_key_store *counted = NULL;
    const idm_key_counters *counters = NULL;
    for (int64_t t = 0; t < tables->description.spec.table_count; t++) {
        int64_t shard = 0;
        idm_key_store *store = idm_embedding_keys(tables->embedding, t, &shard);
        if (!store) continue;
        if (store != counted) IDM_TRY(idm_key_store_count(store, &counters, error));
        counted = store;
        const idm_key_counters *rows = &counters[2 * shard];
        counts[t] = (idm_key_counts){.rows = rows->totals.admitted - rows->totals.evicted,
                                     .waiting = rows[1].taken,
                                     .admitted = rows->totals.admitted,
                                     .evicted = rows->totals.evicted,
                                     .ids = rows->totals.ids,
                                     .unknown_ids = rows->totals.unknown_ids,
                                     .inference_ids = rows->inference_ids,
                                     .inference_unknown_ids = rows->inference_unknown_ids};
    }
    return IDM_OK;
}

static void add(idm_key_counts *sum, const idm_key_counts *part) {
    sum->rows += part->rows;
    sum->waiting += part->waiting;
    sum->admitted += part->admitted;
    sum->evicted += part->evicted;
    sum->ids += part->ids;
    sum->unknown_ids += part->unknown_ids;
    sum->inference_ids += part->inference_ids;
    sum->inference_unknown_ids += part->inference_unknown_ids;
}

static idm_status count_all(const idm_tables *tables, idm_memory *memory, idm_key_counts *counts,
                            idm_error *error) {
    idm_comm *comm = tables->context->comm;
    const int64_t count = tables->description.spec.table_count;
    idm_key_counts *mine = idm_allocate_host(memory, count, sizeof *mine);
    idm_key_counts *all = idm_allocate_host(memory, count * comm->size, sizeof *all);
    const idm_status ready = !counts ? idm_fail(error, IDM_ERR_INVALID, "counts is NULL")
                             : !all  ? idm_out_of_memory(error, "the tables' counts")
                                     : IDM_OK;
    IDM_TRY(idm_agree_on_call(comm, IDM_CALL_KEY_COUNTS, ready, NULL, 0, error));
    IDM_TRY(idm_context_sync_and_agree(tables->context, count_own(tables, mine, error), error));
    IDM_TRY(idm_comm_all_gather(comm, mine, all, count * IDM_SIZE_OF(*mine), error));
    for (int64_t t = 0; t < count; t++) counts[t] = all[t];
    for (int64_t i = count; i < count * comm->size; i++) add(&counts[i % count], &all[i]);
    return IDM_OK;
}

idm_status idm_tables_key_counts(idm_tables *tables, idm_key_counts *counts, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_KEY_COUNTS, &mode, error));
    idm_memory memory = {.backend = tables->context->backend};
    const idm_status status = count_all(tables, &memory, counts, error);
    idm_memory_release(&memory);
    return idm_tables_leave(tables, &mode, status, error);
}
