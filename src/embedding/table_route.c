/* Table-wise and column-wise sharding: ids to the owner of each slice, pooled vectors back, their
 * gradients to the owner. What an owner receives, rank after rank, is its features' bags for the
 * global batch in order. */
#include "embedding/routes.h"

typedef struct table_route {
    idm_route base;
    int64_t *features;       /* owner after owner, once for each slice */
    idm_extent *features_of; /* by owner: its part of `features` */
    idm_extent *columns_of;  /* by owner: its part of one sample's vectors */
    int64_t width;           /* of all owners' parts */
    idm_repack_args repack;  /* between a leg's `vectors` and the output */
} table_route;

typedef struct table_leg {
    idm_leg base;

    /* As the samples' rank. */
    float *vectors; /* owner after owner */
    idm_extent *bag_sends, *vector_receives;

    /* As an owner. */
    uint32_t *lengths;
    int64_t *offsets;
    float *pooled;
    idm_device_buffer ids, weights;
    idm_extent *bag_receives, *vector_sends;
} table_leg;

static const table_route *route_of(const idm_leg *leg) { return (const table_route *)leg->route; }

static idm_leg *create_leg(const idm_route *route, idm_routed *batch) {
    idm_memory *memory = &batch->space.memory;
    const idm_partition *partition = route->tables->partition;
    const int64_t bags = partition->batch * route->own.feature_count;
    table_leg *self = idm_leg_allocate(route, batch, sizeof *self);
    if (!self) return NULL;
    idm_extent **by_rank[] = {&self->bag_sends, &self->vector_receives, &self->bag_receives,
                              &self->vector_sends};
    for (size_t i = 0; i < sizeof by_rank / sizeof(idm_extent **); i++)
        *by_rank[i] = idm_allocate_host(memory, partition->ranks, sizeof(idm_extent));
    self->vectors = idm_allocate(
        memory, idm_most_samples(route->tables) * route_of(&self->base)->width, sizeof(float));
    self->lengths = idm_allocate(memory, bags, sizeof(uint32_t));
    self->offsets = idm_allocate(memory, bags + 1, sizeof(int64_t));
    self->pooled = idm_allocate(memory, partition->batch * route->own.width, sizeof(float));
    return &self->base;
}

static bool pack(idm_leg *leg) {
    idm_copy_bags(leg);
    return false;
}

static void count(idm_leg *leg) {
    table_leg *self = (table_leg *)leg;
    const table_route *route = route_of(leg);
    const idm_route_features *own = &leg->route->own;
    const idm_partition *partition = leg->route->tables->partition;
    const int64_t mine = leg->batch->samples.count, *starts = idm_owner_starts(&leg->packed);
    for (int rank = 0; rank < partition->ranks; rank++) {
        const idm_extent theirs = idm_samples_of(partition, rank, leg->batch->ids.global_samples);
        const idm_extent features = route->features_of[rank], columns = route->columns_of[rank];
        leg->sends[rank].count = starts[rank + 1] - starts[rank];
        self->bag_sends[rank] = (idm_extent){mine * features.first, mine * features.count};
        self->vector_receives[rank] = (idm_extent){mine * columns.first, mine * columns.count};
        self->bag_receives[rank] =
            (idm_extent){theirs.first * own->feature_count, theirs.count * own->feature_count};
        self->vector_sends[rank] =
            (idm_extent){theirs.first * own->width, theirs.count * own->width};
    }
}

