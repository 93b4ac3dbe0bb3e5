/* Row-wise sharding. A rank requests each row once for every subtree of its blocks that names it.
 * The row comes back forward; backward, that subtree's sum takes the same way to the owner, who
 * finishes the tree. A rank's own batch is one subtree. Replicated tables fetch nothing, and
 * publish the updated rows instead. A request for a mapped table carries the whole id. */
#include "embedding/routes.h"

typedef struct block_range {
    int64_t first, end;
    int64_t all; /* the blocks of all ranks */
} block_range;

typedef struct row_leg {
    idm_leg base;

    /* As the samples' rank. */
    idm_bags bags;
    idm_terms wanted;
    idm_key_layout layout;              /* of this rank's requests */
    block_range share;                  /* the blocks that the layout is for */
    idm_device_buffer subtree_of_block; /* mirrored */
    idm_device_buffer request_of_id, keys, blocks, owner_starts, fetched;
    idm_device_buffer named, set, sort_ids, requests; /* for mapped tables */

    /* As an owner. */
    idm_device_buffer served_keys, served_blocks, served;
} row_leg;

static int64_t row_bytes(const idm_leg *leg) {
    return leg->route->own.shards.max_dim * IDM_SIZE_OF(float);
}

/* Replicas need requests only to send gradients. */
static bool makes_requests(const idm_leg *leg) {
    return !leg->route->replicas || !leg->batch->ids.inference_only;
}

static idm_leg *create_leg(const idm_route *route, idm_routed *batch) {
    row_leg *self = idm_leg_allocate(route, batch, sizeof *self);
    if (!self) return NULL;
    self->wanted = self->base.owned.terms;
    self->layout = route->own.layout;
    self->layout.owners = route->tables->partition->ranks;
    idm_grow_mirrored(&batch->space, &self->owner_starts, route->tables->partition->ranks + 1,
                      sizeof(int64_t));
    return &self->base;
}

static idm_sources own_sources(const row_leg *self, const float *gradient) {
    const idm_routed *batch = self->base.batch;
    return idm_sources_for(&self->wanted, gradient, batch->stride, self->share.first);
}

/* A default share keeps the blocks of a full batch, so that its layout never changes. */
static block_range share_of(const idm_routed *batch) {
    const idm_partition *partition = batch->tables->partition;
    const int rank = batch->tables->device->comm->rank;
    if (!batch->ids.shares)
        return (block_range){idm_first_block(partition, rank), idm_first_block(partition, rank + 1),
                             idm_blocks_in(partition->batch)};
    const int64_t first = batch->ids.shares[rank].first / IDM_BLOCK;
    return (block_range){first, first + idm_blocks_in(batch->samples),
                         idm_blocks_in(batch->ids.samples)};
}

/* Makes the keys tell this rank's subtrees of a global batch apart. */
static void split_by_subtree(row_leg *self) {
    idm_workspace *space = &self->base.batch->space;
    const block_range share = share_of(self->base.batch);
    if (memcmp(&share, &self->share, sizeof share) == 0) return;
    self->share.all = 0; /* until the list is there */
    idm_grow_mirrored(space, &self->subtree_of_block, share.end - share.first, 1);
    if (space->memory.refused_bytes) return;
    idm_extent subtrees[IDM_MAX_SUBTREES];
    const int count = idm_subtrees_between(share.first, share.end, share.all, share.end, subtrees);
    /* The last upload came before the counts that the host has since waited for. */
    for (int i = 0; i < count; i++)
        memset((uint8_t *)self->subtree_of_block.host + (subtrees[i].first - share.first), i,
               (size_t)subtrees[i].count);
    idm_mirror_upload(space->routing, &self->subtree_of_block, share.end - share.first);
    /* The nondeterministic mode keeps no tree, so one request for a row is enough. */
    self->layout.subtree_bits = self->wanted.atomics ? 0 : idm_bits_for(count);
    self->layout.subtree_of_block = self->subtree_of_block.data;
    self->share = share;
}

/* A key is too wide for the sort, so the place of an equal one stands for it there. */
static idm_key_args reserve_sort_ids(row_leg *self) {
    idm_workspace *space = &self->base.batch->space;
    const int64_t ids = self->bags.id_count;
    idm_grow(space, &self->named, idm_nameable(ids + 1), sizeof(idm_named_id));
    idm_grow(space, &self->set, idm_id_set_size(ids), sizeof(uint32_t));
    idm_grow(space, &self->sort_ids, ids, sizeof(int64_t));
    idm_grow(space, &self->requests, ids, sizeof(idm_named_id));
    self->layout.row_bits = idm_bits_for(ids);
    return (idm_key_args){.ids = {.count = ids,
                                  .tables = idm_key_store_tables(self->base.route->mapping->keys),
                                  .named = self->named.data,
                                  .set = self->set.data},
                          .bags = self->bags,
                          .groups = self->wanted.groups,
                          .layout = self->layout,
                          .out = self->sort_ids.data};
}

