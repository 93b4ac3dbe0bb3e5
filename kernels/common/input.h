/* What the CPU and the GPU do with one of a caller's bags. */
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

/* The `lengths` op for one bag. Returns whether its length is good. */
IDM_INLINE bool idm_take_length(const idm_lengths_args *args, int64_t sample, int64_t feature) {
    const int64_t bag = sample * args->features + feature,
                  theirs = feature * args->samples + sample;
    const uint64_t length = args->offsets
                                ? (uint64_t)args->offsets[bag + 1] - (uint64_t)args->offsets[bag]
                            : args->lengths32 ? (uint64_t)(int64_t)args->lengths32[theirs]
                                              : (uint64_t)args->lengths64[theirs];
    const bool good = length <= (uint64_t)args->longest;
    const uint32_t taken = good ? (uint32_t)length : 0;
    args->by_sample[bag] = taken;
    if (args->by_feature) args->by_feature[theirs] = taken;
    return good;
}

/* A bag's two bounds in the caller's arrays. */
IDM_INLINE const int64_t *idm_callers_bounds(const idm_bag_order *order, int64_t sample,
                                             int64_t feature) {
    return order->starts + (order->feature_major ? feature * order->samples + sample
                                                 : sample * order->features + feature);
}

IDM_INLINE bool idm_ends_are_good(const idm_bag_order *order) {
    return order->starts[0] == 0 &&
           order->starts[order->samples * order->features] == order->id_count;
}

/* The `import_bags` op for the entries lane, lane + lanes, ... of one bag, once the ends have been
 * found good. Returns whether they are good. */
IDM_INLINE bool idm_import_bag(const idm_import_args *args, int64_t sample, int64_t feature,
                               int64_t lane, int64_t lanes) {
    const int64_t *bounds = idm_callers_bounds(&args->order, sample, feature);
    const int64_t from = bounds[0], end = bounds[1];
    if (from < 0 || end < from || end > args->order.id_count || end - from > args->longest)
        return false;
    const int64_t bag = sample * args->order.features + feature, count = end - from;
    const int64_t to = args->order.offsets[bag];
    const idm_feature_rule rule = args->rules[feature];
    /* The sign bit of id | (last - id) is set for an id outside the table. */
    const uint64_t last = (uint64_t)rule.rows - 1;
    uint64_t signs = 0;
    int64_t *out = args->out_ids + to;
    for (int64_t i = lane; args->ids64 && i < count; i += lanes) {
        const int64_t id = out[i] = args->ids64[from + i];
        signs |= (uint64_t)id | (last - (uint64_t)id);
    }
    for (int64_t i = lane; args->ids32 && i < count; i += lanes) {
        const int64_t id = out[i] = args->ids32[from + i];
        signs |= (uint64_t)id | (last - (uint64_t)id);
    }
    bool good = signs >> 63 == 0;
    if (!args->weights) return good;
    for (int64_t i = lane; i < count; i += lanes) {
        const float weight = rule.weighted ? args->weights[from + i] : 1.0f;
        args->out_weights[to + i] = weight;
        good &= (idm_float_bits(weight) & 0x7f800000u) != 0x7f800000u;
    }
    if (lane == 0)
        args->factors[bag] =
            rule.weighted ? idm_largest_factor(rule.pooling, args->weights + from, count) : 1.0f;
    return good;
}

/* Offset `index` of the `split_bags` op. */
IDM_INLINE int64_t idm_split_offset(const idm_split_args *args, int64_t index) {
    const int64_t bag = index / args->slots, slot = index - bag * args->slots;
    return slot == 0 ? args->offsets[bag]
                     : idm_min(args->offsets[bag] + slot, args->offsets[bag + 1]);
}

/* The floats that the `copy_entries` op copies for one bag. */
typedef struct idm_entries_copy {
    float *to;
    const float *from;
    int64_t count;
} idm_entries_copy;

IDM_INLINE idm_entries_copy idm_entries_of(const idm_entries_args *args, int64_t bag) {
    const int64_t sample = bag / args->order.features;
    const int64_t *bounds =
        idm_callers_bounds(&args->order, sample, bag - sample * args->order.features);
    float *theirs = args->callers + bounds[0] * args->dim;
    float *ours =
        args->by_sample + (args->slots ? bag * args->slots : args->order.offsets[bag]) * args->dim;
    const idm_entries_copy copy = {args->to_caller ? theirs : ours, args->to_caller ? ours : theirs,
                                   (bounds[1] - bounds[0]) * args->dim};
    return copy;
}

#endif
