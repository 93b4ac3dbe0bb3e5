/* The way of vectors and gradients between the caller's arrays and the engine's. */
#include "tables/lookup.h"

idm_status idm_check_place(idm_place place, idm_error *error) {
    if (place == IDM_ON_HOST || place == IDM_ON_DEVICE) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "place is %d, must be IDM_ON_HOST or IDM_ON_DEVICE",
                    (int)place);
}

idm_array_shape idm_shape_of_vectors(const idm_lookup *lookup) {
    const idm_description *d = &lookup->tables->description;
    if (d->max_length == 0)
        return (idm_array_shape){lookup->samples.count, d->width, lookup->stride};
    return (idm_array_shape){lookup->own.id_count, d->tables[0].dim, d->tables[0].dim};
}

/* A sample travels between ranks with its whole stride, which would overwrite the caller's other
 * values, and read past the end of the last sample. */
static bool needs_share_vectors(const idm_lookup *lookup) {
    const idm_description *d = &lookup->tables->description;
    return d->max_length > 0 || (lookup->shares.move && lookup->stride > d->width);
}

idm_status idm_reserve_vectors(idm_lookup *lookup, idm_error *error) {
    const idm_tables *tables = lookup->tables;
    idm_channel *channel = tables->context->channel;
    const int64_t given = lookup->samples.count, bytes = lookup->stride * IDM_SIZE_OF(float);
    const int64_t usual =
        idm_samples_of(&tables->partition, channel->comm->rank, lookup->batch).count;
    if (needs_share_vectors(lookup))
        idm_reserve(&lookup->memory, &lookup->share_vectors, given, bytes);
    if (lookup->shares.move) idm_reserve(&lookup->memory, &lookup->default_vectors, usual, bytes);
    IDM_TRY(idm_memory_status(&lookup->memory, "a batch's vectors", error));
    if (!lookup->shares.move) return IDM_OK;
    return channel->ops->reserve(channel, (given + usual) * bytes, error);
}

idm_status idm_find_array(idm_lookup *lookup, const char *name, const float *array, idm_place place,
                          idm_array_shape shape, idm_device_buffer *buffer, float **found,
                          idm_error *error) {
    IDM_TRY(idm_check_place(place, error));
    if (!array && shape.rows > 0) return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", name);
    *found = (float *)array;
    if (array && (place == IDM_ON_DEVICE || idm_backend_of(lookup)->is_host)) return IDM_OK;
    if (array && lookup->tables->unchecked)
        return idm_fail(error, IDM_ERR_INVALID, "for unchecked tables, %s must be on the device",
                        name);
    idm_reserve_mirrored(&lookup->memory, buffer, idm_floats_in(shape), sizeof(float));
    *found = buffer->data;
    return idm_memory_status(&lookup->memory, "a batch's vectors", error);
}

static idm_status download(const idm_lookup *lookup, const idm_device_buffer *buffer,
                           idm_array_shape shape, float *array, idm_error *error) {
    if (shape.rows == 0) return IDM_OK;
    idm_mirror_download(idm_backend_of(lookup), buffer, idm_floats_in(shape) * IDM_SIZE_OF(float));
    IDM_TRY(idm_lookup_wait(lookup, error));
    if (shape.stride == shape.width) shape = (idm_array_shape){1, idm_floats_in(shape), 0};
    for (int64_t row = 0; row < shape.rows; row++)
        memcpy(array + row * shape.stride, (const float *)buffer->host + row * shape.stride,
               (size_t)shape.width * sizeof(float));
    return IDM_OK;
}

idm_status idm_deliver_array(const idm_lookup *lookup, const float *found,
                             const idm_device_buffer *buffer, idm_array_shape shape, float *array,
                             idm_error *error) {
    idm_context *context = lookup->tables->context;
    if (lookup->tables->unchecked) return IDM_OK;
    idm_status status = idm_context_finish_transfers(context, error);
    if (status == IDM_OK && found != array) status = download(lookup, buffer, shape, array, error);
    return idm_agree(context->comm, status, error);
}

static float *share_vectors(const idm_lookup *lookup, float *target) {
    return needs_share_vectors(lookup) ? lookup->share_vectors.data : target;
}

float *idm_engine_vectors(const idm_lookup *lookup, float *target) {
    return lookup->shares.move ? lookup->default_vectors.data : share_vectors(lookup, target);
}

static void copy_locally(const idm_lookup *lookup, float *target, bool to_caller) {
    const idm_description *d = &lookup->tables->description;
    idm_backend *backend = idm_backend_of(lookup);
    if (d->max_length > 0) {
        const idm_entries_args args = {lookup->order, d->tables[0].dim,           d->max_length,
                                       target,        lookup->share_vectors.data, to_caller};
        backend->ops->input.copy_entries(backend, &args);
    } else if (needs_share_vectors(lookup)) {
        idm_repack_args args = lookup->unpadded;
        args.samples = lookup->samples.count;
        args.packed = lookup->share_vectors.data;
        args.matrix = target;
        args.to_packed = !to_caller;
        backend->ops->repack(backend, &args);
    }
}

idm_status idm_move_vectors(const idm_lookup *lookup, float *target, bool to_caller,
                            idm_error *error) {
    idm_channel *channel = lookup->tables->context->channel;
    const idm_shares *shares = &lookup->shares;
    float *given = share_vectors(lookup, target), *usual = lookup->default_vectors.data;
    const int64_t bytes = lookup->stride * IDM_SIZE_OF(float);
    const idm_transfer transfer =
        to_caller ? (idm_transfer){usual, shares->receives, given, shares->sends, bytes}
                  : (idm_transfer){given, shares->sends, usual, shares->receives, bytes};
    if (!to_caller) copy_locally(lookup, target, false);
    if (shares->move) IDM_TRY(channel->ops->exchange(channel, &transfer, 1, error));
    if (to_caller) copy_locally(lookup, target, true);
    return IDM_OK;
}
