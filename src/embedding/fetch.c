#include "embedding/fetch.h"

#include "base/error.h"

void idm_foresee_rows(idm_slots *slots) {
    const idm_workspace *space = slots->space;
    if (!slots->mapping->cached) return;
    idm_key_args args = slots->args;
    args.trains = false; /* so that no map changes */
    /* The updates change the key maps on the backend's stream. */
    idm_backend *stream = slots->mapping->any_keyed ? space->backend : space->routing;
    if (stream != space->routing) stream->ops->stream_wait(stream, space->routing);
    stream->ops->keys->find_rows(stream, &args);
    if (stream != space->routing) idm_hand_to_routing(space);
}

/* Picks the routes on which this rank has a cached shard, and returns how many there are. */
static int with_caches(idm_slots *const *all, int count, idm_slots **picked) {
    int found = 0;
    for (int i = 0; i < count; i++)
        if (all[i]->mapping->cached) picked[found++] = all[i];
    return found;
}

static idm_wanted_rows list_of(const idm_slots *slots) {
    return (idm_wanted_rows){((const uint32_t *)slots->tallies.host)[IDM_TALLY_DISTINCT],
                             slots->distinct.host, slots->rows.host, slots->mapping->cached,
                             slots->cached.host};
}

void idm_announce_rows(idm_slots *const *all, int count) {
    idm_slots *picked[IDM_ROUTE_KINDS];
    idm_wanted_rows lists[IDM_ROUTE_KINDS];
    count = with_caches(all, count, picked);
    if (count == 0 || !picked[0]->space->backend->is_host) return;
    for (int i = 0; i < count; i++) lists[i] = list_of(picked[i]);
    idm_cache_announce(picked[0]->mapping->tables->storage.cache, lists, count, &picked[0]->lease);
}

static idm_status await_routing(const idm_workspace *space, idm_error *error) {
    idm_record_on(space->routing, space->sorted);
    return idm_host_await(space, space->sorted, error);
}

static idm_status download_lists(idm_slots *const *picked, int count, idm_wanted_rows *lists,
                                 idm_error *error) {
    const idm_workspace *space = picked[0]->space;
    for (int i = 0; i < count; i++)
        idm_mirror_download(space->routing, &picked[i]->tallies,
                            IDM_BATCH_TALLIES * IDM_SIZE_OF(uint32_t));
    IDM_TRY(await_routing(space, error));
    for (int i = 0; i < count; i++) {
        lists[i] = list_of(picked[i]);
        idm_mirror_download(space->routing, &picked[i]->distinct,
                            lists[i].count * IDM_SIZE_OF(idm_named_id));
        idm_mirror_download(space->routing, &picked[i]->rows,
                            lists[i].count * IDM_SIZE_OF(int64_t));
    }
    return await_routing(space, error);
}

/* A cache that has grown has moved its arrays, even if the fetch then failed. */
static void follow_moves(idm_mapping *mapping) {
    const idm_storage *storage = &mapping->tables->storage;
    idm_backend *backend = mapping->tables->backend;
    if (mapping->moves_seen == idm_cache_moves(storage->cache)) return;
    mapping->moves_seen = idm_cache_moves(storage->cache);
    for (int64_t s = 0; s < mapping->own->shards.count; s++)
        if (mapping->cached[s])
            backend->ops->upload(backend, (idm_shard *)mapping->own->shards.items + s,
                                 idm_stored_shard(storage, mapping->own->tables[s], 0),
                                 sizeof(idm_shard));
}

idm_status idm_fetch_rows(idm_slots *const *all, int count, idm_error *error) {
    idm_slots *picked[IDM_ROUTE_KINDS];
    idm_wanted_rows lists[IDM_ROUTE_KINDS];
    count = with_caches(all, count, picked);
    if (count == 0) return IDM_OK;
    idm_slots *first = picked[0];
    const idm_workspace *space = first->space;
    const bool changes_rows = first->args.trains || first->args.step > 0;
    IDM_TRY(download_lists(picked, count, lists, error));
    const idm_status status = idm_cache_fetch(first->mapping->tables->storage.cache, lists, count,
                                              changes_rows ? &first->lease : NULL, error);
    for (int i = 0; i < count; i++) {
        follow_moves(picked[i]->mapping);
        if (status == IDM_OK)
            idm_mirror_upload(space->routing, &picked[i]->cached,
                              lists[i].count * IDM_SIZE_OF(int64_t));
    }
    idm_record_on(space->routing, space->sorted);
    return status;
}
