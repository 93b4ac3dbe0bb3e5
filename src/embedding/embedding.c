/* Takes the routes through their steps together. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "embedding/routes.h"

struct idm_embedding {
    idm_route_context context;
    idm_storage storage;
    idm_route *routes[IDM_ROUTE_KINDS];
    int route_count;
    int64_t unit;                       /* divides every slice's dim */
    int64_t *sent_counts, *told_counts; /* [rank][route] */
    idm_extent *one_each;
};

static idm_route *create_route(idm_route_context *context, idm_route_kind kind) {
    const int64_t tables = context->spec->table_count;
    if (kind == IDM_ROUTE_ROWS || kind == IDM_ROUTE_REPLICAS)
        return idm_row_route_create(context, kind);
    if (context->device->alone && context->storage->first_slice[tables] == tables)
        return idm_local_route_create(context);
    return idm_table_route_create(context, kind);
}

static void build(idm_embedding *self) {
    idm_route_context *context = &self->context;
    const idm_embedding_spec *spec = context->spec;
    idm_memory *memory = &context->memory;
    const int ranks = context->partition->ranks;
    idm_storage_init(&self->storage, spec, context->plan, context->device, memory);
    context->columns = idm_allocate_host(memory, spec->feature_count, sizeof(int64_t));
    self->sent_counts = idm_allocate_host(memory, ranks, IDM_ROUTE_KINDS * IDM_SIZE_OF(int64_t));
    self->told_counts = idm_allocate_host(memory, ranks, IDM_ROUTE_KINDS * IDM_SIZE_OF(int64_t));
    self->one_each = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    if (!self->one_each) return;

    for (int rank = 0; rank < ranks; rank++) self->one_each[rank] = (idm_extent){rank, 1};
    bool used[IDM_ROUTE_KINDS] = {false};
    for (int64_t f = 0, column = 0; f < spec->feature_count; f++) {
        const int64_t table = spec->features[f].table, dim = spec->tables[table].dim;
        context->columns[f] = column;
        column += dim;
        self->unit =
            idm_gcd(idm_gcd(self->unit, dim), idm_stored_shard(&self->storage, table, 0)->dim);
        context->weighted |= spec->features[f].weighted;
        used[idm_route_of(context, table)] = true;
    }
    for (int kind = 0; kind < IDM_ROUTE_KINDS; kind++)
        if (used[kind])
            self->routes[self->route_count++] = create_route(context, (idm_route_kind)kind);
}

idm_status idm_embedding_create(const idm_embedding_spec *spec, const idm_placement *plan,
                                const idm_context *device, const idm_partition *partition,
                                idm_embedding **out, idm_error *error) {
    *out = NULL;
    idm_embedding *self = calloc(1, sizeof *self);
    if (!self) return idm_out_of_memory(error, "the tables");
    self->context = (idm_route_context){.spec = spec,
                                        .plan = plan,
                                        .device = device,
                                        .partition = partition,
                                        .backend = device->backend,
                                        .memory.backend = device->backend,
                                        .storage = &self->storage};
    build(self);
    const idm_status status = idm_memory_status(&self->context.memory, "the tables", error);
    if (status == IDM_OK)
        *out = self;
    else
        idm_embedding_destroy(self);
    return status;
}

void idm_embedding_destroy(idm_embedding *embedding) {
    if (!embedding) return;
    idm_memory_release(&embedding->context.memory);
    free(embedding);
}

const idm_shard *idm_embedding_shard(const idm_embedding *embedding, int64_t table, int64_t slice) {
    return idm_stored_shard(&embedding->storage, table, slice);
}

void idm_embedding_initialise(idm_embedding *embedding, uint64_t seed) {
    idm_storage_draw(&embedding->storage, seed);
}

void idm_embedding_list_tensors(const idm_embedding *embedding, int state, idm_tensor_list *list) {
    idm_storage_list_tensors(&embedding->storage, state, list);
}

idm_status idm_embedding_refresh(idm_embedding *embedding, idm_error *error) {
    for (int i = 0; i < embedding->route_count; i++) {
        idm_route *route = embedding->routes[i];
        if (route->ops.refresh) IDM_TRY(route->ops.refresh(route, error));
    }
    return IDM_OK;
}

void idm_embedding_set_digest(idm_embedding *embedding, uint64_t *digest) {
    embedding->context.digest = digest;
}

static idm_status stage_routes(idm_embedding *self, idm_error *error) {
    idm_route_context *context = &self->context;
    const int64_t samples = idm_round_up(context->lookup.global_samples, IDM_BLOCK);
    if (idm_size_mul(samples, context->stride / idm_gcd(self->unit, context->stride)) > UINT32_MAX)
        return idm_fail(error, IDM_ERR_INVALID,
                        "a batch of %" PRId64 " samples with %" PRId64
                        " features has more than 2^32 pooled "
                        "vectors; use a smaller batch",
                        context->lookup.global_samples, context->spec->feature_count);
    for (int i = 0; i < self->route_count; i++)
        IDM_TRY(self->routes[i]->ops.stage(self->routes[i], error));
    return idm_memory_status(&context->memory, "a batch's ids", error);
}

