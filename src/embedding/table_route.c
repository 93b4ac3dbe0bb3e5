/* Table-wise and column-wise sharding: ids to the owner of each slice, pooled vectors back, their
 * gradients to the owner. What an owner receives, rank after rank, is its features' bags for the
 * global batch in order. */
#include "base/error.h"
#include "embedding/crossing.h"

typedef struct table_route {
    idm_route base;

    /* As the samples' rank. */
    int64_t *features;       /* owner after owner, once for each slice */
    idm_extent *features_of; /* by owner: its part of `features` */
    idm_extent *columns_of;  /* by owner: its part of one sample's vectors */
    idm_repack_args repack;  /* between `packed` and the output */
    bool any_sliced;
    idm_bag_buffers outgoing;
    idm_extent *bag_sends, *vector_receives;

    /* As an owner. */
    idm_route_features own;
    uint32_t *lengths;
    int64_t *offsets;
    float *pooled;
    idm_device_buffer ids, weights;
    idm_terms terms;
    idm_extent *bag_receives, *vector_sends;
    idm_crossing *crossing; /* or NULL */
} table_route;

static void set_regular_extents(table_route *self) {
    const idm_route_context *context = self->base.context;
    const int64_t mine = context->samples.count;
    for (int rank = 0; rank < context->partition->ranks; rank++) {
        const idm_extent theirs =
            idm_samples_of(context->partition, rank, context->lookup.global_samples);
        const idm_extent features = self->features_of[rank], columns = self->columns_of[rank];
        self->bag_sends[rank] = (idm_extent){mine * features.first, mine * features.count};
        self->vector_receives[rank] = (idm_extent){mine * columns.first, mine * columns.count};
        self->bag_receives[rank] = (idm_extent){theirs.first * self->own.feature_count,
                                                theirs.count * self->own.feature_count};
        self->vector_sends[rank] =
            (idm_extent){theirs.first * self->own.width, theirs.count * self->own.width};
    }
}

/* At least as many as will be sent. */
static int64_t outgoing_ids(const table_route *self) {
    const idm_route_context *context = self->base.context;
    const int64_t *offsets = context->lookup.offsets, features = context->spec->feature_count;
    if (!self->any_sliced) return offsets[context->samples.count * features];
    int64_t count = 0;
    for (int64_t sample = 0; sample < context->samples.count; sample++, offsets += features)
        for (int64_t i = 0; i < self->repack.move_count; i++)
            count += offsets[self->features[i] + 1] - offsets[self->features[i]];
    return count;
}

static idm_status stage(idm_route *route, idm_error *error) {
    table_route *self = (table_route *)route;
    idm_route_context *context = route->context;
    const idm_lookup lookup = context->lookup;
    const int64_t samples = context->samples.count, features = context->spec->feature_count;
    const int64_t all_ids = outgoing_ids(self), bags = samples * self->repack.move_count;
    idm_bag_buffers *outgoing = &self->outgoing;
    idm_reserve_mirrored(&context->memory, &outgoing->bounds, bags, sizeof(uint32_t));
    idm_reserve_mirrored(&context->memory, &outgoing->ids, all_ids, sizeof(int64_t));
    idm_reserve_mirrored(&context->memory, &outgoing->weights, context->weighted ? all_ids : 0,
                         sizeof(float));
    IDM_TRY(idm_memory_status(&context->memory, "a batch's ids", error));

    uint32_t *lengths = outgoing->bounds.host;
    int64_t used = 0;
    for (int owner = 0; owner < context->partition->ranks; owner++) {
        const int64_t *theirs = self->features + self->features_of[owner].first;
        const int64_t count = self->features_of[owner].count, first = used;
        for (int64_t sample = 0; sample < samples; sample++) {
            for (int64_t i = 0; i < count; i++) {
                *lengths = (uint32_t)idm_copy_bag(&lookup, sample * features + theirs[i],
                                                  context->weighted, outgoing, used);
                used += *lengths++;
            }
        }
        route->sends[owner].count = used - first;
    }
    idm_mirror_upload(context->backend, &outgoing->bounds, bags * IDM_SIZE_OF(uint32_t));
    idm_mirror_upload(context->backend, &outgoing->ids, used * IDM_SIZE_OF(int64_t));
    if (context->weighted)
        idm_mirror_upload(context->backend, &outgoing->weights, used * IDM_SIZE_OF(float));
    set_regular_extents(self);
    return IDM_OK;
}

static idm_bags received_bags(const table_route *self) {
    return (idm_bags){.slots = self->own.slots,
                      .slot_count = self->own.feature_count,
                      .samples = self->base.context->lookup.global_samples,
                      .id_count = self->base.received,
                      .offsets = self->offsets,
                      .ids = self->ids.data,
                      .weights = self->own.weighted ? self->weights.data : NULL,
                      .any_max = self->own.any_max};
}

