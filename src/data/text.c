/* Parses text once. Where they can, the ranks read their own shares of it, in waves. A pipe, a lone
 * compressed file, and files that some rank cannot see are read by rank 0, which deals out their
 * pieces for all ranks to parse. Parquet goes into the same store by a reader of its own. */
#include "base/host.h"
#include "data/overlap.h"
#include "data/parquet/load.h"
#include "data/wave.h"

enum { DEFAULT_PIECE_BYTES = 1 << 18, DEFAULT_MEMORY_BYTES = 256 << 20 };

/* Each is the least that any rank asks for. */
typedef struct sizes {
    int64_t piece_bytes, memory_bytes, threads;
} sizes;

typedef struct loader {
    const idm_data_options *options;
    idm_comm *comm;
    idm_store *store;
    idm_rounds rounds;
    idm_shares shares;
    idm_backlog backlog;

    /* For dealing. */
    idm_extent *sends, *receives;
    char *outcomes; /* an idm_parsed without its samples for each piece of a round */
} loader;

static idm_extent pieces_of(const loader *l, int rank) {
    const int64_t count = l->rounds.current.plan.count;
    const int64_t first = idm_part_start(count, l->comm->size, rank);
    return (idm_extent){first, idm_part_start(count, l->comm->size, rank + 1) - first};
}

static idm_extent bytes_of(const loader *l, int rank) {
    const idm_extent pieces = pieces_of(l, rank);
    const int64_t *starts = l->rounds.current.plan.starts + pieces.first;
    return (idm_extent){starts[0], starts[pieces.count] - starts[0]};
}

/* Leaves this rank's pieces at the start of the current round's buffer. */
static idm_status deal_pieces(loader *l, idm_error *error) {
    idm_comm *comm = l->comm;
    idm_round *round = &l->rounds.current;
    IDM_TRY(idm_comm_broadcast(comm, &round->plan, sizeof round->plan, 0, error));
    const int64_t bytes = bytes_of(l, comm->rank).count;
    if (comm->rank != 0) round->pieces.size = 0;
    IDM_TRY(idm_agree(comm, idm_buffer_reserve(&round->pieces, comm->rank == 0 ? 0 : bytes, error),
                      error));
    for (int rank = 0; rank < comm->size; rank++) {
        l->sends[rank] = comm->rank == 0 ? bytes_of(l, rank) : (idm_extent){0};
        l->receives[rank] = (idm_extent){.count = rank == 0 ? bytes : 0};
    }
    const idm_transfer transfer = {round->pieces.bytes, l->sends, round->pieces.bytes, l->receives,
                                   1};
    return idm_comm_exchange(comm, &transfer, 1, error);
}

static idm_status gather_outcomes(loader *l, idm_error *error) {
    idm_comm *comm = l->comm;
    const idm_extent own = pieces_of(l, comm->rank);
    for (int64_t i = 0; i < own.count; i++)
        memcpy(l->outcomes + (own.first + i) * IDM_SIZE_OF(idm_parsed), l->rounds.parsed[i].bytes,
               sizeof(idm_parsed));
    for (int rank = 0; rank < comm->size; rank++) {
        l->sends[rank] = rank == 0 ? own : (idm_extent){0};
        l->receives[rank] = comm->rank == 0 ? pieces_of(l, rank) : (idm_extent){0};
    }
    const idm_transfer transfer = {l->outcomes, l->sends, l->outcomes, l->receives,
                                   sizeof(idm_parsed)};
    return idm_comm_exchange(comm, &transfer, 1, error);
}

/* Rank 0 meets every fault, in the order of the data, and is the rank that an agreement reports. */
static idm_status keep_results(loader *l, idm_error *error) {
    const idm_round *round = &l->rounds.current;
    for (int64_t i = 0; l->comm->rank == 0 && i < round->plan.count; i++)
        IDM_TRY(idm_rounds_check(
            &l->rounds, i, (const idm_parsed *)(l->outcomes + i * IDM_SIZE_OF(idm_parsed)), error));
    if (l->comm->rank == 0 && round->status != IDM_OK)
        return idm_fail(error, round->status, "%s", round->error.message);
    for (int64_t i = 0; i < pieces_of(l, l->comm->rank).count; i++)
        IDM_TRY(idm_backlog_add(&l->backlog, (const idm_parsed *)l->rounds.parsed[i].bytes, error));
    return IDM_OK;
}

/* Rank 0 reads the files from `at` up to `end`, and `at` moves past them. */
static idm_status deal_files(loader *l, idm_bookmark *at, int64_t end, idm_error *error) {
    idm_comm *comm = l->comm;
    idm_rounds *rounds = &l->rounds;
    rounds->wanted = 0;
    if (comm->rank == 0)
        idm_rounds_start(rounds, NULL, at, (idm_place){.file = end},
                         (int64_t)comm->size * idm_threads_count(rounds->threads));
    do {
        idm_rounds_advance(rounds);
        IDM_TRY(deal_pieces(l, error));
        const idm_extent own = pieces_of(l, comm->rank);
        IDM_TRY(idm_agree(comm, idm_rounds_parse(rounds, own.first, own.count, error), error));
        IDM_TRY(gather_outcomes(l, error));
        IDM_TRY(idm_agree(comm, keep_results(l, error), error));
        IDM_TRY(idm_backlog_commit(&l->backlog, error));
    } while (!rounds->current.plan.last);
    if (comm->rank == 0) *at = idm_rounds_bookmark(rounds);
    return idm_comm_broadcast(comm, at, sizeof *at, 0, error);
}

