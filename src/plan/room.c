#include "plan/room.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/error.h"

idm_hardware idm_hardware_of(const idm_context *device, int64_t table_memory) {
    idm_hardware hardware = {.peers = device->peers,
                             .on_gpus = true,
                             .table_memory = table_memory,
                             .over_nccl = !strcmp(device->channel->name, "nccl")};
    for (int rank = 0; rank < device->comm->size; rank++) {
        if (device->peers[rank].gpu < 0) hardware.on_gpus = false;
        if (device->peers[rank].host == 0) hardware.rates.of[IDM_RATE_HOST_RANKS]++;
    }
    return hardware;
}

/* Links `rank` to the nearest lower one that shares its memory, if there is one. */
static void join_pool(idm_room *room, int rank) {
    const idm_rank_info *me = &room->peers[rank];
    for (int other = rank - 1; other >= me->host; other--) {
        const idm_rank_info *peer = &room->peers[other];
        if (peer->host != me->host || strcmp(peer->identity, me->identity) != 0) continue;
        room->by_rank[other].next = rank;
        room->by_rank[rank].pool = room->by_rank[other].pool;
        idm_rank_room *pool = &room->by_rank[room->by_rank[rank].pool];
        pool->bytes = idm_min(pool->bytes, me->available_bytes);
        return;
    }
}

static int next_in_pool(const idm_room *room, int rank) {
    return room->by_rank[rank].next ? room->by_rank[rank].next : room->ranks;
}

idm_status idm_room_init(idm_room *room, const idm_hardware *hardware, int ranks,
                         idm_error *error) {
    *room = (idm_room){hardware->peers, idm_calloc(ranks, sizeof(idm_rank_room)), ranks,
                       hardware->on_gpus && ranks > 1 && (!hardware->peers || hardware->over_nccl)};
    if (!room->by_rank) return idm_out_of_memory(error, "the plan");
    /* Running ranks have left room for NCCL already. */
    int64_t imagined_bytes = hardware->rank_bytes;
    if (room->beside_nccl) imagined_bytes -= idm_nccl_allowance(imagined_bytes);
    for (int rank = 0; rank < ranks; rank++) {
        room->by_rank[rank] = (idm_rank_room){
            .pool = rank,
            .bytes = room->peers ? room->peers[rank].available_bytes : imagined_bytes};
        if (room->peers) join_pool(room, rank);
    }
    for (int pool = 0; pool < ranks; pool++) {
        if (room->by_rank[pool].pool != pool) continue;
        int members = 0;
        for (int rank = pool; rank < ranks; rank = next_in_pool(room, rank)) members++;
        for (int rank = pool; rank < ranks; rank = next_in_pool(room, rank))
            room->by_rank[rank].share = (double)room->by_rank[pool].bytes / members;
    }
    return IDM_OK;
}

void idm_room_release(idm_room *room) {
    free(room->by_rank);
    room->by_rank = NULL;
}

static idm_cost pool_cost(const idm_room *room, int pool, const idm_cost *costs) {
    idm_cost sum = {0};
    for (int rank = pool; rank < room->ranks; rank = next_in_pool(room, rank))
        idm_cost_add(&sum, &costs[rank], 1.0);
    return sum;
}

static double most_lacking(const idm_room *room, const idm_cost *costs, int *fullest) {
    double most = 0.0;
    for (int pool = 0; pool < room->ranks; pool++) {
        if (room->by_rank[pool].pool != pool) continue;
        const idm_cost sum = pool_cost(room, pool, costs);
        const double lacking =
            sum.table_bytes + sum.other_bytes - (double)room->by_rank[pool].bytes;
        if (lacking > most) most = lacking, *fullest = pool;
    }
    return most;
}

double idm_room_lacking(const idm_room *room, const idm_cost *costs) {
    int fullest = 0;
    return most_lacking(room, costs, &fullest);
}

