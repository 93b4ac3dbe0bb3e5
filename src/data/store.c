#include "data/store.h"

#include "data/division.h"
#include "data/packed.h"

enum { SAMPLE_SECTION = IDM_SPLIT_COUNT, CACHE_LINE = 64, PREFETCHED_BYTES = 512 };

_Static_assert(SAMPLE_SECTION + 1 == IDM_CACHE_SECTIONS,
               "an index for each split, and the samples");

static const int64_t *starts_of(const idm_store *store, idm_split split) {
    return (const int64_t *)store->cache.sections[split].bytes;
}

static const char *packed_of(const idm_store *store) {
    return store->cache.sections[SAMPLE_SECTION].bytes;
}

/* Separate loops, so that the cache misses of each overlap. Leaves where each sample starts. */
static int64_t store_count_ids(const idm_source *source, const idm_selection *selection) {
    const idm_store *store = (const idm_store *)source;
    const int64_t *starts = starts_of(store, selection->split);
    const char *packed = packed_of(store);
    int64_t *samples = selection->samples, ids = 0;
    for (int64_t i = 0; i < selection->count; i++) samples[i] = starts[samples[i]];
    for (int64_t i = 0; i < selection->count; i++) ids += idm_packed_ids(packed + samples[i]);
    return ids;
}

static void prefetch_sample(const char *sample) {
    const int64_t bytes = idm_min(idm_load_u32(sample), PREFETCHED_BYTES);
    for (int64_t at = CACHE_LINE; at < bytes; at += CACHE_LINE) __builtin_prefetch(sample + at);
    __builtin_prefetch(sample + bytes - 1);
}

static void store_fill(const idm_source *source, const idm_selection *selection, int64_t row,
                       int64_t first_id, const idm_batch *batch) {
    const idm_store *store = (const idm_store *)source;
    for (int64_t i = 0; i < selection->count; i++)
        prefetch_sample(packed_of(store) + selection->samples[i]);
    for (int64_t i = 0; i < selection->count; i++)
        first_id = idm_unpack_sample(store->config, packed_of(store) + selection->samples[i],
                                     row + i, first_id, batch);
}

static void store_read_numbers(const idm_source *source, int64_t sample, int64_t first,
                               int64_t count, float *out) {
    const idm_store *store = (const idm_store *)source;
    idm_unpack_numbers(packed_of(store) + starts_of(store, IDM_TRAIN)[sample], first, count, out);
}

static void store_destroy(idm_source *source) {
    idm_cache_release(&((idm_store *)source)->cache);
    free(source);
}

idm_store *idm_store_create(const idm_config *config, const idm_data_options *options) {
    static const idm_source_ops ops = {.destroy = store_destroy,
                                       .count_ids = store_count_ids,
                                       .fill = store_fill,
                                       .read_numbers = store_read_numbers};
    idm_store *store = malloc(sizeof *store);
    if (!store) return NULL;
    *store = (idm_store){.base = {.ops = &ops}, .config = config};
    memcpy(store->skipped, options->skipped, sizeof store->skipped);
    for (int64_t t = 0;
         t < config->task_count && !options->labels_unused && !options->skipped[IDM_TRAIN]; t++)
        store->needs_positive |= (uint64_t)(config->tasks[t].positive.values.count > 0) << t;
    idm_cache_init(&store->cache, options->spill_directory);
    return store;
}

int64_t idm_store_bytes(const idm_store *store) {
    int64_t bytes = 0;
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) bytes += store->cache.sections[i].size;
    return bytes;
}

/* `bytes` counts its kept cells too. */
static idm_status add_sample(idm_store *store, idm_split split, const char *sample, int64_t bytes,
                             bool portable, idm_error *error) {
    const uint64_t hash =
        portable ? idm_load_u64(sample + idm_load_u32(sample)) : idm_packed_hash(sample);
    store->base.split_digests[split] += idm_sample_term(hash, store->base.samples[split]++);
    for (int64_t t = 0;
         store->needs_positive && split == IDM_TRAIN && t < store->config->task_count; t++)
        store->needs_positive &=
            ~((uint64_t)(idm_packed_label(store->config, sample, t) > 0.0f) << t);
    if (store->drain) return store->drain->take(store->drain->context, split, sample, error);
    const int64_t start = store->cache.sections[SAMPLE_SECTION].size;
    IDM_TRY(idm_cache_append(&store->cache, (int)split, &start, sizeof start, error));
    return idm_cache_append(&store->cache, SAMPLE_SECTION, sample, bytes, error);
}

/* Passes over the sample at `*at`, and returns its split. `bytes` gets its size, with its kept
 * cells, and `position` counts the samples of data.train. */
