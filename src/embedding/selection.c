#include "embedding/selection.h"

idm_route_kind idm_route_of(const idm_embedding *tables, int64_t table) {
    if (idm_is_mapped(tables->spec, tables->plan, table))
        return idm_is_row_sharded(&tables->plan[table]) ? IDM_ROUTE_MAPPED_ROWS
                                                        : IDM_ROUTE_MAPPED_TABLES;
    if (tables->plan[table].sharding == IDM_SHARD_ROW) return IDM_ROUTE_ROWS;
    if (tables->plan[table].sharding == IDM_SHARD_REPLICATED) return IDM_ROUTE_REPLICAS;
    return idm_slices_cross(tables->spec, tables->plan, table) ? IDM_ROUTE_CROSSING
                                                               : IDM_ROUTE_TABLES;
}

/* Lists the chosen shards, and in `shards_of` each table's part of the list. */
static void select_shards(const idm_embedding *tables, idm_route_kind kind, idm_extent *shards_of,
                          idm_shard *shards, idm_route_features *selection) {
    idm_shards *chosen = &selection->shards;
    const idm_comm *comm = tables->device->comm;
    int64_t most_rows = 1;
    for (int64_t t = 0; t < tables->spec->table_count; t++) {
        shards_of[t].first = chosen->count;
        if (idm_route_of(tables, t) != kind) continue;
        for (int64_t slice = 0; slice < idm_stored_slices(&tables->storage, t); slice++) {
            const idm_shard *shard = idm_stored_shard(&tables->storage, t, slice);
            if (!idm_is_row_sharded(&tables->plan[t]) &&
                idm_slice_owner(&tables->plan[t], slice, comm->size) != comm->rank)
                continue;
            shards_of[t].count++;
            selection->tables[chosen->count] = t;
            shards[chosen->count++] = *shard;
            chosen->max_dim = idm_max(chosen->max_dim, shard->dim);
            chosen->unit = idm_gcd(chosen->unit, shard->dim);
            chosen->any_fp16 |= shard->dtype == IDM_FP16;
            chosen->any_bf16 |= shard->dtype == IDM_BF16;
            chosen->any_max_norm |= shard->max_norm > 0.0f;
            most_rows =
                idm_max(most_rows, idm_ceil_div(tables->spec->tables[t].rows, shard->row_step));
        }
    }
    selection->layout = (idm_key_layout){.owners = 1,
                                         .shard_bits = idm_bits_for(chosen->count),
                                         .row_bits = idm_bits_for(most_rows)};
}

idm_route_features idm_select(idm_embedding *tables, idm_route_kind kind, bool packed) {
    const idm_embedding_spec *spec = tables->spec;
    const int64_t slices = tables->storage.first_slice[spec->table_count];
    idm_memory *memory = &tables->memory;
    idm_route_features selection = {.tables = idm_allocate_host(memory, slices, sizeof(int64_t))};
    selection.per_id = spec->row_per_id;
    idm_extent *shards_of = idm_allocate_host(memory, spec->table_count, sizeof *shards_of);
    idm_shard *shards = idm_allocate_host(memory, slices, sizeof *shards);
    if (!shards) return selection;

    select_shards(tables, kind, shards_of, shards, &selection);
    int64_t slot_count = 0;
    for (int64_t f = 0; f < spec->feature_count; f++)
        slot_count += shards_of[spec->features[f].table].count;
    selection.features = idm_allocate_host(memory, slot_count, sizeof(int64_t));
    idm_slot *slots = idm_allocate_host(memory, slot_count, sizeof *slots);
    if (!slots) return selection;

    for (int64_t f = 0; f < spec->feature_count; f++) {
        const idm_feature_spec *feature = &spec->features[f];
        const idm_extent here = shards_of[feature->table];
        for (int64_t s = here.first; s < here.first + here.count; s++) {
            const int64_t column =
                packed && !spec->row_per_id ? selection.width : tables->columns[f];
            slots[selection.feature_count] =
                (idm_slot){s, spec->row_per_id ? f : column, feature->pooling, feature->weighted};
            selection.features[selection.feature_count++] = f;
            selection.width += shards[s].dim;
            selection.weighted |= feature->weighted;
            selection.any_max |= feature->pooling == IDM_MAX;
            selection.shards.unit = idm_gcd(selection.shards.unit, column);
        }
    }
    selection.slots = idm_allocate_copy(memory, slots, slot_count, sizeof *slots);
    selection.shards.items =
        idm_allocate_copy(memory, shards, selection.shards.count, sizeof *shards);
    return selection;
}