static double table_bytes_in(const idm_room *room, int pool, const idm_cost_model *model,
                             int64_t table, const idm_placement *placement) {
    double bytes = 0.0;
    if (idm_is_row_sharded(placement)) {
        idm_common_cost common = {0};
        idm_add_common_cost(model, table, placement, &common);
        for (int rank = pool; rank < room->ranks; rank = next_in_pool(room, rank))
            bytes += common.totals[IDM_EVENLY].table_bytes / room->ranks;
        return bytes;
    }
    const int64_t slices = idm_slice_count(placement, model->workload->spec->tables[table].dim);
    for (int64_t slice = 0; slice < slices; slice++)
        if (room->by_rank[idm_slice_owner(placement, slice, room->ranks)].pool == pool)
            bytes += idm_slice_cost(model, table, placement, slice).table_bytes;
    return bytes;
}

static int64_t largest_table_in(const idm_room *room, int pool, const idm_cost_model *model,
                                const idm_placement *plan) {
    int64_t largest = 0;
    double most = 0.0;
    for (int64_t t = 0; t < model->workload->spec->table_count; t++) {
        idm_placement whole = plan[t];
        whole.cache_bytes = 0;
        const double bytes = table_bytes_in(room, pool, model, t, &whole);
        if (bytes > most) most = bytes, largest = t;
    }
    return largest;
}

typedef struct pool_words {
    char where[96];
    const char *kind; /* what the user needs more of */
    idm_size_text available;
    const char *beside; /* what else takes memory there */
} pool_words;

static pool_words words_for(const idm_room *room, int pool) {
    pool_words words = {.kind = "ranks",
                        .available = idm_size_as_text(room->by_rank[pool].bytes),
                        .beside = room->beside_nccl ? " beside NCCL's buffers" : ""};
    snprintf(words.where, sizeof words.where, "rank %d", pool);
    if (!room->peers) return words;
    const idm_rank_info *peer = &room->peers[pool];
    snprintf(words.where, sizeof words.where, "%s of %s", peer->gpu < 0 ? "the CPU" : "a GPU",
             peer->host_name);
    words.kind = peer->gpu < 0 ? "hosts" : "GPUs";
    return words;
}

static idm_status check_dense(const idm_room *room, int pool, const idm_cost_model *model,
                              idm_error *error) {
    double bytes = 0.0;
    for (int rank = pool; rank < room->ranks; rank = next_in_pool(room, rank))
        bytes += model->parts[rank].dense.other_bytes;
    if (bytes <= (double)room->by_rank[pool].bytes) return IDM_OK;
    const pool_words words = words_for(room, pool);
    return idm_fail(
        error, IDM_ERR_NOMEM,
        "out of memory on %s: the layers of model.bottom and model.top at this "
        "train.batch need %s, and %s is available%s; use narrower layers or a smaller batch",
        words.where, idm_cost_as_size(bytes).text, words.available.text, words.beside);
}

idm_status idm_room_check(const idm_room *room, const idm_cost_model *model,
                          const idm_placement *plan, const idm_cost *costs, idm_error *error) {
    int pool = 0;
    if (most_lacking(room, costs, &pool) == 0.0) return IDM_OK;
    IDM_TRY(check_dense(room, pool, model, error));
    const idm_embedding_spec *spec = model->workload->spec;
    const int64_t largest = largest_table_in(room, pool, model, plan);
    const idm_table_spec *table = &spec->tables[largest];
    const idm_cost needed = pool_cost(room, pool, costs);
    const pool_words words = words_for(room, pool);
    const bool tables_fit = needed.table_bytes <= (double)room->by_rank[pool].bytes;
    const bool is_cached = plan[largest].cache_bytes > 0;
    char more[128] = "";
    if (tables_fit)
        snprintf(more, sizeof more, ", %sthe layers and a step's buffers %s more",
                 is_cached ? "the caches' directories, " : "",
                 idm_cost_as_size(needed.other_bytes).text);
    return idm_fail(
        error, IDM_ERR_INVALID,
        "%s: table '%s' (%" PRId64 " rows of %" PRId64 ", %s with its optimizer state) does not "
        "fit in memory%s: the tables on %s need %s%s, and %s is available%s; use fewer rows, %sor "
        "row sharding over more %s",
        table->place, table->name, idm_planned_rows(table), table->dim,
        idm_cost_as_size(idm_table_bytes(spec, largest)).text,
        is_cached ? ", even behind a cache" : "", words.where,
        idm_cost_as_size(needed.table_bytes).text, more, words.available.text, words.beside,
        tables_fit ? "a smaller train.batch, " : "", words.kind);
}