static idm_status read_files(loader *l, idm_error *error) {
    idm_shares *shares = &l->shares;
    const int64_t count = shares->list ? shares->list->count : 0;
    idm_bookmark at = {.line = 1};
    if (!shares->files) return deal_files(l, &at, count, error);
    while (at.place.file < count) {
        IDM_TRY(idm_shares_plan(shares, at.place, error));
        IDM_TRY(shares->count > 0 ? idm_read_wave(shares, &l->rounds, &l->backlog, &at, error)
                                  : deal_files(l, &at, at.place.file + 1, error));
    }
    return IDM_OK;
}

static idm_status agree_on_sizes(const loader *l, sizes *out, idm_error *error) {
    const idm_data_options *options = l->options;
    int64_t least[] = {
        options->piece_bytes > 0 ? options->piece_bytes : DEFAULT_PIECE_BYTES,
        options->memory_bytes > 0
            ? options->memory_bytes
            : idm_min(DEFAULT_MEMORY_BYTES, idm_host_available_bytes() / 4 / l->comm->local_size),
        idm_threads_count(l->rounds.threads)};
    IDM_TRY(idm_comm_minimum(l->comm, least, (int)IDM_COUNT_OF(least), error));
    *out = (sizes){least[0], least[1], least[2]};
    return IDM_OK;
}

/* Only rank 0 must be able to list the files. */
static idm_status make_cutter(loader *l, int64_t piece_bytes, idm_error *error) {
    const idm_data_options *options = l->options;
    const idm_status status =
        idm_cutter_create(l->rounds.config, piece_bytes, &l->rounds.cutter, error);
    if (status != IDM_OK) return l->comm->rank == 0 ? status : IDM_OK;
    if (options->labels_unused && !l->store->drain) idm_cutter_use_for_prediction(l->rounds.cutter);
    idm_cutter_keep(l->rounds.cutter, (idm_names){(char **)options->keep, options->keep_count});
    return IDM_OK;
}

static idm_status prepare(loader *l, const idm_config *lasting, const idm_drain *drain, sizes size,
                          idm_error *error) {
    l->store = idm_store_create(lasting, l->options);
    l->sends = idm_calloc(l->comm->size, sizeof *l->sends);
    l->receives = idm_calloc(l->comm->size, sizeof *l->receives);
    l->outcomes = idm_calloc(IDM_MAX_PIECES, sizeof(idm_parsed));
    if (!l->store || !l->sends || !l->receives || !l->outcomes)
        return idm_out_of_memory(error, "the data");
    l->store->drain = drain;
    IDM_TRY(idm_backlog_init(&l->backlog, l->store, l->comm, size.memory_bytes, size.piece_bytes,
                             error));
    idm_error overlap = {""};
    if (l->comm->rank == 0) idm_warn_of_text_overlap(&l->rounds.config->data, &overlap);
    if (*overlap.message) idm_source_warn_of_overlap(&l->store->base, overlap.message);
    return IDM_OK;
}

static idm_status read_text(loader *l, sizes size, idm_error *error) {
    idm_error own = {""};
    const idm_status made = make_cutter(l, size.piece_bytes, &own);
    if (made != IDM_OK) idm_describe(error, "%s", own.message);
    IDM_TRY(idm_agree(l->comm, made, error));
    const idm_cutter *cutter = l->rounds.cutter;
    IDM_TRY(idm_shares_init(&l->shares, cutter ? idm_cutter_files(cutter) : NULL,
                            l->rounds.config->data.encoding, size.piece_bytes, size.threads,
                            l->comm, error));
    IDM_TRY(read_files(l, error));
    idm_text_work *work = &l->store->base.work;
    work->read_bytes = cutter ? idm_cutter_bytes_read(cutter) : 0;
    work->parsed_bytes = l->rounds.parsed_bytes;
    return IDM_OK;
}

static idm_status read_parquet(loader *l, idm_error *error) {
    const idm_parquet_reading reading = {
        .config = l->rounds.config,
        .kept = {(char **)l->options->keep, l->options->keep_count},
        .threads = l->rounds.threads};
    return idm_parquet_load_samples(&reading, &l->backlog, error);
}

static idm_status load(loader *l, const idm_config *lasting, const idm_drain *drain,
                       idm_error *error) {
    sizes size;
    IDM_TRY(agree_on_sizes(l, &size, error));
    IDM_TRY(idm_agree(l->comm, prepare(l, lasting, drain, size, error), error));
    IDM_TRY(lasting->data.format == IDM_FORMAT_PARQUET ? read_parquet(l, error)
                                                       : read_text(l, size, error));
    return idm_store_seal(l->store, l->comm, error);
}

idm_status idm_text_open(const idm_config *config, const idm_data_options *options,
                         const idm_drain *drain, idm_comm *comm, idm_threads *threads,
                         idm_source **out, idm_error *error) {
    idm_config view = idm_config_to_read(config, options);
    if (drain) view.id_form = drain->id_form;
    loader l = {.options = options, .comm = comm, .rounds = {.config = &view, .threads = threads}};
    const idm_status status = load(&l, config, drain, error);
    idm_backlog_release(&l.backlog);
    idm_shares_release(&l.shares);
    idm_rounds_release(&l.rounds);
    free(l.sends);
    free(l.receives);
    free(l.outcomes);
    *out = status == IDM_OK ? &l.store->base : NULL;
    if (!*out && l.store) l.store->base.ops->destroy(&l.store->base);
    return status;
}
