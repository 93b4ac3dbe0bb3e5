/* Whole tables on a rank that is alone: pooled straight into the output, with nothing to move. */
#include "embedding/routes.h"

static idm_leg *create_leg(const idm_route *route, idm_routed *batch) {
    return idm_leg_allocate(route, batch, sizeof(idm_leg));
}

static bool pack(idm_leg *leg) {
    idm_copy_bags(leg);
    return false;
}

static int64_t reserve(idm_leg *leg) {
    const idm_bags bags = idm_bags_in_place(leg);
    leg->owned.terms.vector_count = leg->batch->ids.id_count;
    idm_leg_reserve_bags(leg, &bags);
    return 0;
}

static void sort(idm_leg *leg) {
    idm_owned_sort_bags(&leg->owned, leg->batch->stride, idm_routed_sorts(leg->batch));
}

static void serve(idm_leg *leg) {
    const idm_routed *batch = leg->batch;
    idm_backend *backend = batch->space.backend;
    const idm_pool_args args = {leg->owned.bags, leg->route->own.shards, NULL, batch->out,
                                batch->stride};
    backend->ops->embedding.pool(backend, &args, batch->space.scratch.data);
}

static void collect(idm_leg *leg) {
    const idm_routed *batch = leg->batch;
    const idm_embedding *tables = batch->tables;
    const int64_t floats = (idm_vectors_in(batch) - 1) * batch->stride + tables->width;
    /* The first route is a local one, and copies for both if there are two. */
    if (batch->keeps_gradient && idm_vectors_in(batch) > 0 && leg == batch->legs[0])
        tables->backend->ops->copy(tables->backend, batch->kept_gradient.data, batch->gradient,
                                   floats * IDM_SIZE_OF(float));
}

static idm_arrivals arrivals(const idm_leg *leg) {
    const idm_routed *batch = leg->batch;
    return (idm_arrivals){.vectors =
                              batch->keeps_gradient ? batch->kept_gradient.data : batch->gradient,
                          .stride = batch->stride};
}

idm_route *idm_local_route_create(idm_embedding *tables, idm_route_kind kind) {
    static const idm_route_ops ops = {.create_leg = create_leg,
                                      .stage = idm_count_bags,
                                      .pack = pack,
                                      .reserve = reserve,
                                      .sort = sort,
                                      .serve = serve,
                                      .collect = collect,
                                      .arrivals = arrivals};
    idm_route *self = idm_allocate_host(&tables->memory, 1, sizeof *self);
    if (!self) return NULL;
    *self = (idm_route){.ops = &ops,
                        .tables = tables,
                        .kind = kind,
                        .own = idm_select(tables, kind, false),
                        .vector_width = tables->width};
    self->packing = idm_packing_in_place(tables, &self->own);
    idm_list_moved_features(self, NULL);
    tables->reads_gradient_late = true;
    return self;
}
