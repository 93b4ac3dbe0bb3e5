#include "embedding/join.h"

#include <stdlib.h>

#include "base/error.h"
#include "embedding/routes.h"

/* What an owner has of all batches on one route: bags, or requests. */
typedef struct joined_leg {
    idm_owned_rows rows;
    idm_device_buffer offsets, ids, weights;
    idm_device_buffer keys, request_leaves;
    idm_device_buffer vectors;
} joined_leg;

struct idm_join {
    idm_embedding *tables;
    idm_workspace space;
    joined_leg legs[IDM_ROUTE_KINDS];
    idm_summand *summands;
    int64_t count, capacity;
    int64_t samples;          /* of the summands, each in whole blocks */
    idm_device_buffer leaves; /* mirrored: by block */
    idm_backend *appending_stream;
    idm_append_args appends; /* that are still to be queued on that stream */
};

idm_join *idm_join_create(idm_embedding *tables) {
    idm_join *self = idm_allocate_host(&tables->memory, 1, sizeof *self);
    if (!self) return NULL;
    self->tables = tables;
    idm_workspace_init(&self->space, tables->device);
    for (int i = 0; i < tables->route_count; i++)
        idm_owned_init(&self->legs[i].rows, tables->routes[i], &self->space);
    idm_record_on(tables->backend, self->space.used);
    tables->memory.refused_bytes = self->space.memory.refused_bytes;
    return self;
}

void idm_join_destroy(idm_join *join) {
    if (!join) return;
    idm_workspace_destroy(&join->space);
    free(join->summands);
}

static int64_t padded(const idm_summand *summand) {
    return idm_round_up(summand->samples.count, IDM_BLOCK);
}

static idm_status list_summands(idm_join *self, idm_routed *const *batches, int64_t count,
                                idm_error *error) {
    const int64_t most = count * self->tables->partition->ranks;
    if (most > self->capacity) {
        idm_summand *larger = realloc(self->summands, (size_t)most * sizeof *larger);
        if (!larger) return idm_out_of_memory(error, "the sum of several lookups");
        self->summands = larger;
        self->capacity = most;
    }
    self->count = self->samples = 0;
    for (int64_t b = 0; b < count; b++) {
        for (int64_t i = 0; i < batches[b]->summand_count; i++) {
            self->summands[self->count++] = batches[b]->summands[i];
            self->samples += padded(&batches[b]->summands[i]);
        }
    }
    idm_sort_summands(self->summands, self->count);
    IDM_TRY(idm_check_vector_count(self->tables, self->samples, self->tables->width, error));
    return idm_number_leaves(self->summands, self->count, error);
}

/* A summand's ids or requests, among those that the owner has of its batch on a route. */
static idm_extent entries_of(const idm_summand *summand, int route) {
    const idm_leg *leg = summand->batch->legs[route];
    if (!leg->route->pools_at_owner && !idm_takes_requests(leg->route))
        return (idm_extent){0, leg->owned.bags.id_count};
    return summand->rank == IDM_ALL_RANKS ? (idm_extent){0, leg->received}
                                          : leg->receives[summand->rank];
}

static bool has_vector_per_entry(const idm_route *route) {
    return idm_takes_requests(route) || route->own.per_id;
}

static void reserve_leg(idm_join *self, int route_index) {
    idm_workspace *space = &self->space;
    joined_leg *leg = &self->legs[route_index];
    const idm_route *route = leg->rows.route;
    const idm_route_features *own = &route->own;
    leg->rows.layout = own->layout;
    int64_t entries = 0;
    for (int64_t i = 0; i < self->count; i++)
        entries += entries_of(&self->summands[i], route_index).count;
    idm_grow(space, &leg->vectors,
             has_vector_per_entry(route) ? idm_nameable(entries) : self->samples,
             route->vector_width * IDM_SIZE_OF(float));
    if (idm_takes_requests(route)) {
        idm_grow(space, &leg->keys, entries, sizeof(uint64_t));
        idm_grow(space, &leg->request_leaves, entries, sizeof(uint32_t));
        idm_owned_reserve_keys(&leg->rows, entries);
        return;
    }
    idm_grow(space, &leg->offsets, self->samples * own->feature_count + 1, sizeof(int64_t));
    idm_grow(space, &leg->ids, entries, sizeof(int64_t));
    if (own->weighted) idm_grow(space, &leg->weights, entries, sizeof(float));
    const idm_bags bags = {.slots = own->slots,
                           .slot_count = own->feature_count,
                           .samples = self->samples,
                           .id_count = entries,
                           .offsets = leg->offsets.data,
                           .ids = leg->ids.data,
                           .weights = leg->weights.data,
                           .any_max = own->any_max,
                           .per_id = own->per_id};
    leg->rows.terms.leaves = self->leaves.data;
    idm_owned_reserve_bags(&leg->rows, &bags, true);
}

