#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "store/key_maps.h"

/* Shares of the buckets, in percent. Keys and vacated buckets together never fill more than the
 * first. A rebuild for more keys than the second takes more buckets, of which they fill the third.
 * So a key has at most 11.2 bytes of them. */
enum { MOST_FILLED = 70, MOST_KEPT = 50, FILLED_ANEW = 36 };

/* A small table doubles, until it would grow by so much at once. A large one grows by 1/64, or by
 * less if that would leave more than SPARE_BYTES unused for each row. */
enum { GROWTH_BYTES = 16 << 20, GROWTH_SHARE = 64, SPARE_BYTES = 3 };

#define MOST_KEYS ((int64_t)INT32_MAX)

static idm_key_map *map_at(const idm_key_store *store, int64_t m) {
    return m % 2 ? &store->tables[m / 2].waiting : &store->tables[m / 2].rows;
}

static bool exists(const idm_key_store *store, int64_t m) {
    return store->tables[m / 2].keyed && (m % 2 == 0 || store->tables[m / 2].admit_after > 1);
}

static idm_status wait_for_backend(const idm_key_store *store, idm_error *error) {
    idm_channel *channel = store->spec.device->channel;
    return channel->ops->wait(channel, error);
}

static idm_status out_of_memory(const idm_key_store *store, int64_t m, int64_t keys,
                                idm_error *error) {
    return idm_fail(error, IDM_ERR_NOMEM,
                    "out of memory on device '%s': table '%s' cannot grow to %" PRId64
                    " %s on one rank; set max_rows or evict_after, or use more ranks",
                    store->backend->device, store->spec.names[m / 2], keys,
                    m % 2 ? "waiting ids" : "rows");
}

static bool extend(const idm_key_store *store, idm_growing *array, int64_t count, int64_t size) {
    return store->backend->ops->extend(store->backend, array, count * size);
}

static idm_status grow_arrays(idm_key_store *store, int64_t m, int64_t keys, idm_error *error) {
    const idm_mapped_table *table = &store->tables[m / 2];
    idm_key_map *map = map_at(store, m);
    idm_map_arrays *a = &store->arrays[m];
    const int64_t spare = idm_max(keys / idm_max(GROWTH_SHARE, store->spec.row_bytes / SPARE_BYTES),
                                  idm_min(keys, GROWTH_BYTES / store->spec.row_bytes));
    const int64_t capacity = idm_round_up(keys + 1 + spare, IDM_KEY_PAGE);
    const bool evicts = table->evict_after || table->max_rows;
    const bool grown = extend(store, &a->keys, capacity, sizeof *map->keys) &&
                       extend(store, &a->steps, capacity, sizeof *map->steps) &&
                       extend(store, &a->free, capacity, sizeof *map->free) &&
                       extend(store, &a->counts, m % 2 * capacity, sizeof *map->counts) &&
                       extend(store, &a->oldest, evicts * capacity / IDM_KEY_PAGE, sizeof(int32_t));
    map->keys = a->keys.data;
    map->steps = a->steps.data;
    map->free = a->free.data;
    map->counts = a->counts.data;
    map->oldest = a->oldest.data;
    const idm_row_keeper *keeper = &store->spec.keeper;
    if (m % 2 == 0)
        IDM_TRY(keeper->grow(keeper->context, m / 2, grown ? capacity : 0, map->keys, error));
    if (!grown) return out_of_memory(store, m, keys, error);
    map->capacity = capacity;
    return IDM_OK;
}

/* Makes room for `keys` in a map whose counter of removals has reached `removed`. Sets `changed` if
 * the backend's description of it is no longer true. */
static idm_status make_room(idm_key_store *store, int64_t m, int64_t keys, int64_t removed,
                            bool *changed, idm_error *error) {
    idm_key_map *map = map_at(store, m);
    idm_map_arrays *arrays = &store->arrays[m];
    if (keys > MOST_KEYS)
        return idm_fail(error, IDM_ERR_NOMEM,
                        "table '%s' would have 2^31 keys on one rank; set max_rows or evict_after, "
                        "or shard it by rows over more ranks",
                        store->spec.names[m / 2]);
    if (keys >= map->capacity) {
        *changed = true;
        IDM_TRY(grow_arrays(store, m, keys, error));
    }
    const int64_t filled = keys + idm_max(removed - arrays->removed_at_rebuild, 0);
    if (filled * 100 < map->bucket_count * MOST_FILLED) return IDM_OK;
    if (keys * 100 >= map->bucket_count * MOST_KEPT) {
        const int64_t buckets = idm_min(keys * 100 / FILLED_ANEW + IDM_KEY_PAGE, UINT32_MAX);
        if (!extend(store, &arrays->buckets, buckets, sizeof *map->buckets))
            return out_of_memory(store, m, keys, error);
        *changed = true;
        map->buckets = arrays->buckets.data;
        map->bucket_count = buckets;
        map->number_bits = idm_bits_for(buckets);
    }
    store->backend->ops->keys->rebuild(store->backend, map);
    arrays->removed_at_rebuild = idm_max(arrays->removed_at_rebuild, removed);
    return IDM_OK;
}

