#include "embedding/slots.h"

#include "base/error.h"
#include "embedding/fetch.h"
#include "embedding/terms.h"

static idm_status grow_rows(void *context, int64_t index, int64_t rows, int64_t *keys,
                            idm_error *error) {
    const idm_mapping *self = context;
    idm_storage *storage = &self->tables->storage;
    idm_backend *backend = self->tables->backend;
    const int64_t table = self->own->tables[index];
    const idm_status status = idm_storage_grow(storage, table, rows, error);
    idm_shard *shard = &storage->shards[storage->first_slice[table]];
    if (!storage->cached[table]) shard->names = keys;
    backend->ops->upload(backend, (idm_shard *)self->own->shards.items + index, shard,
                         sizeof *shard);
    self->own->layout.row_bits = (int)idm_max(self->own->layout.row_bits, idm_bits_for(rows));
    return status;
}

static idm_mapped_table describe(const idm_embedding *tables, int64_t t) {
    const idm_embedding_spec *spec = tables->spec;
    const idm_table_spec *table = &spec->tables[t];
    idm_mapped_table mapped = {.keyed = table->keyed,
                               .row_step = idm_stored_shard(&tables->storage, t, 0)->row_step,
                               .first_owner = tables->plan[t].owner,
                               .admit_after = table->admit_after,
                               .evict_after = table->evict_after,
                               .max_rows = table->max_rows};
    if (!table->keyed) return mapped;
    mapped.init_center = spec->init_ranges[t].center;
    mapped.init_bound = spec->init_ranges[t].bound;
    for (int i = 0; i < IDM_MAX_STATES; i++)
        mapped.state_widths[i] = idm_state_width(idm_optimizer_of(spec, t), i, table->dim);
    return mapped;
}

static uint64_t init_key_of(const void *context, int64_t shard) {
    const idm_mapping *self = context;
    const idm_embedding_spec *spec = self->tables->spec;
    return idm_table_key(spec->seed, IDM_PURPOSE_INIT, &spec->tables[self->own->tables[shard]]);
}

static void find_caches(idm_mapping *self) {
    idm_embedding *tables = self->tables;
    const idm_route_features *own = self->own;
    self->beside_caches = idm_has_caches(tables->plan, tables->spec->table_count);
    for (int64_t t = 0; t < tables->spec->table_count; t++)
        self->fetches_twice |= self->beside_caches && tables->spec->tables[t].keyed;
    for (int64_t s = 0; s < own->shards.count; s++) {
        idm_cached_shard *cached = tables->storage.cached[own->tables[s]];
        if (cached && !self->cached)
            self->cached =
                idm_allocate_host(&tables->memory, own->shards.count, sizeof(idm_cached_shard *));
        if (self->cached) self->cached[s] = cached;
    }
}

idm_mapping *idm_mapping_create(idm_embedding *tables, idm_route_features *own, bool is_row_wise) {
    idm_memory *memory = &tables->memory;
    const int64_t shards = own->shards.count;
    idm_mapped_table *mapped = idm_allocate_host(memory, shards, sizeof *mapped);
    const char **names = idm_allocate_host(memory, shards, sizeof *names);
    idm_mapping *self = idm_allocate_host(memory, 1, sizeof *self);
    if (!self) return NULL;
    *self = (idm_mapping){.tables = tables, .own = own};
    own->layout.row_bits = (int)idm_max(own->layout.row_bits, 1);
    find_caches(self);
    int64_t floats = 1;
    for (int64_t s = 0; s < shards; s++) {
        const idm_table_spec *table = &tables->spec->tables[own->tables[s]];
        mapped[s] = describe(tables, own->tables[s]);
        mapped[s].init_key = init_key_of(self, s);
        names[s] = table->name;
        self->any_keyed |= table->keyed;
        self->any_waits |= table->admit_after > 1;
        floats =
            idm_max(floats, table->dim + mapped[s].state_widths[0] + mapped[s].state_widths[1]);
    }
    const idm_key_store_spec spec = {.device = tables->device,
                                     .tables = mapped,
                                     .names = names,
                                     .shard_count = shards,
                                     .row_bytes = floats * IDM_SIZE_OF(float),
                                     .is_row_wise = is_row_wise,
                                     .keeper = {grow_rows, self}};
    self->keys = idm_key_store_create(&spec, memory);
    return self;
}

void idm_mapping_destroy(idm_mapping *mapping) {
    if (mapping) idm_key_store_destroy(mapping->keys);
}

idm_status idm_mapping_reseed(idm_mapping *mapping, idm_error *error) {
    idm_mapping_drop_holds(mapping);
    return idm_key_store_reseed(mapping->keys, init_key_of, mapping, error);
}

void idm_mapping_drop_holds(idm_mapping *mapping) {
    while (mapping->holders) idm_slots_drop(mapping->holders);
}

