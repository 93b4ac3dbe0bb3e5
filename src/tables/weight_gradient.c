/* The gradient of per-id weights, on its way from the engine's order of the ids to the caller's. */
#include "tables/lookup.h"

static idm_array_shape shape_of(const idm_lookup *lookup) {
    return (idm_array_shape){lookup->id_count, 1, 1};
}

/* The gradient for the caller's share, in sample-major order. */
static float *by_sample(const idm_lookup *lookup) {
    const idm_weight_gradient *g = &lookup->weight_gradient;
    return lookup->order.feature_major ? g->by_sample.data : g->target;
}

static idm_status prepare(idm_lookup *lookup, float *out, idm_place place, idm_error *error) {
    idm_weight_gradient *g = &lookup->weight_gradient;
    IDM_TRY(idm_check_backward(lookup, error));
    if (g->wanted)
        return idm_fail(error, IDM_ERR_INVALID, "this batch's weight gradient is wanted already");
    if (!lookup->tables->description.weighted)
        return idm_fail(error, IDM_ERR_INVALID, "no feature is weighted");
    g->out = out;
    if (lookup->order.feature_major)
        idm_reserve(&lookup->memory, &g->by_sample, lookup->id_count, sizeof(float));
    if (lookup->shares.move)
        idm_reserve(&lookup->memory, &g->moved, lookup->moved.id_count, sizeof(float));
    IDM_TRY(idm_memory_status(&lookup->memory, "the weights' gradient", error));
    return idm_find_array(lookup, "out", out, place, shape_of(lookup), &g->staged, &g->target,
                          error);
}

static idm_status want(idm_lookup *lookup, float *out, idm_place place, idm_error *error) {
    idm_weight_gradient *g = &lookup->weight_gradient;
    IDM_TRY(idm_lookup_agree(lookup, IDM_CALL_WEIGHT_GRADIENT, prepare(lookup, out, place, error),
                             error));
    IDM_TRY(idm_routed_want_weight_gradient(
        lookup->routed, lookup->shares.move ? g->moved.data : by_sample(lookup), error));
    g->wanted = true;
    return IDM_OK;
}

idm_status idm_lookup_want_weight_gradient(idm_lookup *lookup, float *out, idm_place place,
                                           idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_lookup_enter(lookup, &mode, error));
    return idm_tables_leave(lookup->tables, &mode, want(lookup, out, place, error), error);
}

idm_status idm_deliver_weight_gradient(const idm_lookup *lookup, idm_error *error) {
    const idm_weight_gradient *g = &lookup->weight_gradient;
    idm_channel *channel = lookup->tables->context->channel;
    if (lookup->shares.move) {
        const idm_transfer back = {g->moved.data, lookup->id_receives, by_sample(lookup),
                                   lookup->id_sends, sizeof(float)};
        IDM_TRY(channel->ops->exchange(channel, &back, 1, error));
    }
    if (lookup->order.feature_major) {
        const idm_entries_args args = {lookup->order, 1, 0, g->target, g->by_sample.data, true};
        channel->backend->ops->input.copy_entries(channel->backend, &args);
    }
    return idm_deliver_array(lookup, g->target, &g->staged, shape_of(lookup), g->out, error);
}