static void upload_tables(const idm_key_store *store) {
    store->backend->ops->upload(store->backend, store->tables_on_backend, store->tables,
                                store->spec.shard_count * IDM_SIZE_OF(idm_mapped_table));
}

/* Tells the backend of the maps as they now are, and passes `status` on. A backend that has failed
 * refuses memory too, so its own failure comes first. */
static idm_status publish(const idm_key_store *store, idm_status status, idm_error *error) {
    upload_tables(store);
    IDM_TRY(wait_for_backend(store, error));
    return status;
}

idm_key_store *idm_key_store_create(const idm_key_store_spec *spec, idm_memory *memory) {
    const int64_t shards = spec->shard_count;
    idm_key_store *store = idm_allocate_host(memory, 1, sizeof *store);
    if (!store) return NULL;
    *store = (idm_key_store){.spec = *spec, .backend = memory->backend};
    store->tables = idm_allocate_host(memory, shards, sizeof *store->tables);
    store->tables_on_backend = idm_allocate(memory, shards, sizeof *store->tables);
    store->promised = idm_allocate_host(memory, shards, sizeof *store->promised);
    store->settled = idm_allocate_host(memory, shards, sizeof *store->settled);
    idm_reserve_mirrored(memory, &store->counters, 2 * shards, sizeof(idm_key_counters));
    store->arrays = idm_allocate_host(memory, 2 * shards, sizeof *store->arrays);
    if (!store->arrays) return NULL;

    memcpy(store->tables, spec->tables, (size_t)shards * sizeof *store->tables);
    for (int64_t m = 0; m < 2 * shards && !memory->refused_bytes; m++) {
        bool changed = false;
        map_at(store, m)->counters = (idm_key_counters *)store->counters.data + m;
        if (exists(store, m) && make_room(store, m, 0, 0, &changed, NULL) != IDM_OK)
            memory->refused_bytes = IDM_KEY_PAGE * spec->row_bytes;
    }
    upload_tables(store);
    idm_prepare_eviction(store, memory);
    return store;
}

static void release_arrays(const idm_key_store *store, idm_map_arrays *a) {
    idm_growing *all[] = {&a->buckets, &a->keys, &a->steps, &a->counts, &a->free, &a->oldest};
    for (size_t i = 0; i < sizeof all / sizeof(idm_growing *); i++)
        store->backend->ops->release_growing(store->backend, all[i]);
}

void idm_key_store_destroy(idm_key_store *store) {
    for (int64_t m = 0; store && m < 2 * store->spec.shard_count; m++)
        release_arrays(store, &store->arrays[m]);
}

const idm_mapped_table *idm_key_store_tables(const idm_key_store *store) {
    return store->tables_on_backend;
}

const idm_key_map *idm_key_map_of(const idm_key_store *store, int64_t shard, bool waiting) {
    return map_at(store, 2 * shard + waiting);
}

idm_key_claim idm_key_claim_create(const idm_key_store *store, idm_memory *memory) {
    const int64_t shards = store->spec.shard_count;
    idm_device_buffer seen = {0};
    idm_reserve_mirrored(memory, &seen, 2 * shards, sizeof(idm_key_counters));
    int64_t *numbers = idm_allocate_host(memory, 2 * shards, sizeof *numbers);
    return (idm_key_claim){seen.host, numbers, numbers ? numbers + shards : NULL};
}

static int64_t counter_bytes(const idm_key_store *store) {
    return 2 * store->spec.shard_count * IDM_SIZE_OF(idm_key_counters);
}

void idm_key_claim_begin(const idm_key_store *store, idm_key_claim *claim) {
    store->backend->ops->download(store->backend, claim->seen, store->counters.data,
                                  counter_bytes(store));
    memcpy(claim->settled, store->settled, (size_t)store->spec.shard_count * sizeof(int64_t));
}

idm_status idm_key_claim_room(idm_key_store *store, idm_key_claim *claim, const uint32_t *tallies,
                              idm_error *error) {
    idm_status status = IDM_OK;
    bool changed = false;
    for (int64_t shard = 0; shard < store->spec.shard_count; shard++) {
        const int64_t keys = tallies[idm_tally_of(shard, IDM_TALLY_KEYS)];
        store->promised[shard] += keys - claim->promised[shard];
        claim->promised[shard] = keys;
        const int64_t unseen = store->promised[shard] - claim->settled[shard];
        for (int64_t m = 2 * shard; m < 2 * shard + 2 && status == IDM_OK; m++)
            if (exists(store, m))
                status = make_room(store, m, claim->seen[m].taken + unseen, claim->seen[m].removed,
                                   &changed, error);
    }
    return changed || status != IDM_OK ? publish(store, status, error) : IDM_OK;
}