static int64_t reserve(idm_route *route) {
    table_route *self = (table_route *)route;
    idm_route_context *context = route->context;
    const int64_t global = context->lookup.global_samples, mine = context->samples.count;
    const int64_t own_bags = global * self->own.feature_count;
    idm_reserve(&context->memory, &self->ids, route->received, sizeof(int64_t));
    idm_reserve(&context->memory, &self->weights, context->weighted ? route->received : 0,
                sizeof(float));
    const idm_bags bags = received_bags(self);
    if (self->own.feature_count > 0)
        idm_reserve_terms(context, &self->own, &bags, self->crossing || !context->spec->atomics,
                          &self->terms);
    if (self->crossing) idm_crossing_reserve(self->crossing, &bags);

    const idm_extent last = self->columns_of[context->partition->ranks - 1];
    const int64_t id_bytes =
        (route->sent + route->received) * (IDM_SIZE_OF(int64_t) + IDM_SIZE_OF(float)) +
        (mine * self->repack.move_count + own_bags) * IDM_SIZE_OF(uint32_t);
    return idm_max(id_bytes, (mine * (last.first + last.count) + global * self->own.width) *
                                 IDM_SIZE_OF(float));
}

static int id_transfers(idm_route *route, idm_transfer *transfers) {
    const table_route *self = (table_route *)route;
    const idm_bag_buffers *outgoing = &self->outgoing;
    transfers[0] = (idm_transfer){outgoing->bounds.data, self->bag_sends, self->lengths,
                                  self->bag_receives, sizeof(uint32_t)};
    transfers[1] = (idm_transfer){outgoing->ids.data, route->sends, self->ids.data, route->receives,
                                  sizeof(int64_t)};
    if (!route->context->weighted) return 2;
    transfers[2] = (idm_transfer){outgoing->weights.data, route->sends, self->weights.data,
                                  route->receives, sizeof(float)};
    return 3;
}

static void find_offsets(const table_route *self) {
    const idm_route_context *context = self->base.context;
    const idm_offsets_args args = {
        self->lengths, context->lookup.global_samples * self->own.feature_count, self->offsets};
    context->backend->ops->embedding.offsets(context->backend, &args, context->scratch.data);
}

static void count_rows(idm_route *route) {
    const table_route *self = (table_route *)route;
    if (self->own.feature_count == 0) return;
    const idm_bags bags = received_bags(self);
    find_offsets(self);
    idm_crossing_group(self->crossing, &bags, &self->terms);
}

static idm_status arrange(idm_route *route, bool failed, int64_t *bytes, idm_error *error) {
    (void)error;
    if (!failed) idm_crossing_arrange(((table_route *)route)->crossing, bytes);
    return IDM_OK;
}

static idm_status serve(idm_route *route, float *out, idm_error *error) {
    (void)out;
    const table_route *self = (table_route *)route;
    const idm_route_context *context = route->context;
    if (self->crossing) IDM_TRY(idm_crossing_share_norms(self->crossing, error));
    if (self->own.feature_count == 0) return IDM_OK;
    const idm_pool_args pool = {received_bags(self), self->own.shards, NULL, self->pooled,
                                self->own.width};
    if (!self->crossing) find_offsets(self);
    context->backend->ops->embedding.pool(context->backend, &pool, context->scratch.data);
    return IDM_OK;
}

static int vector_transfer(idm_route *route, bool backward, idm_transfer *transfer) {
    (void)backward;
    const table_route *self = (table_route *)route;
    *transfer = (idm_transfer){self->pooled, self->vector_sends, self->repack.packed,
                               self->vector_receives, sizeof(float)};
    return 1;
}

static void repack(const table_route *self, float *matrix, bool to_packed) {
    const idm_route_context *context = self->base.context;
    idm_repack_args args = self->repack;
    args.samples = context->samples.count;
    args.matrix = matrix;
    args.stride = context->stride;
    args.to_packed = to_packed;
    context->backend->ops->repack(context->backend, &args);
}

static void finish(idm_route *route, float *out) { repack((table_route *)route, out, false); }

static void sort(idm_route *route) {
    const table_route *self = (table_route *)route;
    if (self->crossing || self->own.feature_count == 0) return;
    const idm_bags bags = received_bags(self);
    idm_sort_bags(route->context, &self->own, &bags, &self->terms, self->own.width);
}

static void collect(idm_route *route, float *gradient) {
    repack((table_route *)route, gradient, true);
}

static idm_status update_rows(idm_route *route, const float *gradient, const idm_update *update,
                              idm_error *error) {
    (void)gradient;
    const table_route *self = (table_route *)route;
    const idm_bags bags = received_bags(self);
    if (self->crossing)
        return idm_crossing_update(self->crossing, &bags, &self->terms, self->pooled, update,
                                   error);
    if (self->own.feature_count > 0)
        idm_update_from_bags(route->context, &self->own, &bags, &self->terms, self->pooled,
                             self->own.width, update);
    return IDM_OK;
}