idm_status idm_mapping_end_update(idm_mapping *mapping, int32_t step, idm_error *error) {
    idm_mapping_drop_holds(mapping);
    return idm_key_store_evict(mapping->keys, step, error);
}

static int64_t tally_bytes(const idm_slots *slots) {
    return idm_tally_of(slots->mapping->own->shards.count, 0) * IDM_SIZE_OF(uint32_t);
}

idm_slots *idm_slots_create(idm_mapping *mapping, idm_workspace *space) {
    idm_slots *slots = idm_allocate_host(&space->memory, 1, sizeof *slots);
    if (!slots) return NULL;
    *slots = (idm_slots){.mapping = mapping,
                         .space = space,
                         .claim = idm_key_claim_create(mapping->keys, &space->memory)};
    idm_grow_mirrored(space, &slots->tallies, tally_bytes(slots), 1);
    return slots;
}

void idm_slots_reserve(idm_slots *slots, int64_t count) {
    idm_workspace *space = slots->space;
    const idm_mapping *mapping = slots->mapping;
    idm_grow(space, &slots->named, idm_nameable(count + 1), sizeof(idm_named_id));
    idm_grow(space, &slots->firsts, count, sizeof(uint32_t));
    idm_grow(space, &slots->numbers, count, sizeof(uint32_t));
    idm_grow(space, &slots->set, idm_id_set_size(count), sizeof(uint32_t));
    (mapping->cached ? idm_grow_mirrored : idm_grow)(space, &slots->distinct, count,
                                                     sizeof(idm_named_id));
    (mapping->cached ? idm_grow_mirrored : idm_grow)(space, &slots->rows, count, sizeof(int64_t));
    if (mapping->cached) idm_grow_mirrored(space, &slots->cached, count, sizeof(int64_t));
    idm_grow(space, &slots->marks, count, sizeof(uint8_t));
    idm_grow(space, &slots->fresh, count, sizeof(uint32_t));
    idm_grow(space, &slots->out, count, sizeof(int64_t));
    slots->args =
        (idm_key_args){.ids = {.count = count,
                               .shard_count = mapping->own->shards.count,
                               .tables = idm_key_store_tables(mapping->keys),
                               .tallies = slots->tallies.data,
                               .named = slots->named.data,
                               .firsts = slots->firsts.data,
                               .numbers = slots->numbers.data,
                               .set = slots->set.data,
                               .distinct = slots->distinct.data,
                               .rows = slots->rows.data,
                               .slots = mapping->cached ? slots->cached.data : slots->rows.data,
                               .marks = slots->marks.data,
                               .fresh = slots->fresh.data},
                       .shards = mapping->own->shards,
                       .out = slots->out.data};
}

static bool adds_keys(const idm_slots *slots) {
    return slots->mapping->any_keyed && (slots->args.trains || slots->args.step > 0);
}

void idm_slots_list(idm_slots *slots, const idm_bags *bags, bool trains) {
    const idm_workspace *space = slots->space;
    const idm_key_ops *ops = space->routing->ops->keys;
    slots->args.trains = trains;
    if (adds_keys(slots)) {
        idm_key_claim_begin(slots->mapping->keys, &slots->claim);
        idm_hand_to_routing(space);
    }
    if (bags) {
        slots->args.bags = *bags;
        ops->name_ids(space->routing, &slots->args);
    }
    ops->list_distinct(space->routing, &slots->args);
    if (adds_keys(slots)) idm_mirror_download(space->routing, &slots->tallies, tally_bytes(slots));
    if (trains) idm_foresee_rows(slots);
}

idm_status idm_slots_prepare(idm_slots *slots, idm_error *error) {
    if (!adds_keys(slots)) return IDM_OK;
    return idm_key_claim_room(slots->mapping->keys, &slots->claim, slots->tallies.host, error);
}

void idm_slots_find_rows(idm_slots *slots) {
    idm_mapping *mapping = slots->mapping;
    idm_backend *backend = slots->space->backend;
    slots->args.none_held = !mapping->holders;
    idm_stream_await(backend, slots->space->sorted);
    backend->ops->keys->find_rows(backend, &slots->args);
    if (!slots->args.trains) return;
    slots->holds = true;
    slots->next_holder = mapping->holders;
    mapping->holders = slots;
}

static void name_slots(const idm_slots *slots) {
    idm_backend *backend = slots->space->backend;
    const idm_name_slots_args args = {slots->args.ids.distinct, slots->args.ids.slots,
                                      ((const uint32_t *)slots->tallies.host)[IDM_TALLY_DISTINCT],
                                      slots->args.shards.items};
    backend->ops->store->name_slots(backend, &args);
}

