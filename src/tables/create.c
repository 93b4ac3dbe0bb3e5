/* Putting a set of tables together, and taking it apart. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "dense/host_sum.h"
#include "embedding/nondeterministic_mode.h"
#include "plan/expected_use.h"
#include "plan/file.h"
#include "plan/plan.h"
#include "tables/lookup.h"

_Static_assert((int)IDM_BLOCK_SAMPLES == (int)IDM_BLOCK, "the public block is the contract's");

/* The options, checked. */
typedef struct setup {
    idm_tables_options options;
    idm_sharding sharding;
    int64_t placements_digest;
} setup;

static bool is_possible(idm_placement p, int64_t dim, int ranks) {
    if (p.sharding <= IDM_SHARD_AUTO || p.sharding > IDM_SHARD_REPLICATED) return false;
    if (idm_is_row_sharded(&p)) return true;
    if (p.owner < 0 || p.owner >= ranks) return false;
    return p.sharding == IDM_SHARD_TABLE ||
           (p.slice_dim >= IDM_LEAST_SLICE && p.slice_dim <= idm_widest_slice(dim) &&
            (p.slice_dim & (p.slice_dim - 1)) == 0);
}

static idm_status read_placements(const idm_description *d, int ranks, setup *s, idm_error *error) {
    if (s->options.plan || s->sharding != IDM_SHARD_AUTO)
        return idm_fail(error, IDM_ERR_INVALID, "give only one of sharding, plan and placements");
    for (int64_t t = 0; t < d->spec.table_count; t++) {
        const idm_placement p = s->options.placements[t];
        if (!is_possible(p, d->tables[t].dim, ranks))
            return idm_fail(error, IDM_ERR_INVALID,
                            "placements[%" PRId64
                            "] has sharding %d, owner %d and slice_dim %" PRId64
                            ", which is no placement for a dim of %" PRId64 " on %d ranks",
                            t, (int)p.sharding, p.owner, p.slice_dim, d->tables[t].dim, ranks);
        if (p.cache_bytes < 0)
            return idm_fail(error, IDM_ERR_INVALID,
                            "placements[%" PRId64 "].cache_bytes is negative", t);
        const int64_t numbers[] = {p.sharding, p.owner, p.slice_dim, p.cache_bytes};
        for (int64_t i = 0; i < IDM_COUNT_OF(numbers); i++)
            s->placements_digest = idm_digest_integer(s->placements_digest, numbers[i]);
    }
    return IDM_OK;
}

static idm_status read_options(const idm_tables *tables, const idm_tables_options *theirs,
                               int ranks, setup *s, idm_error *error) {
    idm_tables_options *ours = &s->options;
    IDM_TRY(idm_read_sized("idm_tables_options", theirs, ours, sizeof *ours, error));
    IDM_TRY(idm_read_sharding(ours->sharding, &s->sharding, error));
    IDM_TRY(idm_plan_check_wish(ours->plan, s->sharding, error));
    if (ours->table_memory < 0)
        return idm_fail(error, IDM_ERR_INVALID, "table_memory is %" PRId64 ", must not be negative",
                        ours->table_memory);
    if (ours->table_dir && !*ours->table_dir)
        return idm_fail(error, IDM_ERR_INVALID, "table_dir is empty");
    if (ours->placements) IDM_TRY(read_placements(&tables->description, ranks, s, error));
    if (tables->context && (ours->device || ours->isa || ours->threads || ours->comm))
        return idm_fail(error, IDM_ERR_INVALID,
                        "the context decides device, isa, threads and comm; leave them 0");
    return IDM_OK;
}