static bool make_requests(row_leg *self) {
    const idm_route *route = self->base.route;
    const bool own_batches = route->tables->spec->own_batches;
    idm_workspace *space = &self->base.batch->space;
    idm_backend *routing = space->routing;
    self->bags = idm_bags_in_place(&self->base);
    const int64_t ids = self->bags.id_count;
    if (!makes_requests(&self->base)) {
        idm_grow(space, &space->scratch,
                 routing->ops->embedding.forward_scratch(routing, &self->bags, &route->own.shards),
                 1);
        return false;
    }
    if (!own_batches) split_by_subtree(self);
    self->wanted.vector_count = self->base.batch->ids.id_count;
    idm_reserve_terms(&self->wanted, &self->bags, true);
    idm_grow(space, &self->request_of_id, ids, sizeof(int64_t));
    idm_grow(space, &self->keys, ids, sizeof(uint64_t));
    idm_grow(space, &self->blocks, ids, sizeof(uint32_t));
    idm_key_args mapped = route->mapping ? reserve_sort_ids(self) : (idm_key_args){0};
    if (space->memory.refused_bytes) return false;

    if (route->mapping) {
        routing->ops->keys->name_ids(routing, &mapped);
        routing->ops->keys->make_sort_ids(routing, &mapped);
        self->bags.ids = self->sort_ids.data;
    }
    idm_requests_args requests = {.groups = self->wanted.groups,
                                  .layout = self->layout,
                                  .sources = own_sources(self, NULL),
                                  .keys = self->keys.data,
                                  .blocks = self->blocks.data,
                                  .owner_starts = self->owner_starts.data};
    idm_group_bags(&self->wanted, &self->bags, &self->layout, &requests.sources, self->share.first,
                   self->request_of_id.data);
    /* The owner adds the sums of own batches by the tree over their parts. */
    requests.one_block = own_batches;
    if (requests.one_block) requests.sources.first_block = self->base.batch->ids.part;
    routing->ops->embedding.requests(routing, &requests);
    mapped.out = self->requests.data;
    if (route->mapping) routing->ops->keys->name_requests(routing, &mapped);
    idm_mirror_download(routing, &self->owner_starts,
                        (self->layout.owners + 1) * IDM_SIZE_OF(int64_t));
    return true;
}

/* The sort needs the number of ids, which is known at once if the route has every feature. */
static bool stage(idm_leg *leg) {
    return leg->route->packing.moves ? idm_count_bags(leg) : make_requests((row_leg *)leg);
}

static bool pack(idm_leg *leg) {
    idm_copy_bags(leg);
    return leg->route->packing.moves && make_requests((row_leg *)leg);
}

static void count(idm_leg *leg) {
    const int64_t *starts = ((row_leg *)leg)->owner_starts.host;
    for (int rank = 0; rank < leg->route->tables->partition->ranks; rank++)
        leg->sends[rank].count = makes_requests(leg) ? starts[rank + 1] - starts[rank] : 0;
}

static int64_t reserve(idm_leg *leg) {
    row_leg *self = (row_leg *)leg;
    idm_workspace *space = &leg->batch->space;
    idm_grow(space, &self->served, idm_nameable(leg->received), row_bytes(leg));
    if (leg->owned.slots)
        idm_slots_reserve(leg->owned.slots, leg->received);
    else
        idm_grow(space, &self->served_keys, leg->received, sizeof(uint64_t));
    idm_grow(space, &self->fetched, leg->sent, row_bytes(leg));
    if (!leg->batch->ids.inference_only)
        idm_grow(space, &self->served_blocks, leg->received, sizeof(uint32_t));
    if (idm_routed_sorts(leg->batch)) idm_owned_reserve_keys(&leg->owned, leg->received);
    return (leg->sent + leg->received) *
           idm_max(row_bytes(leg), IDM_SIZE_OF(idm_named_id) + IDM_SIZE_OF(uint32_t));
}