void idm_key_claim_settle(idm_key_store *store, idm_key_claim *claim) {
    for (int64_t shard = 0; claim->promised && shard < store->spec.shard_count; shard++) {
        store->settled[shard] += claim->promised[shard];
        claim->promised[shard] = 0;
    }
}

idm_status idm_key_store_count(idm_key_store *store, const idm_key_counters **counters,
                               idm_error *error) {
    idm_mirror_download(store->backend, &store->counters, counter_bytes(store));
    *counters = store->counters.host;
    return wait_for_backend(store, error);
}

idm_status idm_key_store_reseed(idm_key_store *store,
                                uint64_t (*init_key)(const void *context, int64_t shard),
                                const void *context, idm_error *error) {
    for (int64_t shard = 0; shard < store->spec.shard_count; shard++)
        store->tables[shard].init_key = init_key(context, shard);
    return publish(store, IDM_OK, error);
}

/* Only a reset changes the counters from the host, and it has downloaded them. */
static idm_key_counters *counters_of(const idm_key_store *store, int64_t m) {
    return (idm_key_counters *)store->counters.host + m;
}

static void upload_counters(const idm_key_store *store, int64_t m) {
    if (!store->backend->is_host)
        store->backend->ops->upload(store->backend, map_at(store, m)->counters,
                                    counters_of(store, m), sizeof(idm_key_counters));
}

idm_status idm_key_store_reset(idm_key_store *store, int64_t shard, int64_t rows, int64_t waiting,
                               idm_key_totals totals, idm_error *error) {
    static const idm_key_cutoff no_cutoff;
    const idm_key_counters *counters = NULL;
    IDM_TRY(idm_key_store_count(store, &counters, error));
    /* A batch that is distributed already keeps its room, and learns of the new keys. */
    const int64_t claimed = store->promised[shard] - store->settled[shard];
    store->promised[shard] += idm_max(rows, waiting);
    store->settled[shard] += idm_max(rows, waiting);
    idm_status status = IDM_OK;
    for (int64_t m = 2 * shard; m < 2 * shard + 2 && status == IDM_OK; m++) {
        if (!exists(store, m)) continue;
        release_arrays(store, &store->arrays[m]);
        store->arrays[m].put = 0;
        *map_at(store, m) = (idm_key_map){.counters = map_at(store, m)->counters};
        counters_of(store, m)->taken = 0;
        if (m % 2 == 0) counters_of(store, m)->totals = totals;
        upload_counters(store, m);
        bool changed = false;
        status = make_room(store, m, idm_size_add(m % 2 ? waiting : rows, claimed),
                           counters[m].removed, &changed, error);
    }
    for (int64_t i = 0; i < store->eviction.map_count; i++)
        store->backend->ops->upload(store->backend, store->eviction.cutoffs + i, &no_cutoff,
                                    sizeof no_cutoff);
    return publish(store, status, error);
}

idm_status idm_key_store_put(idm_key_store *store, int64_t shard, const int64_t *keys,
                             const int32_t *steps, const uint32_t *counts, int64_t count,
                             idm_error *error) {
    idm_backend *backend = store->backend;
    const int64_t m = 2 * shard + (counts != NULL), first = store->arrays[m].put + 1;
    const idm_key_map *map = map_at(store, m);
    if (count == 0) return IDM_OK;
    if (first + count > map->capacity)
        return idm_fail(error, IDM_ERR_INVALID, "table '%s' was given more keys than it expected",
                        store->spec.names[shard]);
    backend->ops->upload(backend, map->keys + first, keys, count * IDM_SIZE_OF(*keys));
    backend->ops->upload(backend, map->steps + first, steps, count * IDM_SIZE_OF(*steps));
    if (counts)
        backend->ops->upload(backend, map->counts + first, counts, count * IDM_SIZE_OF(*counts));
    store->arrays[m].put += count;
    return wait_for_backend(store, error);
}

idm_status idm_key_store_finish_reset(idm_key_store *store, int64_t shard, idm_error *error) {
    for (int64_t m = 2 * shard; m < 2 * shard + 2; m++) {
        if (!exists(store, m)) continue;
        counters_of(store, m)->taken = store->arrays[m].put;
        upload_counters(store, m);
        store->backend->ops->keys->rebuild(store->backend, map_at(store, m));
    }
    return wait_for_backend(store, error);
}
