#include "tables/gradient.h"

#include <inttypes.h>

#include "base/error.h"

#define TERM_LIMIT 0x1p64f

/* A NaN is not allowed, and neither is 0 times an infinite factor. */
static bool is_allowed(float value, float factor) { return fabsf(value) * factor < TERM_LIMIT; }

float idm_largest_factor(idm_reduction pooling, const float *weights, int64_t count) {
    float least = 0.0f, most = 0.0f;
    for (int64_t i = 0; i < count; i++) {
        least = weights[i] < least ? weights[i] : least;
        most = weights[i] > most ? weights[i] : most;
    }
    /* A divisor is as large as any weight, unless it is a sum in which weights cancel. */
    if (pooling == IDM_SQRTN || (pooling == IDM_MEAN && least == 0.0f)) return 1.0f;
    const float weight = -least > most ? -least : most;
    const float factor = fabsf(idm_bag_divide(weight, idm_bag_divisor(pooling, weights, count)));
    return factor <= 1.0f ? 1.0f : factor;
}

static float factor_of(const idm_tables *tables, int64_t bag) {
    return tables->has_factors ? ((const float *)tables->factors.data)[bag] : 1.0f;
}

static idm_status refuse(int64_t index, float value, float factor, int64_t sample, int64_t feature,
                         idm_error *error) {
    idm_error why = {"must be finite"};
    if (isfinite(value) && factor == 1.0f)
        idm_describe(&why, "must be below 2^64 in size");
    else if (isfinite(value))
        idm_describe(&why, "and its bag's weights multiply it by %g; that must stay below 2^64",
                     (double)factor);
    return idm_fail(error, IDM_ERR_NUMERIC,
                    "gradient[%" PRId64 "] is %g, %s (sample %" PRId64
                    " of the batch, feature %" PRId64 "); no row has changed",
                    index, (double)idm_canonical(value), why.message, sample, feature);
}

/* `gradient` is in host memory. */
static idm_status find_bad_value(const idm_tables *tables, const float *gradient,
                                 idm_error *error) {
    const idm_embedding_spec *spec = &tables->description.spec;
    for (int64_t bag = 0, at = 0; bag < tables->samples.count * spec->feature_count; bag++) {
        const int64_t sample = bag / spec->feature_count, feature = bag % spec->feature_count;
        const float factor = factor_of(tables, bag);
        for (const int64_t end = at + spec->tables[spec->features[feature].table].dim; at < end;
             at++)
            if (!is_allowed(gradient[at], factor))
                return refuse(at, gradient[at], factor, tables->samples.first + sample, feature,
                              error);
    }
    return IDM_OK;
}

static bool allows_everywhere(const idm_tables *tables, float value) {
    const int64_t bags =
        tables->has_factors ? tables->samples.count * tables->description.spec.feature_count : 1;
    int refusals = 0;
    for (int64_t bag = 0; bag < bags; bag++) refusals |= !is_allowed(value, factor_of(tables, bag));
    return !refusals;
}

idm_status idm_check_gradient(idm_tables *tables, const float *gradient, idm_error *error) {
    idm_backend *backend = tables->device->backend;
    idm_channel *channel = tables->device->channel;
    const int64_t count = tables->samples.count * tables->description.width;
    if (count == 0) return IDM_OK;
    backend->ops->largest_magnitude(backend, gradient, count, tables->magnitude.data);
    idm_mirror_download(backend, &tables->magnitude, sizeof(uint32_t));
    IDM_TRY(channel->ops->wait(channel, error));
    if (allows_everywhere(tables, idm_float_from_bits(*(const uint32_t *)tables->magnitude.host)))
        return IDM_OK;

    /* The largest value and the largest factor may belong to different bags. */
    if (backend->is_host) return find_bad_value(tables, gradient, error);
    idm_reserve_mirrored(&tables->memory, &tables->vectors, count, sizeof(float));
    IDM_TRY(idm_memory_status(&tables->memory, "a copy of the gradient", error));
    backend->ops->download(backend, tables->vectors.host, gradient, count * IDM_SIZE_OF(float));
    IDM_TRY(channel->ops->wait(channel, error));
    return find_bad_value(tables, tables->vectors.host, error);
}