/* Tells every rank how many ids it will get. A rank that has failed sends none. */
static idm_status swap_counts(idm_embedding *self, bool failed, idm_error *error) {
    idm_comm *comm = self->context.device->comm;
    for (int64_t rank = 0; rank < comm->size; rank++)
        for (int i = 0; i < self->route_count; i++)
            self->sent_counts[rank * self->route_count + i] =
                failed ? 0 : self->routes[i]->sends[rank].count;
    const idm_transfer counts = {self->sent_counts, self->one_each, self->told_counts,
                                 self->one_each, self->route_count * IDM_SIZE_OF(int64_t)};
    IDM_TRY(comm->ops->exchange(comm, &counts, 1, error));
    for (int i = 0; i < self->route_count; i++) {
        idm_route *route = self->routes[i];
        for (int64_t rank = 0; rank < comm->size; rank++)
            route->receives[rank].count = self->told_counts[rank * self->route_count + i];
        route->sent = idm_lay_end_to_end(route->sends, comm->size);
        route->received = idm_lay_end_to_end(route->receives, comm->size);
    }
    return IDM_OK;
}

static idm_status reserve_routes(idm_embedding *self, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    int64_t bytes = 0;
    for (int i = 0; i < self->route_count; i++)
        bytes += self->routes[i]->ops.reserve(self->routes[i]);
    IDM_TRY(idm_memory_status(&self->context.memory, "a batch's ids", error));
    return channel->ops->reserve(channel, bytes, error);
}

static idm_status exchange_ids(idm_embedding *self, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    idm_transfer transfers[IDM_MAX_TRANSFERS];
    int count = 0;
    for (int i = 0; i < self->route_count; i++)
        count += self->routes[i]->ops.id_transfers(self->routes[i], transfers + count);
    return channel->ops->exchange(channel, transfers, count, error);
}

/* With one status on all ranks: for the routes that must know how many distinct rows they got. */
static idm_status arrange_routes(idm_embedding *self, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    bool any = false;
    for (int i = 0; i < self->route_count; i++) {
        idm_route *route = self->routes[i];
        if (route->ops.count_rows) route->ops.count_rows(route), any = true;
    }
    if (!any) return IDM_OK;
    idm_status status = channel->ops->wait(channel, error);
    if (status == IDM_ERR_COMM) return status;
    int64_t bytes = 0;
    for (int i = 0; i < self->route_count; i++) {
        idm_route *route = self->routes[i];
        if (route->ops.arrange) IDM_TRY(route->ops.arrange(route, status != IDM_OK, &bytes, error));
    }
    if (status == IDM_OK)
        status = idm_memory_status(&self->context.memory, "a batch's rows", error);
    if (status == IDM_OK) status = channel->ops->reserve(channel, bytes, error);
    return idm_agree(channel->comm, status, error);
}

static idm_status send_vectors(idm_embedding *self, bool backward, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    idm_transfer transfers[IDM_ROUTE_KINDS];
    int count = 0;
    for (int i = 0; i < self->route_count; i++)
        count += self->routes[i]->ops.vector_transfer(self->routes[i], backward, transfers + count);
    for (int i = 0; i < count && backward; i++) {
        const idm_transfer t = transfers[i];
        transfers[i] =
            (idm_transfer){t.receive, t.receives, (void *)t.send, t.sends, t.element_size};
    }
    return idm_channel_begin_exchange(channel, transfers, count, error);
}

idm_status idm_embedding_begin_forward(idm_embedding *embedding, const idm_lookup *lookup,
                                       float *out, int64_t stride, idm_error *error) {
    idm_route_context *context = &embedding->context;
    idm_comm *comm = context->device->comm;
    idm_route *const *routes = embedding->routes;
    context->lookup = *lookup;
    context->samples = idm_samples_of(context->partition, comm->rank, lookup->global_samples);
    context->stride = stride;

    idm_status status = stage_routes(embedding, error);
    if (status == IDM_ERR_COMM) return status;
    IDM_TRY(swap_counts(embedding, status != IDM_OK, error));
    if (status == IDM_OK) status = reserve_routes(embedding, error);
    IDM_TRY(idm_agree(comm, status, error));

    IDM_TRY(exchange_ids(embedding, error));
    IDM_TRY(arrange_routes(embedding, error));
    for (int i = 0; i < embedding->route_count; i++)
        IDM_TRY(routes[i]->ops.serve(routes[i], out, error));
    return send_vectors(embedding, false, error);
}

idm_status idm_embedding_end_forward(idm_embedding *embedding, float *out, idm_error *error) {
    idm_route *const *routes = embedding->routes;
    IDM_TRY(idm_channel_end_exchange(embedding->context.device->channel, error));
    for (int i = 0; i < embedding->route_count; i++) routes[i]->ops.finish(routes[i], out);
    return IDM_OK;
}

void idm_embedding_sort(idm_embedding *embedding) {
    for (int i = 0; i < embedding->route_count; i++) {
        idm_route *route = embedding->routes[i];
        if (route->ops.sort) route->ops.sort(route);
    }
}

idm_status idm_embedding_begin_backward(idm_embedding *embedding, float *gradient,
                                        idm_error *error) {
    idm_route *const *routes = embedding->routes;
    for (int i = 0; i < embedding->route_count; i++) routes[i]->ops.collect(routes[i], gradient);
    return send_vectors(embedding, true, error);
}

idm_status idm_embedding_end_backward(idm_embedding *embedding, idm_error *error) {
    return idm_channel_end_exchange(embedding->context.device->channel, error);
}

idm_status idm_embedding_update(idm_embedding *embedding, const float *gradient,
                                const idm_update *update, idm_error *error) {
    idm_route *const *routes = embedding->routes;
    for (int i = 0; i < embedding->route_count; i++)
        IDM_TRY(routes[i]->ops.update(routes[i], gradient, update, error));
    return IDM_OK;
}
