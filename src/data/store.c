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
    store->needs_positive = config->data.positive.values.count > 0 && !options->labels_unused &&
                            !options->skipped[IDM_TRAIN];
    idm_cache_init(&store->cache);
    return store;
}

int64_t idm_store_bytes(const idm_store *store) {
    int64_t bytes = 0;
    for (int i = 0; i < IDM_CACHE_SECTIONS; i++) bytes += store->cache.sections[i].size;
    return bytes;
}

/* `bytes` counts its kept cells too. */
static idm_status add_sample(idm_store *store, idm_split split, const char *sample, int64_t bytes,
                             idm_error *error) {
    const uint64_t hash = idm_packed_hash(sample);
    store->base.split_digests[split] += idm_sample_term(hash, store->base.samples[split]++);
    if (store->needs_positive && split == IDM_TRAIN)
        store->needs_positive = !idm_packed_label(sample);
    if (store->drain) return store->drain->take(store->drain->context, split, sample, hash, error);
    const int64_t start = store->cache.sections[SAMPLE_SECTION].size;
    IDM_TRY(idm_cache_append(&store->cache, (int)split, &start, sizeof start, error));
    return idm_cache_append(&store->cache, SAMPLE_SECTION, sample, bytes, error);
}

idm_status idm_store_add(idm_store *store, const idm_parsed *parsed, idm_error *error) {
    const idm_division division = idm_division_of(&store->config->data);
    for (const char *at = parsed->samples; at < parsed->samples + parsed->sample_bytes;) {
        const char *sample = at;
        at += idm_load_u32(sample);
        for (int64_t i = 0; i < parsed->kept; i++) at += strlen(at) + 1;
        const int64_t bytes = at - sample;
        idm_split to = parsed->split;
        if (to == IDM_TRAIN) {
            if (parsed->keyed ? *at++ : idm_holds_out(&division, store->train_position))
                to = IDM_TEST;
            store->train_position++;
        }
        if (!store->skipped[to]) IDM_TRY(add_sample(store, to, sample, bytes, error));
    }
    return IDM_OK;
}

const char *idm_store_kept(const idm_store *store, idm_split split, int64_t sample) {
    const char *packed = packed_of(store) + starts_of(store, split)[sample];
    return packed + idm_load_u32(packed);
}

idm_status idm_store_seal(idm_store *store, idm_comm *comm, idm_error *error) {
    IDM_TRY(idm_cache_seal(&store->cache, comm, error));
    IDM_TRY(idm_source_share(&store->base, comm, error));
    IDM_TRY(idm_comm_broadcast(comm, &store->train_position, sizeof(int64_t), 0, error));
    const idm_data_config *data = &store->config->data;
    IDM_TRY(idm_check_no_split_is_empty(&store->base, data, store->skipped, store->train_position,
                                        error));
    IDM_TRY(idm_comm_broadcast(comm, &store->needs_positive, sizeof(bool), 0, error));
    if (!store->needs_positive) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "data.positive ('%s'%s) matches the label '%s' of no training sample in %s; "
                    "name the values that the column has",
                    data->positive.values.items[0], data->positive.values.count > 1 ? ", ..." : "",
                    data->label, data->splits[IDM_TRAIN].files->path);
}
