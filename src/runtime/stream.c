/* What a caller may queue on a context's stream, and how it waits for that. */
#include <inttypes.h>

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/memory.h"

idm_status idm_context_sync_and_agree(const idm_context *context, idm_status status,
                                      idm_error *error) {
    if (status == IDM_ERR_COMM) return status;
    /* A failed GPU may be why the caller failed. */
    const idm_status waited = context->channel->ops->wait(context->channel, error);
    return idm_agree(context->comm, waited == IDM_OK ? status : waited, error);
}

idm_status idm_context_finish_transfers(const idm_context *context, idm_error *error) {
    return context->channel->ops->finish_transfers(context->channel, error);
}

idm_status idm_context_allocate(const idm_context *context, idm_memory_kind kind, int64_t bytes,
                                void **out, idm_error *error) {
    if (!context || !out)
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", context ? "out" : "context");
    *out = NULL;
    if (bytes < 0)
        return idm_fail(error, IDM_ERR_INVALID, "bytes is %" PRId64 ", must not be negative",
                        bytes);
    if (kind != IDM_DEVICE_MEMORY && kind != IDM_PINNED_MEMORY)
        return idm_fail(error, IDM_ERR_INVALID, "kind is %d, which is no idm_memory_kind",
                        (int)kind);
    *out = idm_allocate_alone(context->backend, kind, bytes);
    const idm_memory memory = {.backend = context->backend,
                               .refused_bytes = *out ? 0 : idm_max(bytes, 1)};
    return idm_memory_status(&memory, "a buffer", error);
}

void idm_context_release(const idm_context *context, idm_memory_kind kind, void *memory) {
    if (!memory) return;
    idm_backend *backend = context->backend;
    (kind == IDM_PINNED_MEMORY ? backend->ops->release_pinned : backend->ops->release)(backend,
                                                                                       memory);
}

void idm_context_upload(const idm_context *context, void *to, const void *from, int64_t bytes) {
    if (to != from) context->backend->ops->upload(context->backend, to, from, bytes);
}

void idm_context_download(const idm_context *context, void *to, const void *from, int64_t bytes) {
    if (to != from) context->backend->ops->download(context->backend, to, from, bytes);
}

idm_status idm_marker_create(const idm_context *context, idm_marker **out, idm_error *error) {
    if (!context || !out)
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", context ? "out" : "context");
    *out = context->backend->ops->create_marker(context->backend);
    if (*out) return IDM_OK;
    IDM_TRY(context->channel->ops->wait(context->channel, error));
    return idm_out_of_memory(error, "a marker");
}

void idm_marker_destroy(const idm_context *context, idm_marker *marker) {
    if (marker) context->backend->ops->destroy_marker(context->backend, marker);
}

void idm_marker_record(const idm_context *context, idm_marker *marker) {
    context->backend->ops->record_marker(context->backend, marker);
}

idm_status idm_marker_wait(const idm_context *context, idm_marker *marker, idm_error *error) {
    return context->channel->ops->wait_marker(context->channel, marker, error);
}
