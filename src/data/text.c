/* Parses text once, in rounds. Rank 0 reads and cuts pieces, and deals them out in order. Every
 * rank parses its share on its threads, while rank 0 also cuts the next round. The results go to
 * the ranks that write the cache, which take them in the order of the data. */
#include "base/host.h"
#include "data/cutter.h"
#include "data/overlap.h"
#include "data/store.h"

enum {
    DEFAULT_PIECE_BYTES = 1 << 18,
    DEFAULT_MEMORY_BYTES = 256 << 20,
    PIECES_PER_THREAD = 4,
    MAX_PIECES = 128 /* in a round; one reader cannot feed more threads than this keeps busy */
};

/* What every rank learns of a round. */
typedef struct round_plan {
    int64_t count;
    int64_t starts[MAX_PIECES + 1];
    bool last;
} round_plan;

typedef struct cut_round {
    round_plan plan;
    idm_buffer pieces;
    idm_status status; /* of the text that follows them */
    idm_error error;
} cut_round;

typedef struct rank_report {
    int64_t bytes; /* parsed in this round */
    int64_t room;  /* in its memory for parsed data */
    int64_t writer;
} rank_report;

typedef struct loader {
    const idm_config *config;
    const idm_data_options *options;
    idm_comm *comm;
    idm_threads *threads;
    idm_store *store;
    int64_t memory_bytes; /* parsed data beyond this spills */

    idm_cutter *cutter; /* on rank 0 */
    cut_round current, next;
    int64_t label_file, zero_line, minus_line;

    int64_t first_piece, piece_count; /* this rank's share */
    idm_buffer parsed[MAX_PIECES];    /* of each piece in it */
    idm_buffer results;               /* of all ranks, in order */
    rank_report *reports;
    idm_extent *sends, *receives;
} loader;

static void cut_next_round(loader *l) {
    cut_round *round = &l->next;
    const int64_t threads = (int64_t)l->comm->size * idm_threads_count(l->threads);
    const int64_t wanted = idm_min(PIECES_PER_THREAD * threads, MAX_PIECES);
    round_plan *plan = &round->plan;
    round->pieces.size = plan->count = 0;
    plan->last = idm_cutter_is_done(l->cutter);
    while (!plan->last && plan->count < wanted) {
        round->status = idm_cutter_next(l->cutter, &round->pieces, &round->error);
        if (round->pieces.size > plan->starts[plan->count])
            plan->starts[++plan->count] = round->pieces.size;
        plan->last = round->status != IDM_OK || idm_cutter_is_done(l->cutter);
    }
}

static idm_extent share_of(const loader *l, int rank) {
    const round_plan *plan = &l->current.plan;
    const int64_t first = plan->starts[idm_part_start(plan->count, l->comm->size, rank)];
    const int64_t end = plan->starts[idm_part_start(plan->count, l->comm->size, rank + 1)];
    return (idm_extent){.first = first, .count = end - first};
}

/* Leaves this rank's share at the start of current.pieces. */
static idm_status deal_pieces(loader *l, idm_error *error) {
    idm_comm *comm = l->comm;
    cut_round *round = &l->current;
    IDM_TRY(idm_comm_broadcast(comm, &round->plan, sizeof round->plan, 0, error));
    l->first_piece = idm_part_start(round->plan.count, comm->size, comm->rank);
    l->piece_count = idm_part_start(round->plan.count, comm->size, comm->rank + 1) - l->first_piece;

    const int64_t bytes = share_of(l, comm->rank).count;
    idm_status status = idm_buffer_reserve(&round->pieces, comm->rank == 0 ? 0 : bytes, error);
    for (int64_t i = 0; i < l->piece_count && status == IDM_OK; i++) {
        l->parsed[i].size = 0;
        status = idm_buffer_reserve(&l->parsed[i], sizeof(idm_parsed), error);
    }
    IDM_TRY(idm_comm_agree(comm, status, error));
    for (int rank = 0; rank < comm->size; rank++) {
        l->sends[rank] = comm->rank == 0 ? share_of(l, rank) : (idm_extent){0};
        l->receives[rank] = (idm_extent){.count = rank == 0 ? bytes : 0};
    }
    const idm_transfer transfer = {.send = round->pieces.bytes,
                                   .sends = l->sends,
                                   .receive = round->pieces.bytes,
                                   .receives = l->receives,
                                   .element_size = 1};
    return idm_comm_exchange(comm, &transfer, 1, error);
}