static idm_status agree_on_setup(idm_comm *comm, idm_status status, const idm_description *d,
                                 const setup *s, idm_error *error) {
    const idm_tables_options *options = &s->options;
    const idm_common arguments[] = {
        {"the tables", d->tables_digest, true},
        {"the features", d->features_digest, true},
        {"optimizer", d->spec.optimizer, false},
        {"eps", idm_digest_real(0, d->optimizer.eps), true},
        {"weight_decay", idm_float_bits(d->optimizer.weight_decay), true},
        {"seed", (int64_t)d->seed, true},
        {"rounding_seed", (int64_t)d->spec.rounding_seed, true},
        {"start_at_zero", d->start_at_zero, false},
        {"max_batch", d->max_batch, false},
        {"row_per_id", d->spec.row_per_id, false},
        {"own_batches", d->spec.own_batches, false},
        {"comm", idm_digest_text(0, options->comm ? options->comm : "auto"), true},
        {"sharding", s->sharding, true},
        {"plan", options->plan ? idm_digest_text(0, options->plan) : 0, true},
        {"placements", s->placements_digest, true},
        {"table_memory", options->table_memory, false},
        {"unchecked", options->unchecked, false}};
    _Static_assert(IDM_COUNT_OF(arguments) <= IDM_MAX_COMMON, "too many arguments to compare");
    return idm_agree_on_call(comm, IDM_CALL_CREATE, status, arguments, IDM_COUNT_OF(arguments),
                             error);
}

static idm_status allocate_records(idm_tables *tables, idm_error *error) {
    const idm_description *d = &tables->description;
    idm_memory *memory = &tables->memory;
    const int ranks = tables->partition.ranks;
    tables->plan = idm_allocate_host(memory, d->spec.table_count, sizeof(idm_placement));
    tables->updates = idm_allocate_host(memory, d->spec.table_count, sizeof(idm_update));
    tables->sends = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    tables->receives = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    tables->one_each = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    idm_shares_allocate(&tables->sum_shares, memory, ranks);
    tables->rules = idm_allocate_copy(memory, d->rules, d->feature_count, sizeof *d->rules);
    idm_reserve_mirrored(memory, &tables->words, 2, sizeof(uint32_t));
    IDM_TRY(idm_memory_status(memory, "the plan", error));
    for (int rank = 0; rank < ranks; rank++) tables->one_each[rank] = (idm_extent){rank, 1};
    return IDM_OK;
}

/* Local: rank 0 alone reads a plan file. */
static idm_status choose_plan(idm_tables *tables, const setup *s, idm_error *error) {
    const idm_embedding_spec *spec = &tables->description.spec;
    const idm_comm *comm = tables->context->comm;
    if (s->options.plan)
        return comm->rank == 0
                   ? idm_plan_read(s->options.plan, spec, comm->size, tables->plan, error)
                   : IDM_OK;
    if (!s->options.placements)
        return idm_plan_tables(spec, s->sharding, tables->partition, tables->plan, error);
    memmove(tables->plan, s->options.placements, (size_t)spec->table_count * sizeof *tables->plan);
    idm_plan_settle(spec, comm->size, tables->plan);
    return IDM_OK;
}

static void warn_of_caches(idm_tables *tables) {
    const idm_embedding_spec *spec = &tables->description.spec;
    int64_t count = 0, first = 0;
    for (int64_t t = spec->table_count - 1; t >= 0; t--)
        if (tables->plan[t].cache_bytes) count++, first = t;
    if (count == 0) return;
    idm_error text;
    idm_describe(&text, "table '%s' is", spec->tables[first].name);
    if (count > 1)
        idm_describe(&text, "table '%s' and %" PRId64 " more are", spec->tables[first].name,
                     count - 1);
    idm_describe(&text,
                 "%s behind a cache, which is slower, since memory is short; --table-memory and "
                 "--table-dir set its size and place",
                 text.message);
    idm_add_warning(&tables->warning, text.message);
}

static idm_status allocate_rows(idm_tables *tables, const idm_tables_options *options,
                                idm_error *error) {
    idm_description *d = &tables->description;
    IDM_TRY(idm_plan_fit(&d->spec, tables->context, options->table_memory, tables->plan, error));
    if (!options->table_memory) warn_of_caches(tables);
    d->spec.table_dir = options->table_dir;
    const idm_status status = idm_embedding_create(&d->spec, tables->plan, tables->context,
                                                   &tables->partition, &tables->embedding, error);
    d->spec.table_dir = NULL; /* the caller's string is not kept */
    IDM_TRY(status);
    if (!d->start_at_zero) idm_embedding_initialise(tables->embedding, d->seed);
    return IDM_OK;
}

