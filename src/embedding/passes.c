/* A distributed batch's forward and backward pass. Neither changes a row. */
#include "base/error.h"
#include "embedding/fetch.h"
#include "embedding/routes.h"

void idm_leg_reserve_bags(idm_leg *leg, const idm_bags *bags) {
    /* Under max pooling, the gradient of weights needs the backward buffers even with no sort. */
    const bool spreads = bags->any_max && !leg->batch->ids.inference_only;
    idm_owned_reserve_bags(&leg->owned, bags, idm_routed_sorts(leg->batch) || spreads);
    if (leg->owned.slots) idm_slots_reserve(leg->owned.slots, bags->id_count);
}

idm_sources idm_leg_sources(const idm_leg *leg) {
    const idm_arrivals arrived = leg->route->ops->arrivals(leg);
    if (!idm_takes_requests(leg->route))
        return idm_owned_sources(&leg->owned, arrived.vectors, arrived.stride);
    /* Any block of a subtree will do as its number: where two subtrees meet depends on none. */
    return idm_listed_sources(arrived.vectors, arrived.stride, arrived.blocks);
}

static idm_sort_time sort_time_of(const idm_leg *leg) {
    if (leg->batch->ids.sorts_late && !leg->route->replicas && !leg->owned.crossing)
        return IDM_WITH_BACKWARD;
    return leg->owned.slots ? IDM_WITH_FORWARD : IDM_WITH_DISTRIBUTION;
}

void idm_routed_sort(idm_routed *batch, idm_sort_time time) {
    for (int i = 0; i < batch->tables->route_count; i++)
        if (sort_time_of(batch->legs[i]) == time) batch->legs[i]->route->ops->sort(batch->legs[i]);
    idm_record_on(batch->space.routing, batch->space.sorted);
}

static idm_status end_exchange(const idm_routed *batch, idm_error *error) {
    return idm_channel_end_exchanges_up_to(batch->space.channel, batch->exchange, error);
}

static idm_status begin_exchange(idm_routed *batch, bool backward, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    idm_transfer transfers[IDM_ROUTE_KINDS];
    int count = 0;
    for (int i = 0; i < tables->route_count; i++) {
        const idm_route_ops *ops = tables->routes[i]->ops;
        if (ops->vector_transfer)
            count += ops->vector_transfer(batch->legs[i], backward, transfers + count);
    }
    for (int i = 0; i < count && backward; i++) {
        const idm_transfer t = transfers[i];
        transfers[i] =
            (idm_transfer){t.receive, t.receives, (void *)t.send, t.sends, t.element_size};
    }
    IDM_TRY(idm_channel_begin_exchange(batch->space.channel, transfers, count, error));
    batch->exchange = idm_channel_last_exchange(batch->space.channel);
    idm_record_on(batch->space.backend, batch->space.used);
    return IDM_OK;
}

/* Column slices with max_norm need their rows' norms from each other before they can pool. */
static idm_status share_norms(idm_owned_rows *rows, idm_error *error) {
    const idm_workspace *space = rows->terms.space;
    if (!rows->crossing || !idm_crossing_has_max_norm(rows->crossing)) return IDM_OK;
    if (idm_owned_awaits_room(rows)) IDM_TRY(idm_owned_arrange(&rows, 1, IDM_OK, error));
    idm_stream_await(space->backend, space->sorted);
    return idm_crossing_share_norms(rows->crossing, error);
}

/* Collective. A batch that fails gives up its rows, and is as its distribution left it. */
static idm_status fetch_rows(idm_routed *batch, idm_slots *const *slots, int count,
                             idm_error *error) {
    idm_hand_to_routing(&batch->space);
    const idm_status status =
        idm_agree(batch->tables->device->comm, idm_fetch_rows(slots, count, error), error);
    if (status == IDM_OK) return IDM_OK;
    for (int i = 0; i < count; i++) idm_slots_drop(slots[i]);
    idm_hand_to_routing(&batch->space);
    idm_routed_list_ids(batch);
    idm_record_on(batch->space.routing, batch->space.sorted);
    return status;
}

static idm_status find_slots(idm_routed *batch, idm_error *error) {
    idm_owned_rows *rows[IDM_ROUTE_KINDS];
    int count = 0;
    for (int i = 0; i < batch->tables->route_count; i++)
        if (batch->legs[i]->owned.slots) rows[count++] = &batch->legs[i]->owned;
    if (count == 0) return IDM_OK;
    IDM_TRY(idm_owned_arrange(rows, count, IDM_OK, error));
    idm_slots *slots[IDM_ROUTE_KINDS];
    for (int i = 0; i < count; i++) idm_slots_find_rows(slots[i] = rows[i]->slots);
    const idm_mapping *mapping = slots[0]->mapping;
    if (mapping->fetches_twice || (mapping->beside_caches && !slots[0]->is_fetched))
        IDM_TRY(fetch_rows(batch, slots, count, error));
    for (int i = 0; i < count; i++) idm_owned_resolve(rows[i]);
    idm_routed_sort(batch, IDM_WITH_FORWARD);
    return IDM_OK;
}

idm_status idm_routed_begin_forward(idm_routed *batch, float *out, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    batch->out = out;
    idm_routed_stop_waiting(batch);
    idm_stream_await(batch->space.backend, batch->space.routed);
    IDM_TRY(find_slots(batch, error));
    for (int i = 0; i < tables->route_count; i++) {
        IDM_TRY(share_norms(&batch->legs[i]->owned, error));
        tables->routes[i]->ops->serve(batch->legs[i]);
    }
    return begin_exchange(batch, false, error);
}

idm_status idm_routed_end_forward(idm_routed *batch, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    IDM_TRY(end_exchange(batch, error));
    for (int i = 0; i < tables->route_count; i++)
        if (tables->routes[i]->ops->finish) tables->routes[i]->ops->finish(batch->legs[i]);
    idm_record_on(batch->space.backend, batch->space.used);
    return IDM_OK;
}

idm_status idm_routed_keep_gradient(idm_routed *batch, idm_error *error) {
    idm_memory *memory = &batch->space.memory;
    if (!batch->tables->reads_gradient_late) return IDM_OK;
    idm_reserve(memory, &batch->kept_gradient, idm_vectors_in(batch),
                batch->stride * IDM_SIZE_OF(float));
    const idm_status status = idm_memory_status(memory, "a copy of the gradient", error);
    memory->refused_bytes = 0; /* the caller may try again */
    batch->keeps_gradient = status == IDM_OK;
    return status;
}

idm_status idm_routed_begin_backward(idm_routed *batch, const float *gradient, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    batch->gradient = gradient;
    if (batch->ids.sorts_late) idm_routed_sort(batch, IDM_WITH_BACKWARD);
    for (int i = 0; i < tables->route_count; i++) tables->routes[i]->ops->collect(batch->legs[i]);
    return begin_exchange(batch, true, error);
}

idm_status idm_routed_end_backward(idm_routed *batch, idm_error *error) {
    IDM_TRY(end_exchange(batch, error));
    return batch->wants_weight_gradient ? idm_finish_weight_gradient(batch, error) : IDM_OK;
}