/* Where the next summand goes. */
typedef struct cursor {
    int64_t sample, entry;
} cursor;

typedef void append_step(idm_join *self, int route, const idm_summand *summand, cursor at);

static void queue_appends(idm_join *self) {
    self->appending_stream->ops->embedding.append(self->appending_stream, &self->appends);
    self->appends.count = 0;
}

static void add_append(idm_join *self, idm_append append) {
    if (append.count == 0) return;
    if (self->appends.count == IDM_MAX_APPENDS) queue_appends(self);
    self->appends.items[self->appends.count++] = append;
}

static void add_copy(idm_join *self, void *to, const void *from, int64_t count, int64_t size) {
    add_append(self, (idm_append){IDM_APPEND_ROWS, from, to, count, .width = size / 4,
                                  .stride = size / 4});
}

static void append_all(idm_join *self, idm_backend *stream, int route, append_step *append) {
    cursor at = {0, 0};
    if (self->tables->routes[route]->own.feature_count == 0) return;
    self->appending_stream = stream;
    for (const idm_summand *s = self->summands; s < self->summands + self->count; s++) {
        append(self, route, s, at);
        at = (cursor){at.sample + padded(s), at.entry + entries_of(s, route).count};
    }
    queue_appends(self);
}

static void append_requests(idm_join *self, int route, const idm_summand *summand, cursor at) {
    const joined_leg *to = &self->legs[route];
    const idm_leg *from = summand->batch->legs[route];
    const idm_arrivals arrived = from->route->ops->arrivals(from);
    const idm_extent entries = entries_of(summand, route);
    if (entries.count == 0) return;
    add_copy(self, (uint64_t *)to->keys.data + at.entry, arrived.keys + entries.first,
             entries.count, sizeof(uint64_t));
    /* A request from an own batch has the sum of all its blocks. */
    add_append(self, (idm_append){IDM_APPEND_LEAVES,
                                  summand->rank == IDM_ALL_RANKS ? arrived.blocks : NULL,
                                  (uint32_t *)to->request_leaves.data + at.entry, entries.count,
                                  .shift = summand->first_leaf});
}

static void append_bags(idm_join *self, int route, const idm_summand *summand, cursor at) {
    const joined_leg *to = &self->legs[route];
    const idm_bags *bags = &summand->batch->legs[route]->owned.bags;
    const idm_extent entries = entries_of(summand, route);
    const int64_t slots = bags->slot_count;
    /* The end of each summand but the last is the start of the next. */
    const bool is_last = summand == self->summands + self->count - 1;
    add_append(self, (idm_append){
                         IDM_APPEND_OFFSETS, bags->offsets + summand->samples.first * slots,
                         (int64_t *)to->offsets.data + at.sample * slots,
                         padded(summand) * slots + is_last, .last = summand->samples.count * slots,
                         .shift = at.entry - entries.first});
    if (entries.count == 0) return;
    add_copy(self, (int64_t *)to->ids.data + at.entry, bags->ids + entries.first, entries.count,
             sizeof(int64_t));
    if (bags->weights)
        add_copy(self, (float *)to->weights.data + at.entry, bags->weights + entries.first,
                 entries.count, sizeof(float));
}

