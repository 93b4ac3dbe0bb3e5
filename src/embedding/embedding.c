/* Owns the rows, and takes the routes through their steps together. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "embedding/routes.h"

enum { MAX_ROUTES = 2, ARRAY_ALIGNMENT_FLOATS = 64 };

struct idm_embedding {
    idm_route_context context;
    idm_route *routes[MAX_ROUTES];
    int route_count;
    int64_t unit;                       /* divides every dim */
    int64_t *sent_counts, *told_counts; /* [rank][route] */
    idm_extent *one_each;
};

/* Lays this rank's arrays out in `slab`, or only measures them without it. Returns the floats. */
static int64_t lay_out_shards(idm_route_context *context, float *slab) {
    const idm_embedding_spec *spec = context->spec;
    const idm_comm *comm = context->device->comm;
    int64_t used = 0;
    for (int64_t t = 0; t < spec->table_count; t++) {
        idm_shard *shard = &context->shards[t];
        shard->rows =
            idm_rows_on(&context->plan[t], spec->tables[t].rows, comm->size, comm->rank).count;
        shard->dim = spec->tables[t].dim;
        for (int i = -1; i < IDM_MAX_STATES; i++) {
            const int64_t width =
                i < 0 ? shard->dim : idm_state_width(spec->optimizer, i, shard->dim);
            float *array = slab && width ? slab + used : NULL;
            if (i < 0)
                shard->weights = array;
            else
                shard->state[i] = array;
            used = idm_size_add(used, idm_round_up(shard->rows * width, ARRAY_ALIGNMENT_FLOATS));
        }
    }
    return used;
}

static void build(idm_embedding *self) {
    idm_route_context *context = &self->context;
    const idm_embedding_spec *spec = context->spec;
    idm_memory *memory = &context->memory;
    const int ranks = context->partition->ranks;
    context->shards = idm_allocate_host(memory, spec->table_count, sizeof(idm_shard));
    context->columns = idm_allocate_host(memory, spec->feature_count, sizeof(int64_t));
    self->sent_counts = idm_allocate_host(memory, ranks, MAX_ROUTES * IDM_SIZE_OF(int64_t));
    self->told_counts = idm_allocate_host(memory, ranks, MAX_ROUTES * IDM_SIZE_OF(int64_t));
    self->one_each = idm_allocate_host(memory, ranks, sizeof(idm_extent));
    if (!self->one_each) return;

    for (int rank = 0; rank < ranks; rank++) self->one_each[rank] = (idm_extent){rank, 1};
    bool any_whole = false, any_by_rows = false;
    for (int64_t f = 0, column = 0; f < spec->feature_count; f++) {
        const int64_t table = spec->features[f].table;
        context->columns[f] = column;
        column += spec->tables[table].dim;
        self->unit = idm_gcd(self->unit, spec->tables[table].dim);
        context->weighted |= spec->features[f].weighted;
        *(context->plan[table].by_rows ? &any_by_rows : &any_whole) = true;
    }
    /* One allocation, so that small tables share huge pages. */
    lay_out_shards(context, idm_allocate(memory, lay_out_shards(context, NULL), sizeof(float)));
    if (any_whole)
        self->routes[self->route_count++] = context->device->alone
                                                ? idm_local_route_create(context)
                                                : idm_table_route_create(context);
    if (any_by_rows) self->routes[self->route_count++] = idm_row_route_create(context);
}

idm_status idm_embedding_create(const idm_embedding_spec *spec, const idm_placement *plan,
                                const idm_device *device, const idm_partition *partition,
                                idm_embedding **out, idm_error *error) {
    *out = NULL;
    idm_embedding *self = calloc(1, sizeof *self);
    if (!self) return idm_out_of_memory(error, "the tables");
    self->context = (idm_route_context){.spec = spec,
                                        .plan = plan,
                                        .device = device,
                                        .partition = partition,
                                        .backend = device->backend,
                                        .memory.backend = device->backend};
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

const idm_shard *idm_embedding_shard(const idm_embedding *embedding, int64_t table) {
    return &embedding->context.shards[table];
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
        IDM_TRY(self->routes[i]->ops->stage(self->routes[i], error));
    return idm_memory_status(&context->memory, "a batch's ids", error);
}

/* Tells every rank how many ids it will get. A rank that has failed sends none. */
static idm_status swap_counts(idm_embedding *self, bool failed, idm_error *error) {
    idm_comm *comm = self->context.device->comm;
    for (int64_t rank = 0; rank < comm->size; rank++)
        for (int i = 0; i < self->route_count; i++)
            self->sent_counts[rank * MAX_ROUTES + i] =
                failed ? 0 : self->routes[i]->sends[rank].count;
    const idm_transfer counts = {self->sent_counts, self->one_each, self->told_counts,
                                 self->one_each, MAX_ROUTES * IDM_SIZE_OF(int64_t)};
    IDM_TRY(comm->ops->exchange(comm, &counts, 1, error));
    for (int i = 0; i < self->route_count; i++) {
        idm_route *route = self->routes[i];
        for (int64_t rank = 0; rank < comm->size; rank++)
            route->receives[rank].count = self->told_counts[rank * MAX_ROUTES + i];
        route->sent = idm_lay_end_to_end(route->sends, comm->size);
        route->received = idm_lay_end_to_end(route->receives, comm->size);
    }
    return IDM_OK;
}

static idm_status reserve_routes(idm_embedding *self, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    int64_t bytes = 0;
    for (int i = 0; i < self->route_count; i++)
        bytes += self->routes[i]->ops->reserve(self->routes[i]);
    IDM_TRY(idm_memory_status(&self->context.memory, "a batch's ids", error));
    return channel->ops->reserve(channel, bytes, error);
}

static idm_status exchange_ids(idm_embedding *self, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    idm_transfer transfers[IDM_MAX_TRANSFERS];
    int count = 0;
    for (int i = 0; i < self->route_count; i++)
        count += self->routes[i]->ops->id_transfers(self->routes[i], transfers + count);
    return channel->ops->exchange(channel, transfers, count, error);
}

static idm_status exchange_vectors(idm_embedding *self, bool backward, idm_error *error) {
    idm_channel *channel = self->context.device->channel;
    idm_transfer transfers[MAX_ROUTES];
    int count = 0;
    for (int i = 0; i < self->route_count; i++)
        count += self->routes[i]->ops->vector_transfer(self->routes[i], transfers + count);
    for (int i = 0; i < count && backward; i++) {
        const idm_transfer t = transfers[i];
        transfers[i] =
            (idm_transfer){t.receive, t.receives, (void *)t.send, t.sends, t.element_size};
    }
    return channel->ops->exchange(channel, transfers, count, error);
}

idm_status idm_embedding_forward(idm_embedding *embedding, const idm_lookup *lookup, float *out,
                                 int64_t stride, idm_error *error) {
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
    for (int i = 0; i < embedding->route_count; i++) routes[i]->ops->serve(routes[i], out);
    IDM_TRY(exchange_vectors(embedding, false, error));
    for (int i = 0; i < embedding->route_count; i++) routes[i]->ops->finish(routes[i], out);
    return IDM_OK;
}

idm_status idm_embedding_backward(idm_embedding *embedding, float *gradient,
                                  const idm_update *update, idm_error *error) {
    idm_route *const *routes = embedding->routes;
    for (int i = 0; i < embedding->route_count; i++) routes[i]->ops->collect(routes[i], gradient);
    IDM_TRY(exchange_vectors(embedding, true, error));
    for (int i = 0; i < embedding->route_count; i++)
        routes[i]->ops->update(routes[i], gradient, update);
    return IDM_OK;
}
