/* Row-wise sharding. A rank requests each row once for every subtree of its blocks that names it.
 * The row comes back forward; backward, that subtree's sum takes the same way to the owner, who
 * finishes the tree. Replicated tables fetch nothing, and publish the updated rows instead. */
#include "base/error.h"
#include "embedding/replicas.h"

typedef struct row_route {
    idm_route base;
    idm_route_features chosen;
    int64_t first_block;
    idm_replicas *replicas; /* or NULL */

    /* As the samples' rank. */
    idm_key_layout layout;
    idm_bag_buffers bag_buffers;
    idm_bags bags;
    idm_terms wanted;
    idm_device_buffer request_of_id, keys, blocks, owner_starts, fetched;

    /* As an owner. */
    idm_device_buffer served_keys, served_blocks, served;
    idm_terms owned;
    idm_device_buffer row_count; /* with replicas: of the groups in `owned` */
} row_route;

static idm_sources own_sources(const row_route *self, const float *gradient) {
    const idm_route_context *context = self->base.context;
    return idm_sources_for(context, &self->chosen, &self->wanted, gradient, context->stride,
                           self->first_block);
}

/* The bags, with each id replaced by its row among the fetched ones. */
static idm_bags fetched_bags(const row_route *self) {
    idm_bags bags = self->bags;
    bags.ids = self->request_of_id.data;
    return bags;
}

static idm_status stage(idm_route *route, idm_error *error) {
    row_route *self = (row_route *)route;
    idm_route_context *context = route->context;
    idm_memory *memory = &context->memory;
    idm_backend *backend = context->backend;
    const int ranks = context->partition->ranks;
    if (idm_key_bits(&self->layout) > 63)
        return idm_fail(error, IDM_ERR_INVALID,
                        "too many rows in too many tables for row sharding");
    self->bags = idm_stage_bags(context, &self->chosen, &self->bag_buffers);
    const int64_t ids = self->bags.id_count;
    idm_reserve_terms(context, &self->chosen, &self->bags, true, &self->wanted);
    idm_reserve(memory, &self->request_of_id, ids, sizeof(int64_t));
    idm_reserve(memory, &self->keys, ids, sizeof(uint64_t));
    idm_reserve(memory, &self->blocks, ids, sizeof(uint32_t));
    idm_reserve_mirrored(memory, &self->owner_starts, ranks + 1, sizeof(int64_t));
    IDM_TRY(idm_memory_status(memory, "a batch's ids", error));

    const idm_sources sources = own_sources(self, NULL);
    const idm_group_bags_args group = {.bags = self->bags,
                                       .layout = self->layout,
                                       .unit = sources.unit,
                                       .per_sample = sources.per_sample,
                                       .groups = self->wanted.groups,
                                       .group_of_id = self->request_of_id.data,
                                       .source_blocks = self->wanted.source_blocks.data,
                                       .first_block = self->first_block};
    const idm_requests_args requests = {.groups = self->wanted.groups,
                                        .layout = self->layout,
                                        .sources = sources,
                                        .keys = self->keys.data,
                                        .blocks = self->blocks.data,
                                        .owner_starts = self->owner_starts.data};
    backend->ops->embedding.group_bags(backend, &group, context->scratch.data);
    backend->ops->embedding.requests(backend, &requests);
    idm_mirror_download(backend, &self->owner_starts, (ranks + 1) * IDM_SIZE_OF(int64_t));
    IDM_TRY(context->device->channel->ops->wait(context->device->channel, error));
    const int64_t *starts = self->owner_starts.host;
    for (int rank = 0; rank < ranks; rank++)
        route->sends[rank].count = starts[rank + 1] - starts[rank];
    return IDM_OK;
}

static int64_t row_bytes(const row_route *self) {
    return self->chosen.shards.max_dim * IDM_SIZE_OF(float);
}

static int64_t reserve(idm_route *route) {
    row_route *self = (row_route *)route;
    idm_memory *memory = &route->context->memory;
    idm_reserve(memory, &self->served, idm_nameable(route->received), row_bytes(self));
    idm_reserve(memory, &self->served_keys, route->received, sizeof(uint64_t));
    idm_reserve(memory, &self->served_blocks, route->received, sizeof(uint32_t));
    idm_reserve(memory, &self->fetched, route->sent, row_bytes(self));
    const idm_bags requests = {.slot_count = 1, .id_count = route->received};
    idm_reserve_terms(route->context, &self->chosen, &requests, true, &self->owned);
    return (route->sent + route->received) *
           idm_max(row_bytes(self), IDM_SIZE_OF(uint64_t) + IDM_SIZE_OF(uint32_t));
}

static int id_transfers(idm_route *route, idm_transfer *transfers) {
    const row_route *self = (row_route *)route;
    transfers[0] = (idm_transfer){self->keys.data, route->sends, self->served_keys.data,
                                  route->receives, sizeof(uint64_t)};
    transfers[1] = (idm_transfer){self->blocks.data, route->sends, self->served_blocks.data,
                                  route->receives, sizeof(uint32_t)};
    return 2;
}

static void group_requests(idm_route *route) {
    const row_route *self = (row_route *)route;
    const idm_route_context *context = self->base.context;
    const idm_group_keys_args args = {self->served_keys.data, idm_key_bits(&self->chosen.layout),
                                      self->owned.groups};
    context->backend->ops->embedding.group_keys(context->backend, &args, context->scratch.data);
}

static void count_rows(idm_route *route) {
    row_route *self = (row_route *)route;
    idm_backend *backend = route->context->backend;
    group_requests(route);
    backend->ops->download(backend, self->row_count.host, self->owned.groups.count,
                           sizeof(int64_t));
}

