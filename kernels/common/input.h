/* Checks and copies one bag of a caller's input. The CPU's and the GPU's input ops share this
 * code. */
#ifndef IDM_KERNELS_COMMON_INPUT_H
#define IDM_KERNELS_COMMON_INPUT_H

#include "kernels/input_ops.h"

/* The most that a weighted bag multiplies its gradient by, but at least 1. */
IDM_INLINE float idm_largest_factor(idm_reduction pooling, const float *weights, int64_t count) {
    float least = 0.0f, most = 0.0f;
    for (int64_t i = 0; i < count; i++) {
        least = weights[i] < least ? weights[i] : least;
        most = weights[i] > most ? weights[i] : most;
    }
    /* A divisor is as large as any weight, unless it is a sum in which weights cancel. */
    if (pooling == IDM_SQRTN || (pooling == IDM_MEAN && least == 0.0f)) return 1.0f;
    const float weight = -least > most ? -least : most;
    const float divisor = pooling == IDM_MEAN ? idm_fold(weights, count, false) : 1.0f;
    /* Without their signs, floats order as their bits do, and a NaN stays above all others. */
    const uint32_t size = idm_float_bits(idm_bag_divide(weight, divisor)) & 0x7fffffffu;
    return idm_float_from_bits((uint32_t)idm_max(size, idm_float_bits(1.0f)));
}

/* A negative length comes out above IDM_LONGEST_BAG. */
IDM_INLINE uint64_t idm_callers_length(const idm_import_args *args, int64_t sample,
                                       int64_t feature) {
    const int64_t bag = sample * args->features + feature, at = feature * args->samples + sample;
    if (args->offsets) return (uint64_t)args->offsets[bag + 1] - (uint64_t)args->offsets[bag];
    return (uint64_t)(args->lengths32 ? args->lengths32[at] : args->lengths64[at]);
}

/* Its sign bit is set if the id lies outside a table whose last row is `last`. */
IDM_INLINE uint64_t idm_id_fault(int64_t id, uint64_t last) {
    return (uint64_t)id | (last - (uint64_t)id);
}

/* Where one bag's entries are, and where they go. */
typedef struct idm_bag_copy {
    int64_t bag; /* sample-major */
    int64_t from, to, count;
} idm_bag_copy;

IDM_INLINE bool idm_lies_in_ids(const idm_import_args *args, int64_t from, int64_t end) {
    return from >= 0 && end >= from && end <= args->id_count && end - from <= IDM_LONGEST_BAG;
}

/* Imports the entries lane, lane + lanes, ... of a bag. Returns whether they are good. */
IDM_INLINE bool idm_import_bag(const idm_import_args *args, idm_feature_rule rule, idm_bag_copy c,
                               int64_t lane, int64_t lanes) {
    const uint64_t last = (uint64_t)rule.rows - 1;
    uint64_t signs = 0;
    int64_t *out = args->out_ids + c.to;
    for (int64_t i = lane; args->ids64 && i < c.count; i += lanes)
        signs |= idm_id_fault(out[i] = args->ids64[c.from + i], last);
    for (int64_t i = lane; args->ids32 && i < c.count; i += lanes)
        signs |= idm_id_fault(out[i] = args->ids32[c.from + i], last);
    bool good = signs >> 63 == 0 || rule.rows == 0;
    if (!args->weights) return good;
    const float *weights = args->weights + c.from;
    for (int64_t i = lane; i < c.count; i += lanes) {
        const float weight = rule.weighted ? weights[i] : 1.0f;
        args->out_weights[c.to + i] = weight;
        good &= (idm_float_bits(weight) & 0x7f800000u) != 0x7f800000u;
    }
    if (lane == 0)
        args->factors[c.bag] =
            rule.weighted ? idm_largest_factor(rule.pooling, weights, c.count) : 1.0f;
    return good;
}

#endif
