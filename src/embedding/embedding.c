/* The tables of one rank, and the choice of their routes. */
#include <stdlib.h>

#include "base/error.h"
#include "embedding/counts.h"
#include "embedding/routes.h"

static idm_route *create_route(idm_embedding *self, idm_route_kind kind) {
    const int64_t tables = self->spec->table_count;
    if (kind >= IDM_ROUTE_ROWS) return idm_row_route_create(self, kind);
    if (self->device->alone && self->storage.first_slice[tables] == tables)
        return idm_local_route_create(self, kind);
    return idm_table_route_create(self, kind);
}

static void build(idm_embedding *self) {
    const idm_embedding_spec *spec = self->spec;
    idm_memory *memory = &self->memory;
    const int ranks = self->partition->ranks;
    self->columns = idm_allocate_host(memory, spec->feature_count, sizeof(int64_t));
    self->sent_counts = idm_allocate_host(memory, ranks, sizeof(idm_count_message));
    self->told_counts = idm_allocate_host(memory, ranks, sizeof(idm_count_message));
    self->one_each = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    if (!self->one_each) return;

    for (int rank = 0; rank < ranks; rank++) self->one_each[rank] = (idm_extent){rank, 1};
    bool used[IDM_ROUTE_KINDS] = {false};
    for (int64_t f = 0; f < spec->feature_count; f++) {
        const int64_t table = spec->features[f].table, dim = spec->tables[table].dim;
        self->columns[f] = spec->row_per_id ? 0 : self->width;
        self->width = self->columns[f] + dim;
        self->unit =
            idm_gcd(idm_gcd(self->unit, dim), idm_stored_shard(&self->storage, table, 0)->dim);
        self->weighted |= spec->features[f].weighted;
        used[idm_route_of(self, table)] = true;
    }
    for (int kind = 0; kind < IDM_ROUTE_KINDS; kind++) {
        idm_route *route = used[kind] ? create_route(self, (idm_route_kind)kind) : NULL;
        if (!route) continue;
        self->routes[self->route_count++] = route;
        if (kind == IDM_ROUTE_MAPPED_TABLES || kind == IDM_ROUTE_MAPPED_ROWS)
            route->mapping = idm_mapping_create(self, &route->own, idm_takes_requests(route));
    }
    self->updater = idm_updater_create(self);
}

idm_status idm_embedding_create(const idm_embedding_spec *spec, const idm_placement *plan,
                                const idm_context *device, const idm_partition *partition,
                                idm_embedding **out, idm_error *error) {
    *out = NULL;
    idm_embedding *self = calloc(1, sizeof *self);
    if (!self) return idm_out_of_memory(error, "the tables");
    *self = (idm_embedding){.spec = spec,
                            .plan = plan,
                            .device = device,
                            .partition = partition,
                            .backend = device->backend,
                            .memory.backend = device->backend};
    idm_storage_init(&self->storage, spec, plan, device, &self->memory);
    idm_status status =
        self->memory.refused_bytes ? IDM_OK : idm_storage_add_caches(&self->storage, error);
    if (status == IDM_OK) build(self);
    if (status == IDM_OK) status = idm_memory_status(&self->memory, "the tables", error);
    if (status == IDM_OK)
        *out = self;
    else
        idm_embedding_destroy(self);
    return status;
}

void idm_embedding_destroy(idm_embedding *embedding) {
    if (!embedding) return;
    idm_updater_destroy(embedding->updater);
    for (int i = 0; i < embedding->route_count; i++)
        idm_mapping_destroy(embedding->routes[i]->mapping);
    idm_storage_release(&embedding->storage);
    idm_memory_release(&embedding->memory);
    free(embedding);
}

bool idm_embedding_needs_whole_blocks(const idm_embedding *embedding) {
    for (int i = 0; i < embedding->route_count; i++)
        if (idm_takes_requests(embedding->routes[i])) return true;
    return false;
}

const idm_shard *idm_embedding_shard(const idm_embedding *embedding, int64_t table, int64_t slice) {
    return idm_stored_shard(&embedding->storage, table, slice);
}

/* A route lists its tables in rising order. */
static idm_mapping *mapping_of(const idm_embedding *embedding, int64_t table, int64_t *shard) {
    for (int i = 0; i < embedding->route_count; i++) {
        const idm_route *route = embedding->routes[i];
        if (route->kind != idm_route_of(embedding, table)) continue;
        int64_t end = route->own.shards.count;
        for (*shard = 0; *shard < end;) {
            const int64_t middle = *shard + (end - *shard) / 2;
            if (route->own.tables[middle] == table) {
                *shard = middle;
                return route->mapping;
            }
            if (route->own.tables[middle] < table)
                *shard = middle + 1;
            else
                end = middle;
        }
    }
    return NULL;
}

idm_key_store *idm_embedding_keys(const idm_embedding *embedding, int64_t table, int64_t *shard) {
    const idm_mapping *mapping = mapping_of(embedding, table, shard);
    return mapping && embedding->spec->tables[table].keyed ? mapping->keys : NULL;
}

void idm_embedding_drop_holds(idm_embedding *embedding) {
    for (int i = 0; i < embedding->route_count; i++)
        if (embedding->routes[i]->mapping) idm_mapping_drop_holds(embedding->routes[i]->mapping);
}

idm_status idm_embedding_reseed(idm_embedding *embedding, idm_error *error) {
    for (int i = 0; i < embedding->route_count; i++)
        if (embedding->routes[i]->mapping)
            IDM_TRY(idm_mapping_reseed(embedding->routes[i]->mapping, error));
    return IDM_OK;
}

idm_status idm_embedding_find_keys(idm_embedding *embedding, int64_t table, const int64_t *keys,
                                   int64_t count, int64_t step, int64_t *rows, idm_error *error) {
    int64_t shard = 0;
    idm_mapping *mapping = mapping_of(embedding, table, &shard);
    if (!mapping || count == 0) return IDM_OK;
    return idm_mapping_find(mapping, shard, keys, count, step, rows, error);
}

void idm_embedding_initialise(idm_embedding *embedding, uint64_t seed) {
    idm_storage_draw(&embedding->storage, seed);
}

idm_storage *idm_embedding_storage(idm_embedding *embedding) { return &embedding->storage; }

idm_status idm_embedding_refresh(idm_embedding *embedding, idm_error *error) {
    for (int i = 0; i < embedding->route_count; i++) {
        idm_replicas *replicas = embedding->routes[i]->replicas;
        if (replicas) IDM_TRY(idm_replicas_refresh(replicas, error));
    }
    return IDM_OK;
}

void idm_embedding_set_digest(idm_embedding *embedding, uint64_t *digest) {
    embedding->digest = digest;
}