/* `index` counts from this rank's first piece. Rank 0 holds them all. */
static idm_piece *piece_at(const loader *l, int64_t index) {
    const int64_t *starts = l->current.plan.starts + l->first_piece;
    return (idm_piece *)(l->current.pieces.bytes + starts[index] - starts[0]);
}

static void round_task(void *context, int64_t task, int worker) {
    (void)worker;
    loader *l = context;
    if (task > 0)
        idm_parse_piece(l->config, piece_at(l, task - 1), &l->parsed[task - 1]);
    else if (l->cutter && !l->current.plan.last)
        cut_next_round(l);
}

static idm_status report(loader *l, idm_error *error) {
    rank_report mine = {.room = l->memory_bytes - idm_store_bytes(l->store),
                        .writer = l->store->cache.writer};
    for (int64_t i = 0; i < l->piece_count; i++) mine.bytes += l->parsed[i].size;
    return idm_comm_all_gather(l->comm, &mine, l->reports, sizeof mine, error);
}

static idm_status spill_if_full(loader *l, idm_error *error) {
    if (l->store->cache.directory || l->store->drain) return IDM_OK;
    int64_t room = INT64_MAX, bytes = 0;
    for (int rank = 0; rank < l->comm->size; rank++) {
        room = idm_min(room, l->reports[rank].room);
        bytes += l->reports[rank].bytes;
    }
    if (bytes <= room) return IDM_OK;
    IDM_TRY(idm_cache_spill(&l->store->cache, l->options->spill_directory, l->comm, error));
    return report(l, error); /* the writers have changed */
}

/* Leaves every rank's results with each writer. */
static idm_status collect_results(loader *l, idm_error *error) {
    idm_comm *comm = l->comm;
    if (comm->size == 1) return IDM_OK; /* they are in `parsed` */
    const bool writer = l->store->cache.writer;
    int64_t total = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        const int64_t bytes = writer || rank == comm->rank ? l->reports[rank].bytes : 0;
        l->receives[rank] = (idm_extent){.first = total, .count = bytes};
        total += bytes;
    }
    const idm_extent own = l->receives[comm->rank];
    for (int rank = 0; rank < comm->size; rank++)
        l->sends[rank] = l->reports[rank].writer || rank == comm->rank ? own : (idm_extent){0};

    l->results.size = 0;
    IDM_TRY(idm_comm_agree(comm, idm_buffer_reserve(&l->results, total, error), error));
    for (int64_t i = 0, at = own.first; i < l->piece_count; at += l->parsed[i++].size)
        memcpy(l->results.bytes + at, l->parsed[i].bytes, (size_t)l->parsed[i].size);
    const idm_transfer transfer = {.send = l->results.bytes,
                                   .sends = l->sends,
                                   .receive = l->results.bytes,
                                   .receives = l->receives,
                                   .element_size = 1};
    return idm_comm_exchange(comm, &transfer, 1, error);
}

/* With both 0 and -1 in one file, one of the two is not "no". */
static idm_status check_labels(loader *l, const idm_piece *piece, const idm_parsed *parsed,
                               idm_error *error) {
    if (piece->file != l->label_file) l->zero_line = l->minus_line = 0;
    l->label_file = piece->file;
    if (!l->zero_line) l->zero_line = parsed->zero_line;
    if (!l->minus_line) l->minus_line = parsed->minus_line;
    if (!l->zero_line || !l->minus_line) return IDM_OK;
    const bool minus_first = l->minus_line < l->zero_line;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s:%lld: column %lld (%s): the label is %d, but %d on line %lld; use 0 and 1, "
                    "or -1 and 1",
                    idm_piece_path(piece), (long long)idm_max(l->zero_line, l->minus_line),
                    (long long)piece->positions[IDM_LABEL_INPUT] + 1, l->config->data.label,
                    minus_first ? 0 : -1, minus_first ? -1 : 0,
                    (long long)idm_min(l->zero_line, l->minus_line));
}