static int64_t reserve(idm_leg *leg) {
    table_leg *self = (table_leg *)leg;
    const idm_route_features *own = &leg->route->own;
    idm_routed *batch = leg->batch;
    const int64_t global = batch->ids.global_samples, mine = batch->samples.count;
    idm_grow(&batch->space, &self->ids, leg->received, sizeof(int64_t));
    idm_grow(&batch->space, &self->weights, batch->tables->weighted ? leg->received : 0,
             sizeof(float));
    const idm_bags bags = {.slots = own->slots,
                           .slot_count = own->feature_count,
                           .samples = global,
                           .id_count = leg->received,
                           .offsets = self->offsets,
                           .ids = self->ids.data,
                           .weights = own->weighted ? self->weights.data : NULL,
                           .any_max = own->any_max};
    idm_owned_reserve_bags(&leg->owned, &bags, !batch->ids.inference_only);

    const int64_t id_bytes =
        (leg->sent + leg->received) * (IDM_SIZE_OF(int64_t) + IDM_SIZE_OF(float)) +
        (mine * leg->route->packing.move_count + global * own->feature_count) *
            IDM_SIZE_OF(uint32_t);
    return idm_max(id_bytes,
                   (mine * route_of(leg)->width + global * own->width) * IDM_SIZE_OF(float));
}

static int id_transfers(idm_leg *leg, idm_transfer *transfers) {
    const table_leg *self = (table_leg *)leg;
    const idm_packed *packed = &leg->packed;
    transfers[0] = (idm_transfer){packed->lengths, self->bag_sends, self->lengths,
                                  self->bag_receives, sizeof(uint32_t)};
    transfers[1] = (idm_transfer){packed->ids.data, leg->sends, self->ids.data, leg->receives,
                                  sizeof(int64_t)};
    if (!leg->batch->tables->weighted) return 2;
    transfers[2] = (idm_transfer){packed->weights.data, leg->sends, self->weights.data,
                                  leg->receives, sizeof(float)};
    return 3;
}

static void unpack(idm_leg *leg) {
    const table_leg *self = (table_leg *)leg;
    const idm_workspace *space = &leg->batch->space;
    const idm_bags *bags = &leg->owned.bags;
    const idm_offsets_args args = {self->lengths, bags->samples * bags->slot_count, self->offsets};
    if (bags->slot_count > 0)
        space->backend->ops->embedding.offsets(space->backend, &args, space->scratch.data);
}

static void sort(idm_leg *leg) {
    idm_owned_sort_bags(&leg->owned, leg->route->own.width, !leg->batch->ids.inference_only);
}

static void serve(idm_leg *leg) {
    const idm_workspace *space = &leg->batch->space;
    const idm_route_features *own = &leg->route->own;
    const idm_pool_args pool = {leg->owned.bags, own->shards, NULL, ((table_leg *)leg)->pooled,
                                own->width};
    if (own->feature_count > 0)
        space->backend->ops->embedding.pool(space->backend, &pool, space->scratch.data);
}

static int vector_transfer(idm_leg *leg, bool backward, idm_transfer *transfer) {
    (void)backward;
    const table_leg *self = (table_leg *)leg;
    *transfer = (idm_transfer){self->pooled, self->vector_sends, self->vectors,
                               self->vector_receives, sizeof(float)};
    return 1;
}

static void repack(const idm_leg *leg, float *matrix, bool to_packed) {
    idm_backend *backend = leg->batch->space.backend;
    idm_repack_args args = route_of(leg)->repack;
    args.samples = leg->batch->samples.count;
    args.packed = ((const table_leg *)leg)->vectors;
    args.matrix = matrix;
    args.stride = leg->batch->stride;
    args.to_packed = to_packed;
    backend->ops->repack(backend, &args);
}

static void finish(idm_leg *leg) { repack(leg, leg->batch->out, false); }

static void collect(idm_leg *leg) { repack(leg, (float *)leg->batch->gradient, true); }

static idm_sources gradients(idm_leg *leg) {
    return idm_owned_sources(&leg->owned, ((table_leg *)leg)->pooled, leg->route->own.width);
}

/* How many slices of a feature's table take this route. */
static int64_t slices_of(const idm_embedding *tables, idm_route_kind kind, int64_t feature) {
    const int64_t table = tables->spec->features[feature].table;
    return idm_route_of(tables, table) == kind ? idm_stored_slices(&tables->storage, table) : 0;
}