/* Local: starts the rows that the last op has added, once they have slots. */
static idm_status start_admitted_rows(idm_slots *slots, idm_error *error) {
    const idm_workspace *space = slots->space;
    if (slots->mapping->cached) {
        idm_hand_to_routing(space);
        IDM_TRY(idm_fetch_rows(&slots, 1, error));
        idm_stream_await(space->backend, space->sorted);
    }
    space->backend->ops->keys->start_rows(space->backend, &slots->args);
    return IDM_OK;
}

void idm_slots_resolve(idm_slots *slots, bool as_keys) {
    const idm_mapping *mapping = slots->mapping;
    const idm_workspace *space = slots->space;
    if (as_keys) slots->args.layout = mapping->own->layout;
    if (mapping->cached) idm_stream_await(space->backend, space->sorted);
    if (mapping->cached && slots->args.trains) name_slots(slots);
    if (adds_keys(slots)) space->backend->ops->keys->start_rows(space->backend, &slots->args);
    space->backend->ops->keys->write_slots(space->backend, &slots->args);
    if (slots->args.trains) idm_hand_to_routing(space);
}

void idm_slots_follow_layout(idm_slots *slots) {
    const idm_key_layout *layout = &slots->mapping->own->layout;
    idm_backend *backend = slots->space->backend;
    if (slots->args.layout.row_bits == layout->row_bits) return;
    slots->args.layout = *layout;
    idm_stream_await(backend, slots->space->sorted);
    backend->ops->keys->rewrite_slots(backend, &slots->args);
    idm_hand_to_routing(slots->space);
}

static void end_hold(idm_slots *slots) {
    idm_slots **link = &slots->mapping->holders;
    while (*link != slots) link = &(*link)->next_holder;
    *link = slots->next_holder;
    slots->holds = false;
    idm_record_on(slots->space->backend, slots->space->used);
}

static void end_batch(idm_slots *slots) {
    idm_key_claim_settle(slots->mapping->keys, &slots->claim);
    idm_cache_end_lease(slots->mapping->tables->storage.cache, &slots->lease);
    slots->is_fetched = false;
}

idm_status idm_slots_commit(idm_slots *slots, int32_t step, idm_error *error) {
    idm_backend *backend = slots->space->backend;
    slots->args.step = step;
    if (slots->mapping->any_keyed) backend->ops->keys->commit(backend, &slots->args);
    const idm_status status =
        slots->mapping->any_waits ? start_admitted_rows(slots, error) : IDM_OK;
    end_hold(slots);
    end_batch(slots);
    return status;
}

void idm_slots_drop(idm_slots *slots) {
    if (!slots) return;
    idm_backend *backend = slots->space->backend;
    if (slots->holds) {
        if (slots->mapping->any_keyed) backend->ops->keys->release(backend, &slots->args);
        end_hold(slots);
    }
    end_batch(slots);
}

static idm_status find_in(idm_slots *slots, const idm_named_id *named, int64_t *found,
                          idm_error *error) {
    const idm_workspace *space = slots->space;
    idm_backend *backend = space->backend;
    const int64_t count = slots->args.ids.count;
    space->routing->ops->upload(space->routing, slots->named.data, named,
                                count * IDM_SIZE_OF(*named));
    idm_slots_list(slots, NULL, false);
    idm_record_on(space->routing, space->sorted);
    IDM_TRY(idm_host_await(space, space->sorted, error));
    IDM_TRY(idm_slots_prepare(slots, error));
    idm_slots_find_rows(slots);
    if (adds_keys(slots)) IDM_TRY(start_admitted_rows(slots, error));
    slots->args.ids.slots = slots->args.ids.rows; /* the caller wants those */
    backend->ops->keys->rewrite_slots(backend, &slots->args);
    backend->ops->download(backend, found, slots->out.data, count * IDM_SIZE_OF(*found));
    return space->channel->ops->wait(space->channel, error);
}

idm_status idm_mapping_find(idm_mapping *mapping, int64_t shard, const int64_t *keys, int64_t count,
                            int64_t step, int64_t *slots, idm_error *error) {
    if (step > 0) idm_mapping_drop_holds(mapping);
    idm_workspace space;
    idm_workspace_init(&space, mapping->tables->device);
    idm_slots *batch = idm_slots_create(mapping, &space);
    if (batch) idm_slots_reserve(batch, count);
    idm_named_id *named = idm_allocate_host(&space.memory, count, sizeof *named);
    idm_status status = idm_memory_status(&space.memory, "the keys to find", error);
    if (status == IDM_OK && batch) {
        for (int64_t i = 0; i < count; i++) named[i] = (idm_named_id){keys[i], (uint32_t)shard, 1};
        batch->args.step = (int32_t)step;
        status = find_in(batch, named, slots, error);
    }
    idm_slots_drop(batch);
    idm_workspace_destroy(&space);
    return status;
}