/* Other tables may share the context, so the warning about the mode goes to a copy of it. */
static idm_status choose_mode(idm_tables *tables, const char *word, idm_error *error) {
    idm_context copy = *tables->context;
    IDM_TRY(idm_choose_nondeterminism(&copy, word,
                                      tables->unchecked ? "training" : "idm_tables_create",
                                      &tables->nondeterminism, error));
    tables->warning = copy.warning;
    tables->description.spec.atomics = tables->nondeterminism.atomics;
    if (tables->nondeterminism.atomics && tables->description.spec.row_per_id)
        return idm_fail(error, IDM_ERR_INVALID, "the nondeterministic mode has no row_per_id");
    return IDM_OK;
}

static idm_status build(idm_tables *tables, idm_comm *comm, const setup *s, idm_error *error) {
    const idm_tables_options *options = &s->options;
    if (!tables->context) {
        const idm_context_options request = {.size = sizeof request,
                                             .device = options->device,
                                             .isa = options->isa,
                                             .comm = options->comm,
                                             .threads = options->threads};
        tables->owns_context = true;
        IDM_TRY(idm_context_create(comm, &request, &tables->context, error));
    }
    tables->unchecked = options->unchecked;
    IDM_TRY(choose_mode(tables, options->nondeterministic, error));
    tables->memory.backend = tables->context->backend;
    tables->partition = idm_context_partition(tables->context, tables->description.max_batch);
    idm_status status = allocate_records(tables, error);
    if (status == IDM_OK) status = choose_plan(tables, s, error);
    if (options->plan) {
        IDM_TRY(idm_agree(comm, status, error));
        IDM_TRY(idm_comm_broadcast(
            comm, tables->plan, tables->description.spec.table_count * IDM_SIZE_OF(idm_placement),
            0, error));
    }
    if (status == IDM_OK) status = allocate_rows(tables, options, error);
    return idm_context_sync_and_agree(tables->context, status, error);
}

/* Without a context, the tables make their own on `comm`. */
static idm_status create(idm_context *context, idm_comm *comm, const idm_tables_config *config,
                         const idm_tables_options *options, idm_tables **out, idm_error *error) {
    static const idm_description nothing;
    const idm_float_mode mode = idm_float_mode_enter();
    setup s = {0};
    idm_tables *tables = calloc(1, sizeof *tables);
    idm_status status = tables ? IDM_OK : idm_out_of_memory(error, "the tables");
    if (tables) tables->context = context;
    if (!out) status = idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    if (status == IDM_OK) status = idm_description_read(config, &tables->description, error);
    if (status == IDM_OK) status = read_options(tables, options, comm->size, &s, error);
    status = agree_on_setup(comm, status, tables ? &tables->description : &nothing, &s, error);
    if (status == IDM_OK) status = build(tables, comm, &s, error);
    if (status == IDM_OK)
        *out = tables;
    else
        idm_tables_destroy(tables);
    idm_float_mode_leave(&mode);
    return status;
}

idm_status idm_tables_create(const idm_tables_config *config, idm_comm *comm,
                             const idm_tables_options *options, idm_tables **out,
                             idm_error *error) {
    if (out) *out = NULL;
    if (!comm) return idm_fail(error, IDM_ERR_INVALID, "the group of ranks is NULL");
    return create(NULL, comm, config, options, out, error);
}

idm_status idm_tables_create_in(idm_context *context, const idm_tables_config *config,
                                const idm_tables_options *options, idm_tables **out,
                                idm_error *error) {
    if (out) *out = NULL;
    if (!context) return idm_fail(error, IDM_ERR_INVALID, "the context is NULL");
    return create(context, context->comm, config, options, out, error);
}

