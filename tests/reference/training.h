/* A whole training run by docs/reference/numerics.md: one process, one thread, no shards. */
#ifndef IDM_TESTS_REFERENCE_TRAINING_H
#define IDM_TESTS_REFERENCE_TRAINING_H

#include "data/data.h"
#include "tests/reference/reference.h"

enum { REF_MAX_TABLES = 8, REF_MAX_LAYERS = 12 };

typedef struct ref_tensor {
    idm_matrix weights;
    float *state[IDM_MAX_STATES];
    float *gradient; /* of a dense tensor, from the backward pass to the update */
} ref_tensor;

typedef struct ref_model {
    const idm_config *config;
    /* fp16 and bf16 tables are held widened. A cross layer is two layers, V and W; V has
     * no bias. */
    ref_tensor tables[REF_MAX_TABLES], weights[REF_MAX_LAYERS], biases[REF_MAX_LAYERS];
    int64_t layers, steps;
} ref_model;

/* With the starting weights. */
ref_model ref_model_create(const idm_config *config);
void ref_model_release(ref_model *model);

/* Trains on a global batch, and returns its loss. */
float ref_model_step(ref_model *model, const idm_batch *batch);

#endif
