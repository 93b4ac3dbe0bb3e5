/* A batch's handle, and the way of its ids to the owners of their rows. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "embedding/counts.h"
#include "embedding/fetch.h"
#include "embedding/routes.h"

void *idm_leg_allocate(const idm_route *route, idm_routed *batch, int64_t size) {
    idm_memory *memory = &batch->space.memory;
    const int ranks = route->tables->partition->ranks;
    idm_leg *leg = idm_allocate_host(memory, 1, size);
    idm_extent *extents = idm_allocate_host(memory, ranks, 2 * IDM_SIZE_OF(idm_extent));
    idm_quota *quotas = idm_allocate_host(memory, ranks, sizeof *quotas);
    if (!leg || !extents || !quotas) return NULL;
    *leg = (idm_leg){.route = route,
                     .batch = batch,
                     .sends = extents,
                     .receives = extents + ranks,
                     .quotas = quotas};
    idm_packed_init(leg);
    idm_owned_init(&leg->owned, route, &batch->space);
    if (route->mapping) leg->owned.slots = idm_slots_create(route->mapping, &batch->space);
    return leg;
}

idm_status idm_routed_create(idm_embedding *embedding, int64_t stride, idm_routed **out,
                             idm_error *error) {
    *out = NULL;
    idm_routed *batch = calloc(1, sizeof *batch);
    if (!batch) return idm_out_of_memory(error, "a lookup");
    *batch = (idm_routed){.tables = embedding, .stride = stride};
    idm_workspace_init(&batch->space, embedding->device);
    const int ranks = embedding->partition->ranks;
    batch->ranks = idm_allocate_host(&batch->space.memory, ranks, sizeof *batch->ranks);
    batch->summands = idm_allocate_host(&batch->space.memory, ranks, sizeof *batch->summands);
    for (int i = 0; i < embedding->route_count; i++)
        batch->legs[i] = embedding->routes[i]->ops->create_leg(embedding->routes[i], batch);
    idm_record_on(batch->space.backend, batch->space.used);
    const idm_status status = idm_memory_status(&batch->space.memory, "a lookup", error);
    if (status == IDM_OK)
        *out = batch;
    else
        idm_routed_destroy(batch);
    return status;
}

static void drop_batch(idm_routed *batch) {
    idm_routed_stop_waiting(batch);
    for (int i = 0; i < batch->tables->route_count; i++)
        if (batch->legs[i]) idm_slots_drop(batch->legs[i]->owned.slots);
}

void idm_routed_destroy(idm_routed *batch) {
    if (!batch) return;
    drop_batch(batch);
    idm_workspace_destroy(&batch->space);
    free(batch);
}

idm_backend *idm_routed_stream(idm_routed *batch) {
    idm_workspace_reuse(&batch->space);
    return batch->space.routing;
}

/* Returns a backend array with the `count` items of a host array. */
static const void *upload(idm_routed *batch, idm_device_buffer *buffer, const void *items,
                          int64_t count, int64_t size) {
    idm_workspace *space = &batch->space;
    const bool is_pinned = batch->ids.place == IDM_IDS_PINNED;
    if (is_pinned && space->backend->is_host) return items;
    (is_pinned ? idm_grow : idm_grow_mirrored)(space, buffer, count, size);
    if (space->memory.refused_bytes || count == 0) return buffer->data;
    if (is_pinned) {
        space->routing->ops->upload(space->routing, buffer->data, items, count * size);
    } else {
        memcpy(buffer->host, items, (size_t)(count * size));
        idm_mirror_upload(space->routing, buffer, count * size);
    }
    return buffer->data;
}

static void upload_ids(idm_routed *batch) {
    idm_batch_ids *ids = &batch->ids;
    const int64_t bags = batch->samples * batch->tables->spec->feature_count;
    /* The last batch's upload may still be reading the pinned copy. */
    if (ids->place == IDM_IDS_TO_COPY)
        batch->status = idm_host_await(&batch->space, batch->space.routed, &batch->error);
    if (batch->status != IDM_OK) return;
    ids->offsets = upload(batch, &batch->offsets, ids->offsets, bags + 1, sizeof(int64_t));
    ids->ids = upload(batch, &batch->id_copy, ids->ids, ids->id_count, sizeof(int64_t));
    if (batch->tables->weighted)
        ids->weights = upload(batch, &batch->weights, ids->weights, ids->id_count, sizeof(float));
}

idm_status idm_check_vector_count(const idm_embedding *tables, int64_t samples, int64_t stride,
                                  idm_error *error) {
    const int64_t per_sample = stride / idm_gcd(tables->unit, stride);
    if (tables->spec->row_per_id ||
        idm_size_mul(idm_round_up(samples, IDM_BLOCK), per_sample) <= UINT32_MAX)
        return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "a batch of %" PRId64 " samples with %" PRId64
                    " features has more than 2^32 pooled vectors; use a smaller batch",
                    samples, tables->spec->feature_count);
}

