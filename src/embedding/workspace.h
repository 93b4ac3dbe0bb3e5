/* The buffers of one batch, and the markers that order two streams' use of them.
 *
 * Work that needs only ids is queued on the routing stream, and work that reads or writes rows on
 * the backend's own. On the CPU the two are one, and the markers do nothing. */
#ifndef IDM_EMBEDDING_WORKSPACE_H
#define IDM_EMBEDDING_WORKSPACE_H

#include "runtime/context.h"
#include "runtime/memory.h"

typedef struct idm_workspace {
    idm_channel *channel;
    idm_backend *backend, *routing;
    idm_memory memory;
    idm_device_buffer scratch, routing_scratch;
    idm_marker *routed; /* on the routing stream: the ids are ready to be sent or pooled */
    idm_marker *sorted; /* on the routing stream: the owner has grouped them by row */
    idm_marker *used;   /* on the backend's stream: its last use of the buffers */
} idm_workspace;

/* The memory's status tells whether this has failed. Destroy the workspace even then. */
void idm_workspace_init(idm_workspace *space, const idm_context *device);
void idm_workspace_destroy(idm_workspace *space);

/* Starts a new batch: the routing stream waits for the last one, and a lack of memory that the last
 * one met is forgotten. */
void idm_workspace_reuse(idm_workspace *space);

/* As idm_reserve and idm_reserve_mirrored, for a buffer that either stream may use next. */
void idm_grow(idm_workspace *space, idm_device_buffer *buffer, int64_t count, int64_t size);
void idm_grow_mirrored(idm_workspace *space, idm_device_buffer *buffer, int64_t count,
                       int64_t size);

/* A buffer of just this size, for a first use that is known. It can still grow. */
idm_device_buffer idm_exact_buffer(idm_workspace *space, int64_t count, int64_t size);

/* Makes each stream's scratch at least so large. */
void idm_grow_scratch(idm_workspace *space, int64_t bytes);

IDM_INLINE void *idm_routing_scratch(const idm_workspace *space) {
    return space->routing == space->backend ? space->scratch.data : space->routing_scratch.data;
}

IDM_INLINE void idm_record_on(idm_backend *stream, idm_marker *event) {
    stream->ops->record_marker(stream, event);
}

IDM_INLINE void idm_stream_await(idm_backend *stream, idm_marker *event) {
    stream->ops->wait_marker(stream, event);
}

/* Makes the routing stream wait for what the backend's has so far. */
IDM_INLINE void idm_hand_to_routing(const idm_workspace *space) {
    idm_record_on(space->backend, space->used);
    idm_stream_await(space->routing, space->used);
}

IDM_INLINE idm_status idm_host_await(const idm_workspace *space, idm_marker *event,
                                     idm_error *error) {
    return space->channel->ops->wait_marker(space->channel, event, error);
}

#endif
