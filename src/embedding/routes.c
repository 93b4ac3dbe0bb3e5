/* What the routes have in common. */
#include "embedding/routes.h"

void *idm_route_allocate(idm_route_context *context, const idm_route_ops *ops, int64_t size) {
    const int ranks = context->partition->ranks;
    idm_route *route = idm_allocate_host(&context->memory, 1, size);
    idm_extent *extents = idm_allocate_host(&context->memory, ranks, 2 * IDM_SIZE_OF(idm_extent));
    if (!route || !extents) return NULL;
    *route =
        (idm_route){.ops = *ops, .context = context, .sends = extents, .receives = extents + ranks};
    return route;
}

idm_route_kind idm_route_of(const idm_route_context *context, int64_t table) {
    if (context->plan[table].sharding == IDM_SHARD_ROW) return IDM_ROUTE_ROWS;
    if (context->plan[table].sharding == IDM_SHARD_REPLICATED) return IDM_ROUTE_REPLICAS;
    return idm_slices_cross(context->spec, context->plan, table) ? IDM_ROUTE_CROSSING
                                                                 : IDM_ROUTE_TABLES;
}

/* Lists the chosen shards, and in `shards_of` each table's part of the list. */
static void select_shards(const idm_route_context *context, idm_route_kind kind,
                          idm_extent *shards_of, idm_shard *shards, idm_route_features *selection) {
    idm_shards *chosen = &selection->shards;
    int64_t most_rows = 1;
    for (int64_t t = 0; t < context->spec->table_count; t++) {
        shards_of[t].first = chosen->count;
        if (idm_route_of(context, t) != kind) continue;
        for (int64_t slice = 0; slice < idm_stored_slices(context->storage, t); slice++) {
            const idm_shard *shard = idm_stored_shard(context->storage, t, slice);
            if (shard->rows == 0 && !idm_is_row_sharded(&context->plan[t])) continue;
            shards_of[t].count++;
            selection->tables[chosen->count] = t;
            shards[chosen->count++] = *shard;
            chosen->max_dim = idm_max(chosen->max_dim, shard->dim);
            chosen->unit = idm_gcd(chosen->unit, shard->dim);
            chosen->any_fp16 |= shard->dtype == IDM_FP16;
            chosen->any_bf16 |= shard->dtype == IDM_BF16;
            chosen->any_max_norm |= shard->max_norm > 0.0f;
            most_rows =
                idm_max(most_rows, idm_ceil_div(context->spec->tables[t].rows, shard->row_step));
        }
    }
    selection->layout = (idm_key_layout){.owners = 1,
                                         .shard_bits = idm_bits_for(chosen->count),
                                         .row_bits = idm_bits_for(most_rows)};
}

