/* The forward and the backward call. */
#include <float.h>

#include "base/error.h"
#include "embedding/update.h"
#include "tables/gradient.h"
#include "tables/input.h"

static int64_t vector_bytes(const idm_tables *tables) {
    return tables->samples.count * tables->description.width * IDM_SIZE_OF(float);
}

/* Finds the memory that the backend uses for the caller's array of this rank's samples: that very
 * array if it can, else the tables' own. */
static idm_status find_vectors(idm_tables *tables, const char *name, const float *array,
                               idm_place place, float **vectors, idm_error *error) {
    if (place != IDM_ON_HOST && place != IDM_ON_DEVICE)
        return idm_fail(error, IDM_ERR_INVALID, "place is %d, must be IDM_ON_HOST or IDM_ON_DEVICE",
                        (int)place);
    if (!array && tables->samples.count > 0)
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", name);
    *vectors = (float *)array;
    if (array && (place == IDM_ON_DEVICE || tables->device->backend->is_host)) return IDM_OK;
    idm_reserve_mirrored(&tables->memory, &tables->vectors, vector_bytes(tables), 1);
    *vectors = tables->vectors.data;
    return idm_memory_status(&tables->memory, "the pooled vectors", error);
}

static idm_status forward(idm_tables *tables, const idm_tables_input *input, float *pooled,
                          idm_place place, idm_error *error) {
    const idm_context *device = tables->device;
    idm_batch_ids lookup = {0};
    float *out = NULL;
    tables->awaits_backward = false;
    /* Copies of the last batch may still be reading the pinned memory that this one needs. */
    idm_status status = device->channel->ops->wait(device->channel, error);
    if (status == IDM_OK) status = idm_read_input(tables, input, &lookup, &tables->samples, error);
    if (status == IDM_OK) status = find_vectors(tables, "pooled", pooled, place, &out, error);
    const idm_common batch = {"batch", lookup.global_samples, false};
    IDM_TRY(idm_agree_on_call(device->comm, IDM_CALL_FORWARD, status, &batch, 1, error));

    idm_routed_stage(tables->routed, &lookup);
    IDM_TRY(idm_routed_distribute(tables->routed, IDM_OK, error));
    IDM_TRY(idm_routed_begin_forward(tables->routed, out, error));
    IDM_TRY(idm_routed_end_forward(tables->routed, error));
    if (out != pooled && tables->samples.count > 0) {
        idm_mirror_download(device->backend, &tables->vectors, vector_bytes(tables));
        status = device->channel->ops->wait(device->channel, error);
        if (status == IDM_OK) memcpy(pooled, tables->vectors.host, (size_t)vector_bytes(tables));
    }
    IDM_TRY(idm_agree(device->comm, status, error));
    tables->awaits_backward = true;
    return IDM_OK;
}

static idm_status check_backward(const idm_tables *tables, double lr, idm_error *error) {
    if (!tables->awaits_backward)
        return idm_fail(error, IDM_ERR_INVALID,
                        "each backward call needs a successful forward call of its own before it");
    if (lr >= 0.0 && (float)lr <= FLT_MAX) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "lr is %g, must be finite in fp32 and not negative",
                    lr);
}

/* Brings the caller's gradient to the backend, as `source`, and checks it there. */
static idm_status take_gradient(idm_tables *tables, const float *gradient, idm_place place,
                                float **source, idm_error *error) {
    IDM_TRY(find_vectors(tables, "gradient", gradient, place, source, error));
    if (*source != gradient && tables->samples.count > 0) {
        memcpy(tables->vectors.host, gradient, (size_t)vector_bytes(tables));
        idm_mirror_upload(tables->device->backend, &tables->vectors, vector_bytes(tables));
    }
    return idm_check_gradient(tables, *source, error);
}

static idm_status backward(idm_tables *tables, const float *gradient, idm_place place, double lr,
                           idm_error *error) {
    const idm_context *device = tables->device;
    const idm_description *description = &tables->description;
    float *source = NULL;
    idm_status status = check_backward(tables, lr, error);
    if (status == IDM_OK) status = take_gradient(tables, gradient, place, &source, error);
    const idm_common rate = {"lr", idm_digest_real(0, lr), true};
    IDM_TRY(idm_agree_on_call(device->comm, IDM_CALL_BACKWARD, status, &rate, 1, error));

    tables->awaits_backward = false;
    const idm_update update =
        idm_update_at(description->spec.optimizer, lr, description->eps, ++tables->steps_done);
    IDM_TRY(idm_routed_begin_backward(tables->routed, source, error));
    IDM_TRY(idm_routed_end_backward(tables->routed, error));
    return idm_embedding_update(tables->embedding, &(idm_summand){tables->routed, 0, 0}, 1, &update,
                                1, error);
}

idm_status idm_tables_forward(idm_tables *tables, const idm_tables_input *input, float *pooled,
                              idm_place place, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_FORWARD, &mode, error));
    return idm_tables_leave(tables, &mode, forward(tables, input, pooled, place, error));
}

idm_status idm_tables_backward(idm_tables *tables, const float *gradient, idm_place place,
                               double lr, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_BACKWARD, &mode, error));
    return idm_tables_leave(tables, &mode, backward(tables, gradient, place, lr, error));
}