static idm_status arrange(idm_route *route, bool failed, int64_t *bytes, idm_error *error) {
    const row_route *self = (row_route *)route;
    return idm_replicas_arrange(self->replicas, failed ? 0 : *(int64_t *)self->row_count.host,
                                bytes, error);
}

static idm_status serve(idm_route *route, float *out, idm_error *error) {
    (void)out, (void)error;
    const row_route *self = (row_route *)route;
    idm_backend *backend = route->context->backend;
    const idm_gather_args args = {.keys = self->served_keys.data,
                                  .count = route->received,
                                  .layout = self->chosen.layout,
                                  .shards = self->chosen.shards,
                                  .out = self->served.data};
    if (!self->replicas) backend->ops->embedding.gather(backend, &args);
    return IDM_OK;
}

static int vector_transfer(idm_route *route, bool backward, idm_transfer *transfer) {
    const row_route *self = (row_route *)route;
    if (self->replicas && !backward) return 0;
    *transfer = (idm_transfer){self->served.data, route->receives, self->fetched.data, route->sends,
                               row_bytes(self)};
    return 1;
}

/* Pooling's arguments, but for the output. */
static idm_pool_args readable_rows(const row_route *self) {
    if (self->replicas)
        return (idm_pool_args){.bags = self->bags, .shards = self->replicas->copies};
    return (idm_pool_args){
        .bags = fetched_bags(self), .shards = self->chosen.shards, .fetched = self->fetched.data};
}

static void finish(idm_route *route, float *out) {
    const idm_route_context *context = route->context;
    idm_pool_args args = readable_rows((row_route *)route);
    args.out = out;
    args.out_stride = context->stride;
    context->backend->ops->embedding.pool(context->backend, &args, context->scratch.data);
}

static void collect(idm_route *route, float *gradient) {
    const row_route *self = (row_route *)route;
    const idm_route_context *context = route->context;
    const idm_pool_args pooled = readable_rows(self);
    idm_route_features read = self->chosen;
    read.shards = pooled.shards;
    /* This reads the fetched rows, whose place their sums then take. */
    idm_spread_gradient(context, &read, &pooled.bags, &self->wanted, pooled.fetched, gradient,
                        context->stride);
    const idm_bags by_request = fetched_bags(self);
    const idm_sources sources = own_sources(self, gradient);
    idm_sum_groups(context, &self->chosen, &by_request, &self->wanted, &self->layout, &sources,
                   self->fetched.data, route->sent);
}

static idm_status update_rows(idm_route *route, const float *gradient, const idm_update *update,
                              idm_error *error) {
    (void)gradient;
    const row_route *self = (row_route *)route;
    const idm_route_context *context = route->context;
    const idm_route_features *chosen = &self->chosen;
    /* Any block of a subtree will do as its number: where two subtrees meet depends on none. */
    const idm_sources sources =
        idm_listed_sources(context, chosen, self->served.data, self->served_blocks.data);
    const idm_reduce_args reduce = {.groups = self->owned.groups,
                                    .layout = chosen->layout,
                                    .sources = sources,
                                    .shards = chosen->shards,
                                    .update = *update,
                                    .digest = context->digest};
    context->backend->ops->embedding.reduce(context->backend, &reduce, context->scratch.data);
    return self->replicas ? idm_replicas_publish(self->replicas, self->owned.groups.keys, error)
                          : IDM_OK;
}

static idm_status refresh(idm_route *route, idm_error *error) {
    return idm_replicas_refresh(((row_route *)route)->replicas, error);
}

idm_route *idm_row_route_create(idm_route_context *context, idm_route_kind kind) {
    static const idm_route_ops ops = {.stage = stage,
                                      .reserve = reserve,
                                      .id_transfers = id_transfers,
                                      .serve = serve,
                                      .vector_transfer = vector_transfer,
                                      .finish = finish,
                                      .collect = collect,
                                      .update = update_rows};
    const idm_partition *partition = context->partition;
    const int rank = context->device->comm->rank;
    const int64_t first_block = idm_first_block(partition, rank);
    const int64_t blocks = idm_first_block(partition, rank + 1) - first_block;
    row_route *self = idm_route_allocate(context, &ops, sizeof *self);
    uint8_t *subtree_of_block = idm_allocate_host(&context->memory, blocks, 1);
    if (!self || !subtree_of_block) return NULL;

    idm_extent subtrees[IDM_MAX_SUBTREES];
    const int count = idm_subtrees_of(partition, rank, partition->batch, subtrees);
    for (int i = 0; i < count; i++)
        memset(subtree_of_block + (subtrees[i].first - first_block), i, (size_t)subtrees[i].count);
    self->first_block = first_block;
    self->chosen = idm_select(context, kind, false);
    self->layout = self->chosen.layout;
    self->layout.owners = partition->ranks;
    /* The nondeterministic mode keeps no tree, so one request for a row is enough. */
    self->layout.subtree_bits = context->spec->atomics ? 0 : idm_bits_for(count);
    self->layout.subtree_of_block =
        idm_allocate_copy(&context->memory, subtree_of_block, blocks, 1);
    if (kind == IDM_ROUTE_ROWS) {
        self->base.ops.sort = group_requests;
        return &self->base;
    }
    self->base.ops.count_rows = count_rows;
    self->base.ops.arrange = arrange;
    self->base.ops.refresh = refresh;
    self->replicas = idm_replicas_create(context, &self->chosen);
    idm_reserve_mirrored(&context->memory, &self->row_count, 1, sizeof(int64_t));
    return &self->base;
}
