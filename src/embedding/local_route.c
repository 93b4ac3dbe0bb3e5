/* Whole tables on a rank that is alone: pooled straight into the output, with nothing to move. */
#include "embedding/routes.h"

typedef struct local_route {
    idm_route base;
    idm_route_features own;
    idm_bag_buffers bag_buffers;
    idm_bags bags;
    idm_terms terms;
} local_route;

static idm_status stage(idm_route *route, idm_error *error) {
    (void)error;
    local_route *self = (local_route *)route;
    self->bags = idm_stage_bags(route->context, &self->own, &self->bag_buffers);
    return IDM_OK;
}

static int64_t reserve(idm_route *route) {
    local_route *self = (local_route *)route;
    idm_route_context *context = route->context;
    idm_reserve_terms(context, &self->own, &self->bags, !context->spec->atomics, &self->terms);
    return 0;
}

static int no_transfers(idm_route *route, idm_transfer *transfers) {
    (void)route, (void)transfers;
    return 0;
}

static int no_vectors(idm_route *route, bool backward, idm_transfer *transfer) {
    (void)backward;
    return no_transfers(route, transfer);
}

static void nothing_to_move(idm_route *route, float *vectors) { (void)route, (void)vectors; }

static idm_status serve(idm_route *route, float *out, idm_error *error) {
    (void)error;
    const local_route *self = (local_route *)route;
    idm_route_context *context = route->context;
    const idm_pool_args args = {self->bags, self->own.shards, NULL, out, context->stride};
    context->backend->ops->embedding.pool(context->backend, &args, context->scratch.data);
    return IDM_OK;
}

static void sort(idm_route *route) {
    const local_route *self = (local_route *)route;
    idm_sort_bags(route->context, &self->own, &self->bags, &self->terms, route->context->stride);
}

static idm_status update_rows(idm_route *route, const float *gradient, const idm_update *update,
                              idm_error *error) {
    (void)error;
    const local_route *self = (local_route *)route;
    idm_update_from_bags(route->context, &self->own, &self->bags, &self->terms, gradient,
                         route->context->stride, update);
    return IDM_OK;
}

idm_route *idm_local_route_create(idm_route_context *context) {
    static const idm_route_ops ops = {.stage = stage,
                                      .reserve = reserve,
                                      .id_transfers = no_transfers,
                                      .serve = serve,
                                      .vector_transfer = no_vectors,
                                      .finish = nothing_to_move,
                                      .sort = sort,
                                      .collect = nothing_to_move,
                                      .update = update_rows};
    local_route *self = idm_route_allocate(context, &ops, sizeof *self);
    if (!self) return NULL;
    self->own = idm_select(context, IDM_ROUTE_TABLES, false);
    return &self->base;
}
