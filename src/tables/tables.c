/* Putting a set of tables together, and what all of its calls have in common. */
#include "tables/tables.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "embedding/nondeterministic_mode.h"

_Static_assert((int)IDM_BLOCK_SAMPLES == (int)IDM_BLOCK, "the public block is the contract's");

static idm_status read_options(const idm_tables_options *theirs, idm_tables_options *ours,
                               idm_sharding *sharding, idm_error *error) {
    IDM_TRY(idm_read_sized("idm_tables_options", theirs, ours, sizeof *ours, error));
    IDM_TRY(idm_read_sharding(ours->sharding, sharding, error));
    if (ours->threads >= 0 && ours->threads <= IDM_MAX_THREADS) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "threads is %" PRId64 ", must be from 1 to %d",
                    ours->threads, IDM_MAX_THREADS);
}

static idm_status agree_on_setup(idm_comm *comm, idm_status status, const idm_description *d,
                                 const char *transport, idm_sharding sharding, idm_error *error) {
    const idm_common arguments[] = {
        {"the tables", d->tables_digest, true},
        {"the features", d->features_digest, true},
        {"optimizer", d->spec.optimizer, false},
        {"eps", idm_digest_real(0, d->eps), true},
        {"seed", (int64_t)d->seed, true},
        {"max_batch", d->max_batch, false},
        {"comm", idm_digest_text(0, transport ? transport : "auto"), true},
        {"sharding", sharding, true}};
    _Static_assert(IDM_COUNT_OF(arguments) <= IDM_MAX_COMMON, "too many arguments to compare");
    return idm_agree_on_call(comm, IDM_CALL_CREATE, status, arguments, IDM_COUNT_OF(arguments),
                             error);
}

static idm_status allocate_rows(idm_tables *tables, idm_sharding sharding, idm_error *error) {
    const idm_embedding_spec *spec = &tables->description.spec;
    const int ranks = tables->partition.ranks;
    tables->plan = idm_allocate_host(&tables->memory, spec->table_count, sizeof(idm_placement));
    tables->sends = idm_allocate_host(&tables->memory, ranks, sizeof(idm_extent));
    tables->receives = idm_allocate_host(&tables->memory, ranks, sizeof(idm_extent));
    idm_reserve_mirrored(&tables->memory, &tables->magnitude, 1, sizeof(uint32_t));
    IDM_TRY(idm_memory_status(&tables->memory, "the plan", error));
    IDM_TRY(idm_plan_tables(spec, sharding, ranks, tables->plan, error));
    IDM_TRY(idm_plan_check_memory(spec, tables->plan, tables->device, error));
    IDM_TRY(idm_embedding_create(spec, tables->plan, tables->device, &tables->partition,
                                 &tables->embedding, error));
    IDM_TRY(
        idm_routed_create(tables->embedding, tables->description.width, &tables->routed, error));
    idm_embedding_initialise(tables->embedding, tables->description.seed);
    return IDM_OK;
}

static idm_status build(idm_tables *tables, idm_comm *comm, const idm_tables_options *options,
                        idm_sharding sharding, idm_error *error) {
    const idm_context_options request = {.size = sizeof request,
                                         .device = options->device,
                                         .isa = options->isa,
                                         .comm = options->comm,
                                         .threads = options->threads};
    IDM_TRY(idm_context_create(comm, &request, &tables->device, error));
    IDM_TRY(idm_choose_nondeterminism(tables->device, options->nondeterministic,
                                      "idm_tables_create", &tables->nondeterminism, error));
    tables->description.spec.atomics = tables->nondeterminism.atomics;
    tables->memory.backend = tables->device->backend;
    tables->partition = (idm_partition){tables->description.max_batch, comm->size};
    return idm_context_sync_and_agree(tables->device, allocate_rows(tables, sharding, error),
                                      error);
}

