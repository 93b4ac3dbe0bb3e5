/* One update of the tables. One batch's terms are sorted by now, and are summed
 * and applied in one pass; join.c takes the gradients of several. */
#include "base/error.h"
#include "embedding/join.h"
#include "embedding/routes.h"

/* The host may be this many updates ahead of the backend before it waits for a pinned list. */
enum { PINNED_LISTS = 4 };

struct idm_updater {
    idm_workspace space;
    idm_join *join;

    /* For tables whose optimizers differ: a list of one idm_update for each shard of each route. */
    int64_t shard_count, lists_sent;
    idm_device_buffer lists;
    idm_marker *uploaded[PINNED_LISTS];
};

idm_updater *idm_updater_create(idm_embedding *tables) {
    idm_backend *backend = tables->backend;
    idm_updater *self = idm_allocate_host(&tables->memory, 1, sizeof *self);
    if (!self) return NULL;
    idm_workspace_init(&self->space, tables->device);
    for (int i = 0; i < tables->route_count; i++)
        self->shard_count += tables->routes[i]->own.shards.count;
    for (int i = 0; i < PINNED_LISTS; i++) {
        self->uploaded[i] = backend->ops->create_marker(backend);
        if (!self->uploaded[i]) self->space.memory.refused_bytes = 1;
    }
    idm_reserve_mirrored(&self->space.memory, &self->lists, PINNED_LISTS * self->shard_count,
                         sizeof(idm_update));
    idm_record_on(backend, self->space.used);
    tables->memory.refused_bytes = self->space.memory.refused_bytes;
    self->join = idm_join_create(tables);
    return self;
}

void idm_updater_destroy(idm_updater *updater) {
    if (!updater) return;
    idm_backend *backend = updater->space.backend;
    idm_join_destroy(updater->join);
    idm_workspace_destroy(&updater->space);
    for (int i = 0; i < PINNED_LISTS; i++)
        backend->ops->destroy_marker(backend, updater->uploaded[i]);
}

static bool are_equal(const idm_update *a, const idm_update *b) {
    _Static_assert(sizeof *a == sizeof a->optimizer + sizeof a->step + 9 * sizeof(float),
                   "an idm_update must have no padding");
    return memcmp((const char *)a, (const char *)b, sizeof *a) == 0;
}

/* Fills in each route's step. Only a route whose tables differ gets a list by shard. */
static idm_status describe_steps(idm_embedding *tables, const idm_update *updates, bool by_table,
                                 idm_row_step *steps, idm_error *error) {
    idm_updater *self = tables->updater;
    const int64_t list = self->lists_sent % PINNED_LISTS, first = list * self->shard_count;
    idm_update *on_host = (idm_update *)self->lists.host + first;
    idm_update *on_backend = (idm_update *)self->lists.data + first;
    bool any_differ = false;
    for (int64_t i = 0, at = 0; i < tables->route_count; i++) {
        const idm_route_features *own = &tables->routes[i]->own;
        steps[i] = (idm_row_step){updates[by_table && own->shards.count ? own->tables[0] : 0], NULL,
                                  tables->digest};
        for (int64_t s = 1; by_table && s < own->shards.count; s++)
            if (!are_equal(&updates[own->tables[s]], &steps[i].update))
                steps[i].updates = on_backend + at;
        any_differ |= steps[i].updates != NULL;
        at += own->shards.count;
    }
    if (!any_differ) return IDM_OK;

    /* A backend that has failed runs nothing more, and reports that at the next wait. */
    if (idm_host_await(&self->space, self->uploaded[list], error) == IDM_ERR_COMM)
        return IDM_ERR_COMM;
    for (int64_t i = 0, at = 0; i < tables->route_count; i++)
        for (int64_t s = 0; s < tables->routes[i]->own.shards.count; s++)
            on_host[at++] = updates[tables->routes[i]->own.tables[s]];
    if (on_backend != on_host)
        tables->backend->ops->upload(tables->backend, on_backend, on_host,
                                     self->shard_count * IDM_SIZE_OF(idm_update));
    idm_record_on(tables->backend, self->uploaded[list]);
    self->lists_sent++;
    return IDM_OK;
}