static idm_status expect_loaded_rows(idm_description *d, const idm_expected_use *use,
                                     idm_error *error) {
    idm_expected_use known;
    IDM_TRY(idm_read_sized("idm_expected_use", use, &known, sizeof known, error));
    for (int64_t t = 0; known.keyed_rows && t < d->spec.table_count; t++)
        d->tables[t].loaded_rows = idm_max(known.keyed_rows[t], 0);
    return IDM_OK;
}

/* Local: plans for `use`, or checks the plan that the options give. `tables` has no rows. */
static idm_status plan_for_use(idm_tables *tables, const setup *s, const idm_expected_use *use,
                               idm_error *error) {
    const idm_description *d = &tables->description;
    const idm_hardware hardware = idm_hardware_of(tables->context, s->options.table_memory);
    const idm_partition partition = idm_context_partition(tables->context, use ? d->max_batch : 0);
    idm_workload workload;
    idm_status status = idm_workload_init(&workload, &d->spec, partition, error);
    if (status == IDM_OK && use) status = expect_loaded_rows(&tables->description, use, error);
    if (status == IDM_OK && use)
        status = idm_workload_expect(&workload, use, d->feature_count, error);
    if (status == IDM_OK)
        status = s->options.plan || s->options.placements
                     ? choose_plan(tables, s, error)
                     : idm_plan_choose(&workload, &hardware, s->sharding, tables->plan, error);
    if (status == IDM_OK) status = idm_plan_caches(&workload, &hardware, tables->plan, error);
    if (status == IDM_OK) status = idm_plan_check(&workload, &hardware, tables->plan, NULL, error);
    idm_workload_release(&workload);
    return status;
}

static idm_status plan_on_this_rank(idm_tables *tables, const idm_tables_config *config,
                                    const idm_tables_options *options, const idm_expected_use *use,
                                    idm_error *error) {
    const idm_comm *comm = tables->context->comm;
    setup s = {0};
    if (!tables->plan) return idm_fail(error, IDM_ERR_INVALID, "placements is NULL");
    IDM_TRY(idm_description_read(config, &tables->description, error));
    IDM_TRY(read_options(tables, options, comm->size, &s, error));
    IDM_TRY(idm_nondeterminism_read(s.options.nondeterministic, &tables->nondeterminism, error));
    tables->description.spec.atomics = tables->nondeterminism.atomics;
    return comm->rank == 0 ? plan_for_use(tables, &s, use, error) : IDM_OK;
}

idm_status idm_tables_plan(idm_context *context, const idm_tables_config *config,
                           const idm_tables_options *options, const idm_expected_use *use,
                           idm_placement *placements, idm_error *error) {
    if (!context) return idm_fail(error, IDM_ERR_INVALID, "the context is NULL");
    const idm_float_mode mode = idm_float_mode_enter();
    idm_comm *comm = context->comm;
    idm_tables tables = {.context = context, .plan = placements};
    idm_status status =
        idm_agree(comm, plan_on_this_rank(&tables, config, options, use, error), error);
    const idm_common same = {"the tables", tables.description.tables_digest, true};
    if (status == IDM_OK)
        status = idm_agree_on_call(comm, IDM_CALL_CREATE, status, &same, 1, error);
    if (status == IDM_OK)
        status = idm_comm_broadcast(
            comm, placements, tables.description.spec.table_count * IDM_SIZE_OF(idm_placement), 0,
            error);
    idm_description_release(&tables.description);
    idm_float_mode_leave(&mode);
    return status;
}

void idm_tables_destroy(idm_tables *tables) {
    if (!tables) return;
    const idm_float_mode mode = idm_float_mode_enter();
    while (tables->lookups) idm_lookup_destroy(tables->lookups);
    idm_host_sum_destroy(tables->sum);
    idm_embedding_destroy(tables->embedding);
    idm_memory_release(&tables->memory);
    if (tables->owns_context) idm_context_destroy(tables->context);
    idm_float_mode_leave(&mode);
    idm_description_release(&tables->description);
    free(tables->waiting);
    free(tables->moved_values);
    free(tables);
}
