#include "embedding/crossing.h"

#include "base/error.h"

struct idm_crossing {
    idm_route_context *context;
    const idm_route_features *own;
    bool any_max_norm; /* on any rank */
    int64_t *link_starts;
    idm_slice_args args; /* what all of a step's ops share */
    idm_device_buffer shard_starts, links, sent, received, gradients, group_of_id;
    idm_extent *peers; /* two slices send each other equally many values */
    int64_t *cursors;  /* by rank */
};

static int64_t slices_of(const idm_crossing *self, int64_t shard) {
    return self->link_starts[shard + 1] - self->link_starts[shard];
}

static int owner_of(const idm_crossing *self, int64_t shard, int64_t slice) {
    return idm_slice_owner(&self->context->plan[self->own->tables[shard]], slice,
                           self->context->partition->ranks);
}

idm_crossing *idm_crossing_create(idm_route_context *context, const idm_route_features *own) {
    const idm_embedding_spec *spec = context->spec;
    idm_memory *memory = &context->memory;
    const int64_t shards = own->shards.count;
    idm_crossing *self = idm_allocate_host(memory, 1, sizeof *self);
    if (!self) return NULL;
    self->context = context;
    self->own = own;
    self->peers = idm_allocate_host(memory, context->partition->ranks, sizeof(idm_extent));
    self->cursors = idm_allocate_host(memory, context->partition->ranks, sizeof(int64_t));
    self->link_starts = idm_allocate_host(memory, shards + 1, sizeof(int64_t));
    if (!self->link_starts) return NULL;

    for (int64_t t = 0; t < spec->table_count; t++)
        self->any_max_norm |=
            idm_slices_cross(spec, context->plan, t) && spec->tables[t].max_norm > 0.0f;
    for (int64_t s = 0; s < shards; s++)
        self->link_starts[s + 1] =
            self->link_starts[s] + idm_stored_slices(context->storage, own->tables[s]);
    idm_reserve_mirrored(memory, &self->shard_starts, shards + 1, sizeof(int64_t));
    idm_reserve_mirrored(memory, &self->links, self->link_starts[shards], sizeof(idm_slice_link));
    self->args = (idm_slice_args){
        .layout = own->layout,
        .shards = own->shards,
        .shard_starts = self->shard_starts.data,
        .link_starts = idm_allocate_copy(memory, self->link_starts, shards + 1, sizeof(int64_t)),
        .links = self->links.data};
    return self;
}

void idm_crossing_reserve(idm_crossing *self, const idm_bags *bags) {
    if (self->context->spec->atomics)
        idm_reserve(&self->context->memory, &self->group_of_id, bags->id_count, sizeof(int64_t));
}

static idm_sources sources_of(const idm_crossing *self, const idm_terms *terms,
                              const float *gradient) {
    return idm_sources_for(self->context, self->own, terms, gradient, self->own->width, 0);
}

void idm_crossing_group(idm_crossing *self, const idm_bags *bags, const idm_terms *terms) {
    idm_backend *backend = self->context->backend;
    const int64_t shards = self->own->shards.count;
    const idm_sources sources = sources_of(self, terms, NULL);
    const idm_group_bags_args group = {.bags = *bags,
                                       .layout = self->own->layout,
                                       .unit = sources.unit,
                                       .per_sample = sources.per_sample,
                                       .groups = terms->groups,
                                       .group_of_id = self->group_of_id.data,
                                       .source_blocks = terms->source_blocks.data};
    const idm_shard_starts_args starts = {terms->groups, self->own->layout, shards,
                                          self->shard_starts.data};
    self->args.groups = terms->groups;
    backend->ops->embedding.group_bags(backend, &group, self->context->scratch.data);
    backend->ops->embedding.shard_starts(backend, &starts);
    idm_mirror_download(backend, &self->shard_starts, (shards + 1) * IDM_SIZE_OF(int64_t));
}

static int64_t rows_of(const idm_crossing *self, int64_t shard) {
    const int64_t *starts = self->shard_starts.host;
    return starts[shard + 1] - starts[shard];
}

static void rewind_cursors(idm_crossing *self) {
    for (int rank = 0; rank < self->context->partition->ranks; rank++)
        self->cursors[rank] = self->peers[rank].first;
}

/* Where the values between a shard and a slice of its table go, if they are the next. */
static int64_t take_place(idm_crossing *self, int64_t shard, int64_t slice) {
    int64_t *cursor = &self->cursors[owner_of(self, shard, slice)];
    *cursor += rows_of(self, shard);
    return *cursor - rows_of(self, shard);
}

