/* Engines, which are contexts of one process, and their memory. Several threads may share an
 * engine, so each call works on a view of its backend. */
#include <inttypes.h>
#include <stdio.h>

#include "base/choice.h"
#include "base/sized.h"
#include "segment/call.h"

idm_status idm_engine_create(const idm_engine_options *options, idm_engine **out,
                             idm_error *error) {
    static const char *const devices[] = {"cpu", "cuda", NULL};
    if (!out) return idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    *out = NULL;
    idm_engine_options own;
    int is_gpu = 0;
    IDM_TRY(idm_read_sized("idm_engine_options", options, &own, sizeof own, error));
    IDM_TRY(idm_choose("device", own.device, devices, &is_gpu, error));
    char gpu[32];
    snprintf(gpu, sizeof gpu, "cuda:%" PRId64, own.gpu);
    const idm_context_options wanted = {.size = sizeof wanted,
                                        .device = is_gpu ? gpu : "cpu",
                                        .isa = own.isa,
                                        .threads = is_gpu ? 1 : own.threads};
    return idm_context_create(NULL, &wanted, out, error);
}

void idm_engine_destroy(idm_engine *engine) { idm_context_destroy(engine); }

const char *idm_engine_description(const idm_engine *engine) {
    return engine->backend->description;
}

idm_status idm_leave_view(idm_backend *view, idm_status status, idm_error *error) {
    const idm_status closed = view->ops->close_view(view, status == IDM_OK ? error : NULL);
    return status == IDM_OK ? closed : status;
}

idm_status idm_engine_allocate(const idm_engine *engine, int64_t bytes, void **out,
                               idm_error *error) {
    if (!engine || !out)
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", engine ? "out" : "engine");
    *out = NULL;
    if (bytes < 0)
        return idm_fail(error, IDM_ERR_INVALID, "bytes is %" PRId64 ", must not be negative",
                        bytes);
    idm_view storage;
    idm_backend *view =
        engine->backend->ops->open_view(engine->backend, engine->backend->stream, &storage);
    void *memory = view->ops->allocate(view, bytes);
    const idm_status status =
        memory ? view->ops->synchronize(view, error)
               : idm_fail(error, IDM_ERR_NOMEM, "out of memory for %" PRId64 " bytes", bytes);
    if (status == IDM_OK)
        *out = memory;
    else
        view->ops->release(view, memory);
    return idm_leave_view(view, status, error);
}

void idm_engine_release(const idm_engine *engine, void *memory) {
    if (!memory) return;
    idm_view storage;
    idm_backend *view = engine->backend->ops->open_view(engine->backend, NULL, &storage);
    view->ops->release(view, memory);
    (void)view->ops->close_view(view, NULL);
}

static idm_status transfer(const idm_engine *engine, void *stream, bool to_host, void *to,
                           const void *from, int64_t bytes, idm_error *error) {
    if (!engine) return idm_fail(error, IDM_ERR_INVALID, "engine is NULL");
    if (bytes < 0 || (bytes > 0 && (!to || !from)))
        return idm_fail(error, IDM_ERR_INVALID, "cannot copy %" PRId64 " bytes%s", bytes,
                        bytes < 0 ? "" : " to or from NULL");
    idm_view storage;
    idm_backend *view = engine->backend->ops->open_view(engine->backend, stream, &storage);
    (to_host ? view->ops->download : view->ops->upload)(view, to, from, bytes);
    return idm_leave_view(view, view->ops->synchronize(view, error), error);
}

idm_status idm_engine_upload(const idm_engine *engine, void *stream, void *to, const void *from,
                             int64_t bytes, idm_error *error) {
    return transfer(engine, stream, false, to, from, bytes, error);
}

idm_status idm_engine_download(const idm_engine *engine, void *stream, void *to, const void *from,
                               int64_t bytes, idm_error *error) {
    return transfer(engine, stream, true, to, from, bytes, error);
}