idm_route_features idm_select(idm_route_context *context, idm_route_kind kind, bool packed) {
    const idm_embedding_spec *spec = context->spec;
    const int64_t slices = context->storage->first_slice[spec->table_count];
    idm_memory *memory = &context->memory;
    idm_route_features selection = {.tables = idm_allocate_host(memory, slices, sizeof(int64_t))};
    idm_extent *shards_of = idm_allocate_host(memory, spec->table_count, sizeof *shards_of);
    idm_shard *shards = idm_allocate_host(memory, slices, sizeof *shards);
    if (!shards) return selection;

    select_shards(context, kind, shards_of, shards, &selection);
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
            const int64_t column = packed ? selection.width : context->columns[f];
            slots[selection.feature_count] =
                (idm_slot){s, column, feature->pooling, feature->weighted};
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

/* To the buffers' host side. Returns the count of ids. */
static int64_t copy_bags(const idm_route_context *context, const idm_route_features *selection,
                         const idm_bag_buffers *buffers) {
    const int64_t features = context->spec->feature_count;
    int64_t *offsets = buffers->bounds.host, used = 0;
    for (int64_t sample = 0; sample < context->samples.count; sample++) {
        for (int64_t i = 0; i < selection->feature_count; i++) {
            *offsets++ = used;
            used += idm_copy_bag(&context->lookup, sample * features + selection->features[i],
                                 selection->weighted, buffers, used);
        }
    }
    return *offsets = used;
}

idm_bags idm_stage_bags(idm_route_context *context, const idm_route_features *selection,
                        idm_bag_buffers *buffers) {
    const idm_lookup *lookup = &context->lookup;
    const int64_t samples = context->samples.count, features = context->spec->feature_count;
    const int64_t all_ids = lookup->offsets[samples * features];
    idm_bags bags = {.slots = selection->slots,
                     .slot_count = selection->feature_count,
                     .samples = samples,
                     .id_count = all_ids,
                     .offsets = lookup->offsets,
                     .ids = lookup->ids,
                     .weights = selection->weighted ? lookup->weights : NULL,
                     .any_max = selection->any_max};
    if (context->backend->is_host && selection->feature_count == features) return bags;

    const int64_t bounds = samples * selection->feature_count + 1;
    idm_reserve_mirrored(&context->memory, &buffers->bounds, bounds, sizeof(int64_t));
    idm_reserve_mirrored(&context->memory, &buffers->ids, all_ids, sizeof(int64_t));
    idm_reserve_mirrored(&context->memory, &buffers->weights, selection->weighted ? all_ids : 0,
                         sizeof(float));
    if (context->memory.refused_bytes) return bags;
    if (!lookup->pinned || selection->feature_count < features) {
        bags.id_count = copy_bags(context, selection, buffers);
        bags.offsets = buffers->bounds.host;
        bags.ids = buffers->ids.host;
        bags.weights = selection->weighted ? buffers->weights.host : NULL;
    }
    idm_backend *backend = context->backend;
    if (backend->is_host) return bags;
    backend->ops->upload(backend, buffers->bounds.data, bags.offsets,
                         bounds * IDM_SIZE_OF(int64_t));
    backend->ops->upload(backend, buffers->ids.data, bags.ids,
                         bags.id_count * IDM_SIZE_OF(int64_t));
    if (selection->weighted)
        backend->ops->upload(backend, buffers->weights.data, bags.weights,
                             bags.id_count * IDM_SIZE_OF(float));
    bags.offsets = buffers->bounds.data;
    bags.ids = buffers->ids.data;
    bags.weights = selection->weighted ? buffers->weights.data : NULL;
    return bags;
}

void idm_reserve_terms(idm_route_context *context, const idm_route_features *selection,
                       const idm_bags *bags, bool grouped, idm_terms *terms) {
    idm_memory *memory = &context->memory;
    idm_backend *backend = context->backend;
    const int64_t count = bags->id_count;
    int64_t scratch = idm_embedding_scratch(backend, bags, &selection->shards);
    if (context->spec->atomics)
        scratch = idm_max(
            scratch, backend->ops->embedding.scatter_scratch(backend, bags, &selection->shards));
    idm_reserve(memory, &context->scratch, scratch, 1);
    if (bags->any_max) {
        const int64_t rows = idm_nameable(bags->samples * bags->slot_count + count);
        idm_reserve(memory, &terms->spread, rows, selection->shards.max_dim * IDM_SIZE_OF(float));
        if (grouped) idm_reserve(memory, &terms->source_blocks, rows, sizeof(uint32_t));
    }
    if (!grouped) return;
    idm_reserve(memory, &terms->terms, count, sizeof(idm_term));
    idm_reserve(memory, &terms->keys, count, sizeof(uint64_t));
    idm_reserve(memory, &terms->starts, count + 1, sizeof(int64_t));
    idm_reserve(memory, &terms->count, 1, sizeof(int64_t));
    terms->groups = (idm_groups){count, terms->terms.data, terms->keys.data, terms->starts.data,
                                 terms->count.data};
}

idm_sources idm_listed_sources(const idm_route_context *context,
                               const idm_route_features *selection, const float *vectors,
                               const uint32_t *blocks) {
    return (idm_sources){.data = vectors,
                         .unit = selection->shards.max_dim,
                         .per_sample = 1,
                         .block_count = idm_blocks_in(context->lookup.global_samples),
                         .blocks = blocks};
}

idm_sources idm_sources_for(const idm_route_context *context, const idm_route_features *selection,
                            const idm_terms *terms, const float *gradient, int64_t stride,
                            int64_t first_block) {
    if (selection->any_max)
        return idm_listed_sources(context, selection, terms->spread.data,
                                  terms->source_blocks.data);
    const int64_t unit = idm_gcd(selection->shards.unit, stride);
    return (idm_sources){.data = gradient,
                         .unit = unit,
                         .per_sample = stride / unit,
                         .first_block = first_block,
                         .block_count = idm_blocks_in(context->lookup.global_samples)};
}

void idm_spread_gradient(const idm_route_context *context, const idm_route_features *selection,
                         const idm_bags *bags, const idm_terms *terms, const float *fetched,
                         const float *gradient, int64_t stride) {
    if (!bags->any_max) return;
    const idm_spread_args args = {.bags = *bags,
                                  .shards = selection->shards,
                                  .fetched = fetched,
                                  .gradient = gradient,
                                  .stride = stride,
                                  .out = terms->spread.data};
    context->backend->ops->embedding.spread(context->backend, &args, context->scratch.data);
}

void idm_sum_groups(const idm_route_context *context, const idm_route_features *selection,
                    const idm_bags *by_group, const idm_terms *terms, const idm_key_layout *layout,
                    const idm_sources *sources, float *out, int64_t count) {
    idm_backend *backend = context->backend;
    if (context->spec->atomics) {
        const idm_scatter_args args = {.bags = *by_group,
                                       .layout = selection->layout,
                                       .sources = *sources,
                                       .shards = selection->shards,
                                       .out = out,
                                       .out_rows = count};
        backend->ops->embedding.scatter(backend, &args, context->scratch.data);
        return;
    }
    const idm_reduce_args args = {.groups = terms->groups,
                                  .layout = *layout,
                                  .sources = *sources,
                                  .shards = selection->shards,
                                  .out = out};
    backend->ops->embedding.reduce(backend, &args, context->scratch.data);
}

void idm_sort_bags(const idm_route_context *context, const idm_route_features *selection,
                   const idm_bags *bags, const idm_terms *terms, int64_t stride) {
    if (context->spec->atomics) return;
    const idm_sources sources = idm_sources_for(context, selection, terms, NULL, stride, 0);
    const idm_group_bags_args args = {.bags = *bags,
                                      .layout = selection->layout,
                                      .unit = sources.unit,
                                      .per_sample = sources.per_sample,
                                      .groups = terms->groups,
                                      .source_blocks = terms->source_blocks.data};
    context->backend->ops->embedding.group_bags(context->backend, &args, context->scratch.data);
}

void idm_update_from_bags(const idm_route_context *context, const idm_route_features *selection,
                          const idm_bags *bags, const idm_terms *terms, const float *gradient,
                          int64_t stride, const idm_update *update) {
    idm_backend *backend = context->backend;
    const idm_sources sources = idm_sources_for(context, selection, terms, gradient, stride, 0);
    idm_spread_gradient(context, selection, bags, terms, NULL, gradient, stride);
    if (context->spec->atomics) {
        const idm_scatter_args scatter = {.bags = *bags,
                                          .layout = selection->layout,
                                          .sources = sources,
                                          .shards = selection->shards,
                                          .update = *update,
                                          .digest = context->digest};
        backend->ops->embedding.scatter(backend, &scatter, context->scratch.data);
        return;
    }
    const idm_reduce_args reduce = {.groups = terms->groups,
                                    .layout = selection->layout,
                                    .sources = sources,
                                    .shards = selection->shards,
                                    .update = *update,
                                    .digest = context->digest};
    backend->ops->embedding.reduce(backend, &reduce, context->scratch.data);
}