/* A message runs by table, then by the sender's slice, then by the receiver's. */
static void place_links(idm_crossing *self) {
    const int64_t shards = self->own->shards.count, *tables = self->own->tables;
    idm_slice_link *links = self->links.host;
    rewind_cursors(self);
    for (int64_t s = 0; s < shards; s++)
        for (int64_t to = 0; to < slices_of(self, s); to++)
            links[self->link_starts[s] + to].send_at = take_place(self, s, to);
    rewind_cursors(self);
    for (int64_t first = 0, end = 0; first < shards; first = end) {
        while (end < shards && tables[end] == tables[first]) end++;
        for (int64_t from = 0; from < slices_of(self, first); from++)
            for (int64_t s = first; s < end; s++)
                links[self->link_starts[s] + from].receive_at = take_place(self, s, from);
    }
}

void idm_crossing_arrange(idm_crossing *self, int64_t *bytes) {
    idm_memory *memory = &self->context->memory;
    const int ranks = self->context->partition->ranks;
    const int64_t shards = self->own->shards.count;
    memset(self->peers, 0, (size_t)ranks * sizeof *self->peers);
    for (int64_t s = 0; s < shards; s++)
        for (int64_t slice = 0; slice < slices_of(self, s); slice++)
            self->peers[owner_of(self, s, slice)].count += rows_of(self, s);
    const int64_t values = idm_lay_end_to_end(self->peers, ranks);
    place_links(self);
    idm_mirror_upload(self->context->backend, &self->links,
                      self->link_starts[shards] * IDM_SIZE_OF(idm_slice_link));

    self->args.group_count = ((const int64_t *)self->shard_starts.host)[shards];
    idm_reserve(memory, &self->sent, values, sizeof(float));
    idm_reserve(memory, &self->received, values, sizeof(float));
    idm_reserve(memory, &self->gradients, self->args.group_count * self->own->shards.max_dim,
                sizeof(float));
    self->args.gradients = self->gradients.data;
    *bytes = idm_max(*bytes, 2 * values * IDM_SIZE_OF(float));
}

static void finish(const idm_crossing *self, idm_row_sum sum) {
    idm_slice_args args = self->args;
    args.sum = sum;
    args.values = self->received.data;
    if (args.group_count > 0)
        self->context->backend->ops->embedding.slice_finish(self->context->backend, &args);
}

static idm_status swap_sums(const idm_crossing *self, idm_row_sum sum, idm_error *error) {
    idm_channel *channel = self->context->device->channel;
    idm_slice_args args = self->args;
    args.sum = sum;
    args.values = self->sent.data;
    if (args.group_count > 0)
        self->context->backend->ops->embedding.slice_sums(self->context->backend, &args);
    const idm_transfer transfer = {self->sent.data, self->peers, self->received.data, self->peers,
                                   sizeof(float)};
    return channel->ops->exchange(channel, &transfer, 1, error);
}

idm_status idm_crossing_share_norms(idm_crossing *self, idm_error *error) {
    if (!self->any_max_norm) return IDM_OK;
    IDM_TRY(swap_sums(self, IDM_WEIGHT_SQUARES, error));
    finish(self, IDM_WEIGHT_SQUARES);
    return IDM_OK;
}

static void sum_gradients(const idm_crossing *self, const idm_bags *bags, const idm_terms *terms,
                          const float *gradient) {
    const idm_route_context *context = self->context;
    idm_bags by_group = *bags;
    by_group.ids = self->group_of_id.data;
    const idm_sources sources = sources_of(self, terms, gradient);
    idm_spread_gradient(context, self->own, bags, terms, NULL, gradient, self->own->width);
    idm_sum_groups(context, self->own, &by_group, terms, &self->own->layout, &sources,
                   self->gradients.data, self->args.group_count);
}

idm_status idm_crossing_update(idm_crossing *self, const idm_bags *bags, const idm_terms *terms,
                               const float *gradient, const idm_update *update, idm_error *error) {
    self->args.update = *update;
    self->args.digest = self->context->digest;
    if (self->args.group_count > 0) sum_gradients(self, bags, terms, gradient);
    if (self->any_max_norm) {
        IDM_TRY(swap_sums(self, IDM_ALONG_WEIGHTS, error));
        finish(self, IDM_ALONG_WEIGHTS);
    }
    if (update->optimizer == IDM_ROWWISE_ADAGRAD)
        IDM_TRY(swap_sums(self, IDM_GRADIENT_SQUARES, error));
    finish(self, IDM_GRADIENT_SQUARES);
    return IDM_OK;
}