idm_status idm_tables_create(const idm_tables_config *config, idm_comm *comm,
                             const idm_tables_options *options, idm_tables **out,
                             idm_error *error) {
    if (out) *out = NULL;
    if (!comm) return idm_fail(error, IDM_ERR_INVALID, "the group of ranks is NULL");
    const idm_float_mode mode = idm_float_mode_enter();
    idm_tables_options known = {0};
    idm_sharding sharding = IDM_SHARD_AUTO;
    idm_description description = {0};
    idm_tables *tables = calloc(1, sizeof *tables);
    idm_status status = tables ? IDM_OK : idm_out_of_memory(error, "the tables");
    if (!out) status = idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    if (status == IDM_OK) status = idm_description_read(config, &description, error);
    if (status == IDM_OK) status = read_options(options, &known, &sharding, error);
    status = agree_on_setup(comm, status, &description, known.comm, sharding, error);
    if (status == IDM_OK) {
        tables->description = description;
        status = build(tables, comm, &known, sharding, error);
    } else {
        idm_description_release(&description);
    }
    if (status == IDM_OK)
        *out = tables;
    else
        idm_tables_destroy(tables);
    idm_float_mode_leave(&mode);
    return status;
}

void idm_tables_destroy(idm_tables *tables) {
    if (!tables) return;
    const idm_float_mode mode = idm_float_mode_enter();
    idm_routed_destroy(tables->routed);
    idm_embedding_destroy(tables->embedding);
    idm_memory_release(&tables->memory);
    idm_context_destroy(tables->device);
    idm_float_mode_leave(&mode);
    idm_description_release(&tables->description);
    free(tables->offsets.data);
    free(tables->ids.data);
    free(tables->weights.data);
    free(tables->factors.data);
    free(tables->partials.data);
    free(tables->received.data);
    free(tables);
}

const char *idm_tables_warning(const idm_tables *tables) {
    return tables ? tables->device->warning.message : "";
}

int64_t idm_tables_width(const idm_tables *tables) {
    return tables ? tables->description.width : 0;
}

int64_t idm_tables_steps_done(const idm_tables *tables) { return tables ? tables->steps_done : 0; }

int idm_tables_gpu(const idm_tables *tables) {
    return tables && !tables->device->backend->is_host ? tables->device->gpu : -1;
}

void *idm_tables_stream(const idm_tables *tables) {
    return tables ? tables->device->backend->stream : NULL;
}

idm_status idm_tables_samples(const idm_tables *tables, int64_t batch, idm_extent *samples,
                              idm_error *error) {
    if (batch < 1 || batch > tables->partition.batch)
        return idm_fail(error, IDM_ERR_INVALID,
                        "batch is %" PRId64 ", must be from 1 to max_batch, %" PRId64, batch,
                        tables->partition.batch);
    *samples = idm_samples_of(&tables->partition, tables->device->comm->rank, batch);
    return IDM_OK;
}

idm_status idm_tables_share(const idm_tables *tables, int64_t batch, int64_t *first, int64_t *count,
                            idm_error *error) {
    if (!tables) return idm_fail(error, IDM_ERR_INVALID, "tables is NULL");
    if (!first || !count)
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", first ? "count" : "first");
    idm_extent samples = {0, 0};
    const idm_status status = idm_tables_samples(tables, batch, &samples, error);
    *first = samples.first;
    *count = samples.count;
    return status;
}

idm_status idm_host_buffer_reserve(idm_host_buffer *buffer, int64_t count, int64_t size,
                                   const char *purpose, idm_error *error) {
    const int64_t bytes = idm_size_mul(count, size);
    if (buffer->data && bytes <= buffer->capacity) return IDM_OK;
    free(buffer->data);
    buffer->capacity = idm_with_headroom(bytes);
    buffer->data = buffer->capacity < INT64_MAX ? malloc((size_t)buffer->capacity) : NULL;
    return buffer->data ? IDM_OK : idm_out_of_memory(error, purpose);
}

idm_status idm_tables_enter(const idm_tables *tables, idm_tables_call call, idm_float_mode *mode,
                            idm_error *error) {
    if (!tables) return idm_fail(error, IDM_ERR_INVALID, "tables is NULL");
    if (tables->broken)
        return idm_fail(error, IDM_ERR_INVALID, "the tables are unusable after an earlier failure");
    if (tables->half_loaded && call != IDM_CALL_LOAD)
        return idm_fail(error, IDM_ERR_INVALID,
                        "the tables hold part of a damaged file; load another");
    *mode = idm_float_mode_enter();
    return IDM_OK;
}

idm_status idm_tables_leave(idm_tables *tables, const idm_float_mode *mode, idm_status status) {
    tables->broken = status == IDM_ERR_DEVICE || status == IDM_ERR_COMM;
    idm_float_mode_leave(mode);
    return status;
}