IDM_INLINE idm_split next_sample(const idm_parsed *parsed, const idm_division *division,
                                 const char **at, int64_t *bytes, int64_t *position) {
    const char *sample = *at;
    *at += idm_load_u32(sample) + (parsed->portable ? sizeof(uint64_t) : 0);
    for (int64_t i = 0; i < parsed->kept; i++) *at += strlen(*at) + 1;
    *bytes = *at - sample;
    if (parsed->split != IDM_TRAIN) return parsed->split;
    ++*position;
    if (!parsed->keyed) return idm_split_at(division, *position - 1);
    const unsigned char split = (unsigned char)*(*at)++;
    return (idm_split)split;
}

idm_status idm_store_add(idm_store *store, const idm_parsed *parsed, idm_error *error) {
    const idm_division division = idm_division_of(&store->config->data);
    for (const char *at = parsed->samples; at < parsed->samples + parsed->sample_bytes;) {
        const char *sample = at;
        int64_t bytes = 0;
        const idm_split to = next_sample(parsed, &division, &at, &bytes, &store->train_position);
        if (!store->skipped[to])
            IDM_TRY(add_sample(store, to, sample, bytes, parsed->portable, error));
    }
    return IDM_OK;
}

void idm_store_measure(const idm_store *store, const idm_parsed *parsed, idm_store_cursor *cursor) {
    const idm_division division = idm_division_of(&store->config->data);
    for (const char *at = parsed->samples; at < parsed->samples + parsed->sample_bytes;) {
        int64_t bytes = 0;
        const idm_split to = next_sample(parsed, &division, &at, &bytes, &cursor->train_position);
        if (store->skipped[to]) continue;
        cursor->sizes[to] += IDM_SIZE_OF(int64_t);
        cursor->sizes[SAMPLE_SECTION] += bytes;
    }
}

idm_store_cursor idm_store_tell(const idm_store *store) {
    idm_store_cursor cursor = {.train_position = store->train_position};
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) cursor.sizes[i] = store->cache.sections[i].size;
    return cursor;
}

void idm_store_seek(idm_store *store, const idm_store_cursor *cursor) {
    store->train_position = cursor->train_position;
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) store->cache.sections[i].size = cursor->sizes[i];
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        store->base.samples[split] = cursor->sizes[split] / IDM_SIZE_OF(int64_t);
}

const char *idm_store_kept(const idm_store *store, idm_split split, int64_t sample) {
    const char *packed = packed_of(store) + starts_of(store, split)[sample];
    return packed + idm_load_u32(packed);
}

/* What a rank knows only of the samples that it added itself. */
typedef struct findings {
    uint64_t split_digests[IDM_SPLIT_COUNT];
    uint64_t needs_positive;
} findings;

static idm_status join_findings(idm_store *store, idm_comm *comm, idm_error *error) {
    uint64_t *digests = store->base.split_digests;
    findings mine = {.needs_positive = store->needs_positive};
    memcpy(mine.split_digests, digests, sizeof mine.split_digests);
    findings *all = idm_calloc(comm->size, sizeof *all);
    idm_status status = idm_agree(comm, all ? IDM_OK : idm_out_of_memory(error, "the data"), error);
    if (status == IDM_OK) status = idm_comm_all_gather(comm, &mine, all, sizeof mine, error);
    for (int rank = 0; rank < comm->size && status == IDM_OK; rank++) {
        if (rank == comm->rank) continue;
        for (int split = 0; split < IDM_SPLIT_COUNT; split++)
            digests[split] += all[rank].split_digests[split];
        store->needs_positive &= all[rank].needs_positive;
    }
    free(all);
    return status;
}

idm_status idm_store_seal(idm_store *store, idm_comm *comm, idm_error *error) {
    IDM_TRY(join_findings(store, comm, error));
    IDM_TRY(idm_cache_seal(&store->cache, comm, error));
    store->base.work.cached_bytes = store->cache.written;
    IDM_TRY(idm_source_share(&store->base, comm, error));
    IDM_TRY(idm_comm_broadcast(comm, &store->train_position, sizeof(int64_t), 0, error));
    const idm_data_config *data = &store->config->data;
    IDM_TRY(idm_check_no_split_is_empty(&store->base, data, store->skipped, store->train_position,
                                        error));
    if (!store->needs_positive) return IDM_OK;
    const idm_task_config *task = &store->config->tasks[__builtin_ctzll(store->needs_positive)];
    return idm_fail(error, IDM_ERR_DATA,
                    "%spositive ('%s'%s) matches the label '%s' of no training sample in %s; "
                    "name the values that the column has",
                    store->config->lists_tasks ? "tasks: " : "data.",
                    task->positive.values.items[0], task->positive.values.count > 1 ? ", ..." : "",
                    task->label, data->splits[IDM_TRAIN].files->path);
}