/* Says where each slice of each feature goes among its owner's. */
static void list_moves(table_route *self, idm_route_kind kind, idm_move *moves) {
    const idm_embedding *tables = self->base.tables;
    for (int64_t f = 0; f < tables->spec->feature_count; f++) {
        const int64_t table = tables->spec->features[f].table;
        for (int64_t slice = 0; slice < slices_of(tables, kind, f); slice++) {
            const idm_shard *shard = idm_stored_shard(&tables->storage, table, slice);
            const int owner =
                idm_slice_owner(&tables->plan[table], slice, tables->partition->ranks);
            const int64_t column = tables->columns[f] + shard->first_column;
            *moves++ = (idm_move){
                .owner_column = self->columns_of[owner].count, .column = column, .dim = shard->dim};
            self->features_of[owner].count++;
            self->columns_of[owner].count += shard->dim;
            self->repack.max_dim = idm_max(self->repack.max_dim, shard->dim);
            self->repack.unit = idm_gcd(idm_gcd(self->repack.unit, shard->dim), column);
        }
    }
}

/* Sorts the features by owner, keeping their order within one. Returns their vectors' width. */
static int64_t arrange_by_owner(table_route *self, idm_route_kind kind, idm_move *moves,
                                int64_t *slice_moves) {
    const idm_embedding *tables = self->base.tables;
    const int ranks = tables->partition->ranks;
    idm_lay_end_to_end(self->features_of, ranks);
    const int64_t width = idm_lay_end_to_end(self->columns_of, ranks);
    for (int rank = 0; rank < ranks; rank++) self->features_of[rank].count = 0;
    for (int64_t f = 0; f < tables->spec->feature_count; f++) {
        const idm_placement *placement = &tables->plan[tables->spec->features[f].table];
        for (int64_t slice = 0; slice < slices_of(tables, kind, f); slice++, moves++) {
            const int owner = idm_slice_owner(placement, slice, ranks);
            idm_extent *owned = &self->features_of[owner];
            *slice_moves = owned->first + owned->count++;
            self->features[*slice_moves++] = f;
            moves->owner_start = self->columns_of[owner].first;
            moves->owner_width = self->columns_of[owner].count;
        }
    }
    return width;
}

idm_route *idm_table_route_create(idm_embedding *tables, idm_route_kind kind) {
    static const idm_route_ops ops = {.create_leg = create_leg,
                                      .stage = idm_count_bags,
                                      .pack = pack,
                                      .count = count,
                                      .reserve = reserve,
                                      .id_transfers = id_transfers,
                                      .unpack = unpack,
                                      .sort = sort,
                                      .serve = serve,
                                      .vector_transfer = vector_transfer,
                                      .finish = finish,
                                      .collect = collect,
                                      .gradients = gradients};
    idm_memory *memory = &tables->memory;
    const int ranks = tables->partition->ranks;
    table_route *self = idm_allocate_host(memory, 1, sizeof *self);
    if (!self) return NULL;
    self->base = (idm_route){.ops = &ops,
                             .tables = tables,
                             .kind = kind,
                             .own = idm_select(tables, kind, true),
                             .pools_at_owner = true};
    self->features_of = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    self->columns_of = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    for (int64_t f = 0; f < tables->spec->feature_count; f++)
        self->repack.move_count += slices_of(tables, kind, f);
    self->features = idm_allocate_host(memory, self->repack.move_count, sizeof(int64_t));
    int64_t *slice_moves = idm_allocate_host(memory, self->repack.move_count, sizeof(int64_t));
    idm_move *moves = idm_allocate_host(memory, self->repack.move_count, sizeof *moves);
    if (!moves) return NULL;

    list_moves(self, kind, moves);
    self->width = arrange_by_owner(self, kind, moves, slice_moves);
    idm_list_moved_features(&self->base, slice_moves);
    self->repack.moves = idm_allocate_copy(memory, moves, self->repack.move_count, sizeof *moves);
    self->base.packing =
        idm_packing_for(tables, self->features, self->features_of, ranks, tables->weighted);
    return &self->base;
}