/* Rank 0 meets every fault, in the order of the data, and is the rank that an agreement reports. */
static idm_status store_results(loader *l, idm_error *error) {
    if (!l->store->cache.writer) return IDM_OK;
    for (int64_t i = 0, at = 0; i < l->current.plan.count; i++) {
        const idm_parsed *parsed =
            (const idm_parsed *)(l->comm->size == 1 ? l->parsed[i].bytes : l->results.bytes + at);
        if (l->cutter) IDM_TRY(check_labels(l, piece_at(l, i), parsed, error));
        if (parsed->status != IDM_OK)
            return idm_fail(error, parsed->status, "%s", parsed->error.message);
        IDM_TRY(idm_store_add(l->store, parsed, error));
        at += parsed->bytes;
    }
    if (l->current.status == IDM_OK) return IDM_OK;
    return idm_fail(error, l->current.status, "%s", l->current.error.message);
}

static idm_status run_rounds(loader *l, idm_error *error) {
    if (l->cutter) cut_next_round(l);
    do {
        const cut_round used = l->current;
        l->current = l->next;
        l->next = used;
        IDM_TRY(deal_pieces(l, error));
        idm_threads_run(l->threads, l->piece_count + 1, round_task, l);
        IDM_TRY(report(l, error));
        IDM_TRY(spill_if_full(l, error));
        IDM_TRY(collect_results(l, error));
        IDM_TRY(idm_comm_agree(l->comm, store_results(l, error), error));
    } while (!l->current.plan.last);
    return idm_store_seal(l->store, l->comm, error);
}

static idm_status prepare(loader *l, const idm_config *lasting, const idm_drain *drain,
                          idm_error *error) {
    l->store = idm_store_create(lasting, l->options);
    l->reports = idm_calloc(l->comm->size, sizeof *l->reports);
    l->sends = idm_calloc(l->comm->size, sizeof *l->sends);
    l->receives = idm_calloc(l->comm->size, sizeof *l->receives);
    if (!l->store || !l->reports || !l->sends || !l->receives)
        return idm_out_of_memory(error, "the data");
    l->memory_bytes = l->options->memory_bytes;
    if (l->memory_bytes <= 0)
        l->memory_bytes =
            idm_min(DEFAULT_MEMORY_BYTES, idm_host_available_bytes() / 4 / l->comm->local_size);
    l->store->drain = drain;
    if (drain) l->store->cache.writer = l->comm->rank == 0;
    if (l->comm->rank != 0) return IDM_OK;
    idm_error overlap = {""};
    idm_warn_of_text_overlap(&l->config->data, &overlap);
    if (*overlap.message) idm_source_warn_of_overlap(&l->store->base, overlap.message);
    const int64_t piece_bytes = l->options->piece_bytes;
    IDM_TRY(idm_cutter_create(l->config, piece_bytes > 0 ? piece_bytes : DEFAULT_PIECE_BYTES,
                              &l->cutter, error));
    if (l->options->labels_unused) idm_cutter_use_for_prediction(l->cutter, lasting->data.label);
    idm_cutter_keep(l->cutter, (idm_names){(char **)l->options->keep, l->options->keep_count});
    return IDM_OK;
}

idm_status idm_text_open(const idm_config *config, const idm_data_options *options,
                         const idm_drain *drain, idm_comm *comm, idm_threads *threads,
                         idm_source **out, idm_error *error) {
    *out = NULL;
    const idm_config view = idm_config_to_read(config, options);
    loader l = {.config = &view, .options = options, .comm = comm, .threads = threads};
    const idm_status prepared = prepare(&l, config, drain, error);
    idm_status status = idm_comm_agree(comm, prepared, error);
    if (status == IDM_OK && prepared == IDM_OK) status = run_rounds(&l, error);
    if (status == IDM_OK)
        *out = &l.store->base;
    else if (l.store)
        l.store->base.ops->destroy(&l.store->base);

    idm_cutter_destroy(l.cutter);
    idm_buffer_release(&l.current.pieces);
    idm_buffer_release(&l.next.pieces);
    idm_buffer_release(&l.results);
    for (int i = 0; i < MAX_PIECES; i++) idm_buffer_release(&l.parsed[i]);
    free(l.reports);
    free(l.sends);
    free(l.receives);
    return status;
}
