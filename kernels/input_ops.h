/* The ops that check a caller's bags and bring them into the order that pooling reads.
 *
 * A bag is one feature of one sample. In sample-major order it has the number
 * sample * features + feature, and in feature-major order feature * samples + sample. Pointers lead
 * to backend memory. The caller's values may be anything: no op then reads or writes outside its
 * arrays, and `fault` receives 1 if a value is bad, or else 0. */
#ifndef IDM_KERNELS_INPUT_OPS_H
#define IDM_KERNELS_INPUT_OPS_H

#include "kernels/common/pooling.h"

typedef struct idm_backend idm_backend;

/* Reads every bag's length from one of three arrays. A length that is negative or above `longest`
 * is a fault, and is written as 0. */
typedef struct idm_lengths_args {
    int64_t samples, features, longest;
    const int32_t *lengths32; /* feature-major */
    const int64_t *lengths64; /* feature-major */
    const int64_t *offsets;   /* sample-major */
    uint32_t *by_sample;
    uint32_t *by_feature; /* may be NULL */
    uint32_t *fault;
} idm_lengths_args;

/* Where each bag's entries lie, in the caller's order and in sample-major order. */
typedef struct idm_bag_order {
    int64_t samples, features, id_count;
    const int64_t *starts; /* of the caller's bags, and last their total */
    bool feature_major;    /* the order of `starts`; if not, `offsets` has the same values */
    const int64_t *offsets;
} idm_bag_order;

typedef struct idm_feature_rule {
    int64_t rows; /* of its table */
    idm_reduction pooling;
    bool weighted;
} idm_feature_rule;

/* Copies ids and weights into sample-major order. These are faults: bounds that do not rise from 0
 * to id_count, a bag above `longest`, an id that names no row, and a weighted feature's weight that
 * is not finite. */
typedef struct idm_import_args {
    idm_bag_order order;
    int64_t longest;
    const idm_feature_rule *rules;
    const int64_t *ids64; /* one of these two is set */
    const int32_t *ids32;
    const float *weights; /* if set, so are out_weights and factors */
    int64_t *out_ids;
    float *out_weights;
    float *factors; /* by bag, sample-major: idm_largest_factor, or 1 for an unweighted feature */
    uint32_t *fault;
} idm_import_args;

/* Cuts each bag into `slots` bags of one id or none, and writes their bags * slots + 1 offsets. */
typedef struct idm_split_args {
    const int64_t *offsets;
    int64_t bags, slots;
    int64_t *out;
} idm_split_args;

/* Copies a vector of `dim` floats for each id between the caller's order and sample-major order.
 * With `slots`, the second has room for that many vectors for every bag. */
typedef struct idm_entries_args {
    idm_bag_order order;
    int64_t dim, slots;
    float *callers, *by_sample;
    bool to_caller;
} idm_entries_args;

typedef struct idm_input_ops {
    /* The scratch that the embedding family's `offsets` needs for this many lengths. */
    int64_t (*offsets_scratch)(idm_backend *backend, int64_t count);
    void (*lengths)(idm_backend *backend, const idm_lengths_args *args);
    void (*import_bags)(idm_backend *backend, const idm_import_args *args);
    void (*split_bags)(idm_backend *backend, const idm_split_args *args);
    void (*copy_entries)(idm_backend *backend, const idm_entries_args *args);
} idm_input_ops;

#endif
