/* Engines and their memory. */
#include "segment/engine.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/choice.h"
#include "base/host.h"
#include "base/sized.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"

static idm_status start_cpu(idm_engine *engine, const idm_engine_options *options,
                            idm_error *error) {
    if (options->threads < 0 || options->threads > IDM_MAX_THREADS)
        return idm_fail(error, IDM_ERR_INVALID, "threads is %" PRId64 ", must be from 0 to %d",
                        options->threads, IDM_MAX_THREADS);
    const idm_cores cores = idm_host_cores();
    const int64_t usable = idm_max(idm_min(idm_cores_count(&cores), idm_host_core_quota()), 1);
    const int64_t count = options->threads ? options->threads : usable;
    IDM_TRY(idm_threads_create((int)count, count <= usable, &engine->threads, error));
    const char *isa = options->isa && strcmp(options->isa, "auto") != 0 ? options->isa : NULL;
    return idm_cpu_backend_create(isa, engine->threads, &engine->backend, error);
}

static idm_status start_gpu(idm_engine *engine, const idm_engine_options *options,
                            idm_error *error) {
    if (options->isa && strcmp(options->isa, "auto") != 0)
        return idm_fail(error, IDM_ERR_INVALID, "isa '%s' is for the CPU, but CUDA is asked for",
                        options->isa);
    if (options->gpu < 0 || options->gpu > INT32_MAX)
        return idm_fail(error, IDM_ERR_INVALID, "there is no CUDA device %" PRId64, options->gpu);
    return idm_cuda_backend_create((int)options->gpu, &engine->backend, error);
}

idm_status idm_engine_create(const idm_engine_options *options, idm_engine **out,
                             idm_error *error) {
    static const char *const devices[] = {"cpu", "cuda", NULL};
    if (!out) return idm_fail(error, IDM_ERR_INVALID, "out is NULL");
    *out = NULL;
    idm_engine_options own;
    int is_gpu = 0;
    IDM_TRY(idm_read_sized("idm_engine_options", options, &own, sizeof own, error));
    IDM_TRY(idm_choose("device", own.device, devices, &is_gpu, error));
    idm_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return idm_out_of_memory(error, "the engine");
    const idm_status status =
        is_gpu ? start_gpu(engine, &own, error) : start_cpu(engine, &own, error);
    if (status == IDM_OK)
        *out = engine;
    else
        idm_engine_destroy(engine);
    return status;
}

void idm_engine_destroy(idm_engine *engine) {
    if (!engine) return;
    if (engine->backend) engine->backend->ops->destroy(engine->backend);
    idm_threads_destroy(engine->threads);
    free(engine);
}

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
