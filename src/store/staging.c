#include "store/staging.h"

#include "base/error.h"

enum { RECORD_ALIGNMENT = 16, CHUNK_BYTES = 4 << 20 };

void idm_staging_init(idm_staging *staging, const idm_context *device) {
    idm_backend *backend = device->backend;
    /* The buffers together stay a small part of a small device. */
    const int64_t affordable = device->peers[device->comm->rank].available_bytes / 128;
    *staging = (idm_staging){.device = device,
                             .chunk_bytes = idm_min(idm_max(affordable, 1), CHUNK_BYTES),
                             .routing = backend->ops->side_stream(backend, IDM_ROUTING_STREAM),
                             .memory.backend = backend};
}

void idm_staging_release(idm_staging *staging) {
    idm_backend *backend = staging->memory.backend;
    if (!backend) return;
    backend->ops->stream_wait(backend, staging->routing);
    idm_memory_release(&staging->memory);
    for (int i = 0; i < IDM_STAGING_BUFFERS; i++)
        backend->ops->destroy_marker(backend, staging->idle[i]);
}

static idm_status await_current(const idm_staging *staging, idm_error *error) {
    idm_channel *channel = staging->device->channel;
    return channel->ops->wait_marker(channel, staging->idle[staging->current], error);
}

static int64_t slot_bytes(int64_t count) {
    return idm_round_up(count * IDM_SIZE_OF(int64_t), RECORD_ALIGNMENT);
}

idm_status idm_staging_begin(idm_staging *staging, int64_t count, int64_t stride, idm_chunk *chunk,
                             idm_error *error) {
    idm_backend *backend = staging->memory.backend;
    if (!backend->is_host) staging->current = (staging->current + 1) % IDM_STAGING_BUFFERS;
    idm_marker **idle = &staging->idle[staging->current];
    if (!*idle) *idle = backend->ops->create_marker(backend);
    if (!*idle) return idm_out_of_memory(error, "the rows in transit");
    IDM_TRY(await_current(staging, error));

    idm_device_buffer *buffer = &staging->buffers[staging->current];
    const int64_t bytes = slot_bytes(count) + count * stride;
    if (!buffer->data || !buffer->host || bytes > buffer->capacity) {
        staging->memory.refused_bytes = 0; /* an earlier chunk may have been too large */
        buffer->capacity = 0;
        idm_reserve_mirrored(&staging->memory, buffer, bytes, 1);
        IDM_TRY(idm_memory_status(&staging->memory, "the rows in transit", error));
        idm_staging_follow_backend(staging); /* which zeroes the new buffer */
    }
    *chunk = (idm_chunk){count, stride, buffer->host, (char *)buffer->host + slot_bytes(count)};
    return IDM_OK;
}

static void move(idm_staging *staging, const idm_chunk *chunk, const idm_row_array *arrays,
                 bool to_slots) {
    idm_backend *routing = staging->routing;
    const idm_device_buffer *buffer = &staging->buffers[staging->current];
    const int64_t start = slot_bytes(chunk->count), bytes = chunk->count * chunk->stride;
    idm_move_rows_args args = {.slots = buffer->data,
                               .count = chunk->count,
                               .records = (char *)buffer->data + start,
                               .stride = chunk->stride,
                               .to_slots = to_slots};
    for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++) args.arrays[a] = arrays[a];
    idm_mirror_upload(routing, buffer, to_slots ? start + bytes : start);
    routing->ops->store->move_rows(routing, &args);
    if (!to_slots && !routing->is_host)
        routing->ops->download(routing, chunk->records, args.records, bytes);
    routing->ops->record_marker(routing, staging->idle[staging->current]);
}

void idm_staging_scatter(idm_staging *staging, const idm_chunk *chunk,
                         const idm_row_array *arrays) {
    move(staging, chunk, arrays, true);
}

idm_status idm_staging_gather(idm_staging *staging, const idm_chunk *chunk,
                              const idm_row_array *arrays, idm_error *error) {
    move(staging, chunk, arrays, false);
    return await_current(staging, error);
}

void idm_staging_follow_backend(const idm_staging *staging) {
    staging->routing->ops->stream_wait(staging->routing, staging->memory.backend);
}

idm_status idm_staging_drain(const idm_staging *staging, idm_error *error) {
    idm_backend *backend = staging->memory.backend;
    idm_channel *channel = staging->device->channel;
    backend->ops->stream_wait(backend, staging->routing);
    return channel->ops->wait(channel, error);
}