static int id_transfers(idm_leg *leg, idm_transfer *transfers) {
    const row_leg *self = (row_leg *)leg;
    if (!makes_requests(leg)) return 0;
    transfers[0] = (idm_transfer){self->keys.data, leg->sends, self->served_keys.data,
                                  leg->receives, sizeof(uint64_t)};
    if (leg->owned.slots)
        transfers[0] = (idm_transfer){self->requests.data, leg->sends, leg->owned.slots->named.data,
                                      leg->receives, sizeof(idm_named_id)};
    if (leg->batch->ids.inference_only) return 1;
    transfers[1] = (idm_transfer){self->blocks.data, leg->sends, self->served_blocks.data,
                                  leg->receives, sizeof(uint32_t)};
    return 2;
}

static const uint64_t *served_keys(const idm_leg *leg) {
    return leg->owned.slots ? leg->owned.slots->out.data : ((const row_leg *)leg)->served_keys.data;
}

static void sort(idm_leg *leg) {
    if (idm_routed_sorts(leg->batch)) idm_owned_sort_keys(&leg->owned, served_keys(leg));
}

static void serve(idm_leg *leg) {
    const row_leg *self = (row_leg *)leg;
    idm_backend *backend = leg->batch->space.backend;
    const idm_gather_args args = {.keys = served_keys(leg),
                                  .count = leg->received,
                                  .layout = leg->route->own.layout,
                                  .shards = leg->route->own.shards,
                                  .out = self->served.data};
    if (!leg->route->replicas) backend->ops->embedding.gather(backend, &args);
}

static int vector_transfer(idm_leg *leg, bool backward, idm_transfer *transfer) {
    const row_leg *self = (row_leg *)leg;
    if (leg->route->replicas && !backward) return 0;
    *transfer = (idm_transfer){self->served.data, leg->receives, self->fetched.data, leg->sends,
                               row_bytes(leg)};
    return 1;
}

/* The bags, with each id replaced by its row among the fetched ones. */
static idm_bags fetched_bags(const row_leg *self) {
    idm_bags bags = self->bags;
    bags.ids = self->request_of_id.data;
    return bags;
}

static idm_pool_args pooling(const row_leg *self) {
    const idm_route *route = self->base.route;
    const idm_routed *batch = self->base.batch;
    if (route->replicas)
        return (idm_pool_args){self->bags, route->replicas->copies, NULL, batch->out,
                               batch->stride};
    return (idm_pool_args){fetched_bags(self), route->own.shards, self->fetched.data, batch->out,
                           batch->stride};
}

static void finish(idm_leg *leg) {
    const idm_workspace *space = &leg->batch->space;
    const idm_pool_args args = pooling((row_leg *)leg);
    space->backend->ops->embedding.pool(space->backend, &args, space->scratch.data);
}

static void collect(idm_leg *leg) {
    const row_leg *self = (row_leg *)leg;
    const idm_pool_args pooled = pooling(self);
    /* This reads the fetched rows, whose place their sums then take. */
    idm_spread_gradient(&self->wanted, &pooled, leg->batch->gradient);
    const idm_bags by_request = fetched_bags(self);
    const idm_sources sources = own_sources(self, leg->batch->gradient);
    if (leg->batch->wants_weight_gradient) idm_write_dots(leg, &pooled, &sources);
    idm_sum_groups(&self->wanted, &by_request, &self->layout, &sources, self->fetched.data,
                   leg->sent);
}

static idm_arrivals arrivals(const idm_leg *leg) {
    const row_leg *self = (const row_leg *)leg;
    return (idm_arrivals){self->served.data, leg->route->vector_width, served_keys(leg),
                          self->served_blocks.data};
}

idm_route *idm_row_route_create(idm_embedding *tables, idm_route_kind kind) {
    static const idm_route_ops ops = {.create_leg = create_leg,
                                      .stage = stage,
                                      .pack = pack,
                                      .count = count,
                                      .reserve = reserve,
                                      .id_transfers = id_transfers,
                                      .sort = sort,
                                      .serve = serve,
                                      .vector_transfer = vector_transfer,
                                      .finish = finish,
                                      .collect = collect,
                                      .arrivals = arrivals};
    idm_route *route = idm_allocate_host(&tables->memory, 1, sizeof *route);
    if (!route) return NULL;
    *route = (idm_route){
        .ops = &ops, .tables = tables, .kind = kind, .own = idm_select(tables, kind, false)};
    route->vector_width = route->own.shards.max_dim;
    route->packing = idm_packing_in_place(tables, &route->own);
    idm_list_moved_features(route, NULL);
    if (kind == IDM_ROUTE_REPLICAS) route->replicas = idm_replicas_create(tables, &route->own);
    return route;
}