/* The gradient of a rank that is alone still has the caller's order and stride. */
static void append_vectors(idm_join *self, int route, const idm_summand *summand, cursor at) {
    idm_backend *backend = self->space.backend;
    const idm_leg *from = summand->batch->legs[route];
    const idm_bags *bags = &from->owned.bags;
    const idm_arrivals arrived = from->route->ops->arrivals(from);
    const bool per_entry = has_vector_per_entry(from->route);
    const idm_extent rows = per_entry ? entries_of(summand, route) : summand->samples;
    if (rows.count == 0) return;
    const int64_t width = from->route->vector_width;
    float *source = (float *)arrived.vectors + rows.first * arrived.stride;
    float *target =
        (float *)self->legs[route].vectors.data + (per_entry ? at.entry : at.sample) * width;
    if (bags->per_id && bags->order.starts) {
        const idm_entries_args args = {.moves = from->route->packing.moves,
                                       .move_count = bags->slot_count,
                                       .samples = bags->samples,
                                       .packed_count = bags->id_count,
                                       .packed_offsets = bags->offsets,
                                       .packed = target,
                                       .packed_stride = width,
                                       .callers = source,
                                       .dim = width,
                                       .order = bags->order};
        backend->ops->embedding.copy_entries(backend, &args);
    } else {
        add_append(self, (idm_append){IDM_APPEND_ROWS, source, target, rows.count, .width = width,
                                      .stride = idm_max(arrived.stride, width)});
    }
}

/* Local: joins the ids and sorts them, on the routing stream. */
static idm_status sort_together(idm_join *self, idm_routed *const *batches, int64_t count,
                                idm_error *error) {
    idm_workspace *space = &self->space;
    const int routes = self->tables->route_count;
    idm_workspace_reuse(space);
    IDM_TRY(list_summands(self, batches, count, error));
    const int64_t blocks = self->samples / IDM_BLOCK;
    idm_grow_mirrored(space, &self->leaves, blocks, sizeof(uint32_t));
    for (int i = 0; i < routes; i++) reserve_leg(self, i);
    IDM_TRY(idm_memory_status(&space->memory, "the sum of several lookups", error));
    /* The last update has waited for its sort, which came after its upload. */
    idm_list_leaves(self->summands, self->count, self->leaves.host);
    idm_mirror_upload(space->routing, &self->leaves, blocks * IDM_SIZE_OF(uint32_t));
    for (int i = 0; i < routes; i++) {
        idm_owned_rows *rows = &self->legs[i].rows;
        if (idm_takes_requests(rows->route)) {
            append_all(self, space->routing, i, append_requests);
            idm_owned_sort_keys(rows, self->legs[i].keys.data);
        } else {
            append_all(self, space->routing, i, append_bags);
            idm_owned_sort_bags(rows, rows->route->vector_width, true);
        }
    }
    idm_record_on(space->routing, space->sorted);
    return IDM_OK;
}

idm_status idm_join_update(idm_join *self, idm_routed *const *batches, int64_t count,
                           const idm_row_step *steps, idm_error *error) {
    const idm_embedding *tables = self->tables;
    idm_owned_rows *rows[IDM_ROUTE_KINDS];
    for (int i = 0; i < tables->route_count; i++) {
        rows[i] = &self->legs[i].rows;
        rows[i]->is_arranged = false;
    }
    const idm_status sorted = sort_together(self, batches, count, error);
    IDM_TRY(idm_owned_arrange(rows, tables->route_count, sorted, error));

    idm_stream_await(tables->backend, self->space.sorted);
    for (int i = 0; i < tables->route_count; i++) {
        const joined_leg *leg = &self->legs[i];
        const int64_t width = rows[i]->route->vector_width;
        append_all(self, tables->backend, i, append_vectors);
        const idm_sources sources =
            idm_takes_requests(rows[i]->route)
                ? idm_listed_sources(leg->vectors.data, width, leg->request_leaves.data)
                : idm_owned_sources(rows[i], leg->vectors.data, width);
        IDM_TRY(idm_owned_update(rows[i], &sources, &steps[i], error));
    }
    idm_record_on(tables->backend, self->space.used);
    for (int64_t b = 0; b < count; b++) idm_record_on(tables->backend, batches[b]->space.used);
    return IDM_OK;
}
