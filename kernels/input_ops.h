/* The op that checks a caller's bags and brings them into the order that pooling reads.
 *
 * A bag is one feature of one sample. In sample-major order it has the number
 * sample * features + feature, and in feature-major order feature * samples + sample. Pointers lead
 * to backend memory. */
#ifndef IDM_KERNELS_INPUT_OPS_H
#define IDM_KERNELS_INPUT_OPS_H

#include "kernels/common/pooling.h"

typedef struct idm_backend idm_backend;

/* A bag's length travels in 32 bits. */
#define IDM_LONGEST_BAG ((int64_t)UINT32_MAX)

typedef struct idm_feature_rule {
    int64_t rows; /* of its table, or 0 if any id will do */
    idm_reduction pooling;
    bool weighted;
} idm_feature_rule;

/* Copies bags into sample-major order. The caller's values may be anything: the op stays inside its
 * arrays, and `fault` receives 1 if a value is bad, or else 0. These are bad: a length that is
 * negative or above IDM_LONGEST_BAG, bounds that do not run from 0 to id_count, an id that names no
 * row, and a weighted feature's weight that is not finite. */
typedef struct idm_import_args {
    int64_t samples, features, id_count;
    const idm_feature_rule *rules;
    const int64_t *offsets;   /* sample-major; one of these three is set */
    const int32_t *lengths32; /* feature-major */
    const int64_t *lengths64; /* feature-major */
    const int64_t *ids64;     /* one of these two is set */
    const int32_t *ids32;
    const float *weights; /* if set, so are out_weights and factors */

    int64_t *out_offsets, *out_ids;
    uint32_t *out_lengths; /* may be NULL */
    float *out_weights;
    float *factors;  /* by bag: idm_largest_factor, or 1 for an unweighted feature */
    int64_t *starts; /* may be NULL; with lengths, it receives their offsets, feature-major */
    uint32_t *fault;
} idm_import_args;

typedef struct idm_input_ops {
    /* The scratch for importing this many bags, which is enough for their `offsets` op too. */
    int64_t (*scratch)(idm_backend *backend, int64_t samples, int64_t features);
    void (*import_bags)(idm_backend *backend, const idm_import_args *args, void *scratch);
} idm_input_ops;

#endif