static idm_status update_from_one(idm_routed *batch, const idm_row_step *steps, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    idm_owned_rows *rows[IDM_ROUTE_KINDS];
    bool awaits_room = false;
    for (int i = 0; i < tables->route_count; i++) {
        rows[i] = &batch->legs[i]->owned;
        awaits_room |= idm_owned_awaits_room(rows[i]);
    }
    if (awaits_room) IDM_TRY(idm_owned_arrange(rows, tables->route_count, IDM_OK, error));
    idm_stream_await(tables->backend, batch->space.sorted);
    for (int i = 0; i < tables->route_count; i++) {
        const idm_sources sources = idm_leg_sources(batch->legs[i]);
        IDM_TRY(idm_owned_update(rows[i], &sources, &steps[i], error));
    }
    idm_record_on(tables->backend, batch->space.used);
    return IDM_OK;
}

static idm_status update_from_several(idm_embedding *tables, idm_routed *const *batches,
                                      int64_t count, const idm_row_step *steps, idm_error *error) {
    for (int i = 0; i < tables->route_count; i++)
        for (int64_t b = 0; b < count && tables->routes[i]->kind == IDM_ROUTE_MAPPED_ROWS; b++)
            idm_slots_follow_layout(batches[b]->legs[i]->owned.slots);
    return idm_join_update(tables->updater->join, batches, count, steps, error);
}

/* Key maps keep steps in 32 bits. */
static idm_status check_step(const idm_embedding *tables, int64_t step, idm_error *error) {
    for (int64_t t = 0; step >= INT32_MAX && t < tables->spec->table_count; t++)
        if (tables->spec->tables[t].keyed)
            return idm_fail(error, IDM_ERR_INVALID, "keyed tables take at most 2^31 - 2 updates");
    return IDM_OK;
}

/* The rows have changed by now, so a cache's failure must make the tables refuse all work. */
static idm_status commit(const idm_embedding *tables, int route, idm_routed *const *batches,
                         int64_t count, int32_t step, idm_error *error) {
    idm_status status = IDM_OK;
    for (int64_t b = 0; b < count && status == IDM_OK; b++)
        status = idm_slots_commit(batches[b]->legs[route]->owned.slots, step, error);
    bool may_fail = false;
    for (int64_t t = 0;
         tables->routes[route]->mapping->fetches_twice && t < tables->spec->table_count; t++)
        may_fail |= tables->spec->tables[t].admit_after > 1;
    if (may_fail) status = idm_agree(tables->device->comm, status, error);
    return status == IDM_OK || status == IDM_ERR_COMM ? status : IDM_ERR_DEVICE;
}

idm_status idm_embedding_update(idm_embedding *embedding, idm_routed *const *batches, int64_t count,
                                const idm_update *updates, int64_t update_count, idm_error *error) {
    idm_row_step steps[IDM_ROUTE_KINDS];
    if (count == 0 || embedding->route_count == 0) return IDM_OK;
    IDM_TRY(check_step(embedding, updates->step, error));
    IDM_TRY(describe_steps(embedding, updates, update_count > 1, steps, error));
    IDM_TRY(count == 1 && idm_routed_sorts(*batches)
                ? update_from_one(*batches, steps, error)
                : update_from_several(embedding, batches, count, steps, error));
    for (int i = 0; i < embedding->route_count; i++) {
        idm_mapping *mapping = embedding->routes[i]->mapping;
        if (!mapping) continue;
        IDM_TRY(commit(embedding, i, batches, count, (int32_t)updates->step, error));
        IDM_TRY(idm_mapping_end_update(mapping, (int32_t)updates->step, error));
    }
    return IDM_OK;
}
