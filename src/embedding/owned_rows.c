#include "base/error.h"
#include "embedding/fetch.h"
#include "embedding/routes.h"

void idm_owned_init(idm_owned_rows *rows, const idm_route *route, idm_workspace *space) {
    *rows = (idm_owned_rows){
        .route = route,
        .layout = route->own.layout,
        .terms = {.space = space, .own = &route->own, .atomics = route->tables->spec->atomics}};
    rows->published =
        idm_allocate_host(&space->memory, route->tables->partition->ranks, sizeof(int64_t));
    if (route->kind == IDM_ROUTE_CROSSING)
        rows->crossing = idm_crossing_create(route->tables, &route->own, space);
}

/* A rank may hold none of the route's tables, or only some that no feature reads. */
static bool is_read(const idm_owned_rows *rows) { return rows->route->own.feature_count > 0; }

/* The nondeterministic mode adds up the terms of bags with no sort. */
static bool scatters(const idm_owned_rows *rows) { return rows->terms.atomics && rows->bags.slots; }

static bool sorts_bags(const idm_owned_rows *rows, bool trains) {
    if (rows->crossing) return trains || idm_crossing_has_max_norm(rows->crossing);
    return trains && !scatters(rows);
}

void idm_owned_reserve_bags(idm_owned_rows *rows, const idm_bags *bags, bool trains) {
    idm_workspace *space = rows->terms.space;
    idm_backend *backend = space->backend;
    rows->bags = *bags;
    if (!is_read(rows)) return;
    if (!trains && !sorts_bags(rows, trains)) {
        idm_grow(space, &space->scratch,
                 backend->ops->embedding.forward_scratch(backend, bags, &rows->route->own.shards),
                 1);
        return;
    }
    idm_reserve_terms(&rows->terms, bags, sorts_bags(rows, trains));
    if (rows->crossing && scatters(rows))
        idm_grow(space, &rows->group_of_id, bags->id_count, sizeof(int64_t));
}

void idm_owned_reserve_keys(idm_owned_rows *rows, int64_t count) {
    const idm_bags requests = {.slot_count = 1, .id_count = count};
    if (is_read(rows)) idm_reserve_terms(&rows->terms, &requests, true);
}

void idm_owned_download_count(const idm_owned_rows *rows) {
    if (rows->terms.groups.term_count > 0)
        idm_mirror_download(rows->terms.space->routing, &rows->terms.count, sizeof(int64_t));
}

int64_t idm_owned_count(const idm_owned_rows *rows) {
    return rows->terms.groups.term_count > 0 ? *(const int64_t *)rows->terms.count.host : 0;
}

static bool publishes(const idm_owned_rows *rows) {
    return rows->route->replicas && rows->route->tables->partition->ranks > 1;
}

void idm_owned_list_ids(idm_owned_rows *rows, bool trains) {
    idm_slots_list(rows->slots, rows->bags.slots ? &rows->bags : NULL, trains);
    rows->is_arranged = !trains;
}

void idm_owned_resolve(idm_owned_rows *rows) {
    idm_slots_resolve(rows->slots, idm_takes_requests(rows->route));
    rows->layout = rows->route->own.layout;
    rows->bags.ids = rows->slots->out.data;
}

static void count_rows(idm_owned_rows *rows) {
    if (!rows->slots) rows->is_arranged = false;
    if (rows->crossing) idm_crossing_count(rows->crossing, &rows->terms.groups);
    if (publishes(rows)) idm_owned_download_count(rows);
}

static idm_sources sources_in(const idm_owned_rows *rows, const float *gradient, int64_t stride) {
    return idm_sources_for(&rows->terms, gradient, stride, 0);
}

void idm_owned_sort_bags(idm_owned_rows *rows, int64_t stride, bool trains) {
    if (!sorts_bags(rows, trains)) return;
    if (is_read(rows)) {
        const idm_sources sources = sources_in(rows, NULL, stride);
        idm_group_bags(&rows->terms, &rows->bags, &rows->layout, &sources, 0,
                       rows->group_of_id.data);
    }
    count_rows(rows);
}

void idm_owned_sort_keys(idm_owned_rows *rows, const uint64_t *keys) {
    const idm_workspace *space = rows->terms.space;
    const idm_group_keys_args args = {keys, idm_key_bits(&rows->layout), rows->terms.groups};
    if (is_read(rows))
        space->routing->ops->embedding.group_keys(space->routing, &args,
                                                  idm_routing_scratch(space));
    count_rows(rows);
}

bool idm_owned_awaits_room(const idm_owned_rows *rows) {
    return publishes(rows) || ((rows->crossing || rows->slots) && !rows->is_arranged);
}