/* How many slices of a feature's table take this route. */
static int64_t slices_of(const idm_route_context *context, idm_route_kind kind, int64_t feature) {
    const int64_t table = context->spec->features[feature].table;
    return idm_route_of(context, table) == kind ? idm_stored_slices(context->storage, table) : 0;
}

/* Says where each slice of each feature goes among its owner's. */
static void list_moves(table_route *self, idm_route_kind kind, idm_move *moves) {
    const idm_route_context *context = self->base.context;
    for (int64_t f = 0; f < context->spec->feature_count; f++) {
        const int64_t table = context->spec->features[f].table;
        for (int64_t slice = 0; slice < slices_of(context, kind, f); slice++) {
            const idm_shard *shard = idm_stored_shard(context->storage, table, slice);
            const int owner =
                idm_slice_owner(&context->plan[table], slice, context->partition->ranks);
            const int64_t column = context->columns[f] + shard->first_column;
            *moves++ = (idm_move){
                .owner_column = self->columns_of[owner].count, .column = column, .dim = shard->dim};
            self->features_of[owner].count++;
            self->columns_of[owner].count += shard->dim;
            self->repack.max_dim = idm_max(self->repack.max_dim, shard->dim);
            self->repack.unit = idm_gcd(idm_gcd(self->repack.unit, shard->dim), column);
            self->any_sliced |= slice > 0;
        }
    }
}

/* Sorts the features by owner, keeping their order within one. Returns their vectors' width. */
static int64_t arrange_by_owner(table_route *self, idm_route_kind kind, idm_move *moves) {
    const idm_route_context *context = self->base.context;
    const int ranks = context->partition->ranks;
    idm_lay_end_to_end(self->features_of, ranks);
    const int64_t width = idm_lay_end_to_end(self->columns_of, ranks);
    for (int rank = 0; rank < ranks; rank++) self->features_of[rank].count = 0;
    for (int64_t f = 0; f < context->spec->feature_count; f++) {
        const idm_placement *placement = &context->plan[context->spec->features[f].table];
        for (int64_t slice = 0; slice < slices_of(context, kind, f); slice++, moves++) {
            const int owner = idm_slice_owner(placement, slice, ranks);
            idm_extent *owned = &self->features_of[owner];
            self->features[owned->first + owned->count++] = f;
            moves->owner_start = self->columns_of[owner].first;
            moves->owner_width = self->columns_of[owner].count;
        }
    }
    return width;
}

idm_route *idm_table_route_create(idm_route_context *context, idm_route_kind kind) {
    static const idm_route_ops ops = {.stage = stage,
                                      .reserve = reserve,
                                      .id_transfers = id_transfers,
                                      .serve = serve,
                                      .vector_transfer = vector_transfer,
                                      .finish = finish,
                                      .sort = sort,
                                      .collect = collect,
                                      .update = update_rows};
    idm_memory *memory = &context->memory;
    const idm_partition *partition = context->partition;
    table_route *self = idm_route_allocate(context, &ops, sizeof *self);
    if (!self) return NULL;
    idm_extent **by_rank[] = {&self->features_of,     &self->columns_of,   &self->bag_sends,
                              &self->vector_receives, &self->bag_receives, &self->vector_sends};
    for (size_t i = 0; i < sizeof by_rank / sizeof(idm_extent **); i++)
        *by_rank[i] = idm_allocate_host(memory, partition->ranks, sizeof(idm_extent));
    for (int64_t f = 0; f < context->spec->feature_count; f++)
        self->repack.move_count += slices_of(context, kind, f);
    self->features = idm_allocate_host(memory, self->repack.move_count, sizeof(int64_t));
    idm_move *moves = idm_allocate_host(memory, self->repack.move_count, sizeof *moves);
    if (!moves) return NULL;

    list_moves(self, kind, moves);
    const int64_t width = arrange_by_owner(self, kind, moves);
    const int64_t mine =
        idm_samples_of(partition, context->device->comm->rank, partition->batch).count;
    self->repack.moves = idm_allocate_copy(memory, moves, self->repack.move_count, sizeof *moves);
    self->repack.packed = idm_allocate(memory, mine * width, sizeof(float));
    self->own = idm_select(context, kind, true);
    self->lengths =
        idm_allocate(memory, partition->batch * self->own.feature_count, sizeof(uint32_t));
    self->offsets =
        idm_allocate(memory, partition->batch * self->own.feature_count + 1, sizeof(int64_t));
    self->pooled = idm_allocate(memory, partition->batch * self->own.width, sizeof(float));
    if (kind == IDM_ROUTE_TABLES) return &self->base;
    self->base.ops.count_rows = count_rows;
    self->base.ops.arrange = arrange;
    self->crossing = idm_crossing_create(context, &self->own);
    return &self->base;
}