void idm_routed_stage(idm_routed *batch, const idm_batch_ids *ids) {
    const idm_embedding *tables = batch->tables;
    idm_workspace *space = &batch->space;
    drop_batch(batch);
    idm_workspace_reuse(space);
    batch->ids = *ids;
    batch->samples = tables->spec->own_batches
                         ? ids->samples
                         : idm_share_in(batch, tables->device->comm->rank).count;
    batch->awaits_counts = batch->wants_weight_gradient = batch->keeps_gradient = false;
    batch->status = idm_check_vector_count(tables, ids->samples, batch->stride, &batch->error);
    if (batch->status == IDM_OK && ids->place != IDM_IDS_ON_BACKEND) upload_ids(batch);
    if (!ids->order.starts)
        batch->ids.order = (idm_id_order){batch->ids.offsets, tables->spec->feature_count, 1};
    for (int i = 0; i < tables->route_count; i++)
        if (batch->status == IDM_OK && !space->memory.refused_bytes)
            batch->awaits_counts |= tables->routes[i]->ops->stage(batch->legs[i]);
    idm_record_on(space->routing, space->routed);
}

/* Local: finishes the packing, and sets how many ids or requests each leg sends to each rank. */
static idm_status count_sends(idm_routed *batch, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    idm_workspace *space = &batch->space;
    if (batch->status != IDM_OK) return idm_fail(error, batch->status, "%s", batch->error.message);
    IDM_TRY(idm_memory_status(&space->memory, "a batch's ids", error));
    if (batch->awaits_counts) IDM_TRY(idm_host_await(space, space->routed, error));
    bool awaits_requests = false;
    for (int i = 0; i < tables->route_count; i++)
        awaits_requests |= tables->routes[i]->ops->pack(batch->legs[i]);
    idm_record_on(space->routing, space->routed);
    IDM_TRY(idm_memory_status(&space->memory, "a batch's ids", error));
    if (awaits_requests) IDM_TRY(idm_host_await(space, space->routed, error));
    for (int i = 0; i < tables->route_count; i++)
        if (tables->routes[i]->ops->count) tables->routes[i]->ops->count(batch->legs[i]);
    return IDM_OK;
}

/* The channel queues on the backend's stream, which keeps all transfers in one order. */
static idm_status exchange_ids(idm_routed *batch, idm_error *error) {
    const idm_embedding *tables = batch->tables;
    idm_workspace *space = &batch->space;
    idm_transfer transfers[3 * IDM_ROUTE_KINDS];
    int count = 0;
    for (int i = 0; i < tables->route_count; i++) {
        const idm_route_ops *ops = tables->routes[i]->ops;
        if (ops->id_transfers) count += ops->id_transfers(batch->legs[i], transfers + count);
    }
    if (count == 0) return IDM_OK;
    idm_stream_await(space->backend, space->routed);
    for (int done = 0; done < count; done += IDM_MAX_TRANSFERS)
        IDM_TRY(space->channel->ops->exchange(space->channel, transfers + done,
                                              (int)idm_min(count - done, IDM_MAX_TRANSFERS),
                                              error));
    for (int i = 0; i < tables->route_count; i++)
        if (tables->routes[i]->ops->unpack) tables->routes[i]->ops->unpack(batch->legs[i]);
    idm_record_on(space->backend, space->used);
    idm_stream_await(space->routing, space->used);
    return IDM_OK;
}

void idm_routed_list_ids(idm_routed *batch) {
    idm_slots *slots[IDM_ROUTE_KINDS];
    int count = 0;
    for (int i = 0; i < batch->tables->route_count; i++) {
        idm_owned_rows *rows = &batch->legs[i]->owned;
        if (!rows->slots) continue;
        idm_owned_list_ids(rows, !batch->ids.inference_only);
        slots[count++] = rows->slots;
    }
    if (!batch->ids.inference_only) idm_announce_rows(slots, count);
}

idm_status idm_routed_distribute(idm_routed *batch, idm_status status, const idm_carrier *carrier,
                                 idm_error *error) {
    idm_embedding *tables = batch->tables;
    idm_routed_stop_waiting(batch);
    if (status == IDM_OK) status = count_sends(batch, error);
    IDM_TRY(idm_swap_counts(batch, status, carrier, error));

    IDM_TRY(exchange_ids(batch, error));
    idm_routed_list_ids(batch);
    idm_routed_sort(batch, IDM_WITH_DISTRIBUTION);
    tables->ahead = idm_routed_sorts(batch) ? batch : NULL;
    return IDM_OK;
}