idm_status idm_owned_prepare(idm_owned_rows *const *rows, int count, int64_t *published,
                             idm_error *error) {
    idm_workspace *space = rows[0]->terms.space;
    IDM_TRY(idm_host_await(space, space->sorted, error));
    idm_slots *unfetched[IDM_ROUTE_KINDS];
    int unfetched_count = 0;
    int64_t bytes = 0;
    *published = 0;
    for (int i = 0; i < count; i++) {
        if (rows[i]->crossing && !rows[i]->is_arranged)
            idm_crossing_arrange(rows[i]->crossing, &bytes);
        if (rows[i]->slots && !rows[i]->is_arranged) {
            IDM_TRY(idm_slots_prepare(rows[i]->slots, error));
            unfetched[unfetched_count++] = rows[i]->slots;
        }
        if (publishes(rows[i])) *published = idm_owned_count(rows[i]);
    }
    IDM_TRY(idm_fetch_rows(unfetched, unfetched_count, error));
    for (int i = 0; i < unfetched_count; i++) unfetched[i]->is_fetched = true;
    idm_record_on(space->backend, space->used);
    IDM_TRY(idm_memory_status(&space->memory, "a batch's rows", error));
    return space->channel->ops->reserve(space->channel, bytes, error);
}

int64_t *idm_owned_published(idm_owned_rows *const *rows, int count) {
    for (int i = 0; i < count; i++)
        if (publishes(rows[i])) return rows[i]->published;
    return rows[0]->published;
}

bool idm_owned_conclude(idm_owned_rows *const *rows, int count) {
    const int64_t *published = idm_owned_published(rows, count);
    for (int rank = 0; rank < rows[0]->route->tables->partition->ranks; rank++)
        if (published[rank] < 0) return false;
    for (int i = 0; i < count; i++) rows[i]->is_arranged = true;
    return true;
}

static idm_status prepare_together(idm_owned_rows *const *rows, int count, idm_status status,
                                   idm_error *error) {
    idm_comm *comm = rows[0]->terms.space->channel->comm;
    int64_t mine = -1;
    if (status == IDM_OK) status = idm_owned_prepare(rows, count, &mine, error);
    if (status == IDM_ERR_COMM) return status;
    if (status != IDM_OK) mine = -1;
    IDM_TRY(idm_comm_all_gather(comm, &mine, idm_owned_published(rows, count), sizeof mine, error));
    return idm_owned_conclude(rows, count) ? IDM_OK : idm_agree(comm, status, error);
}

idm_status idm_owned_arrange(idm_owned_rows *const *rows, int count, idm_status status,
                             idm_error *error) {
    bool are_arranged = true;
    for (int i = 0; i < count; i++) are_arranged &= rows[i]->is_arranged;
    if (!are_arranged) IDM_TRY(prepare_together(rows, count, status, error));
    for (int i = 0; i < count; i++)
        if (publishes(rows[i]))
            IDM_TRY(idm_replicas_arrange(rows[i]->route->replicas, rows[i]->published, error));
    return IDM_OK;
}

idm_sources idm_owned_sources(const idm_owned_rows *rows, const float *gradient, int64_t stride) {
    if (!is_read(rows)) return (idm_sources){0};
    const idm_pool_args pooled = {
        .bags = rows->bags, .shards = rows->route->own.shards, .out_stride = stride};
    idm_spread_gradient(&rows->terms, &pooled, gradient);
    return sources_in(rows, gradient, stride);
}

static void update_in_one_pass(const idm_owned_rows *rows, const idm_sources *sources,
                               const idm_row_step *step) {
    const idm_route_features *own = &rows->route->own;
    const idm_workspace *space = rows->terms.space;
    idm_backend *backend = space->backend;
    if (scatters(rows)) {
        const idm_scatter_args scatter = {.bags = rows->bags,
                                          .layout = rows->layout,
                                          .sources = *sources,
                                          .shards = own->shards,
                                          .update = step->update,
                                          .digest = step->digest,
                                          .updates = step->updates};
        backend->ops->embedding.scatter(backend, &scatter, space->scratch.data);
        return;
    }
    const idm_reduce_args reduce = {.groups = rows->terms.groups,
                                    .layout = rows->layout,
                                    .sources = *sources,
                                    .shards = own->shards,
                                    .update = step->update,
                                    .digest = step->digest,
                                    .updates = step->updates};
    backend->ops->embedding.reduce(backend, &reduce, space->scratch.data);
}

idm_status idm_owned_update(idm_owned_rows *rows, const idm_sources *sources,
                            const idm_row_step *step, idm_error *error) {
    if (rows->crossing) {
        idm_bags by_group = rows->bags;
        by_group.ids = rows->group_of_id.data;
        return idm_crossing_update(rows->crossing, &rows->terms, &by_group, sources, step, error);
    }
    if (is_read(rows)) update_in_one_pass(rows, sources, step);
    if (!publishes(rows)) return IDM_OK;
    return idm_replicas_publish(rows->route->replicas, rows->terms.groups.keys, error);
}
