/* A trained model's tables, layers and statistics. They never change, so all threads share them. */
#ifndef IDM_SERVING_WEIGHTS_H
#define IDM_SERVING_WEIGHTS_H

#include "data/transform.h"
#include "idembed/checkpoint.h"
#include "model/model.h"
#include "runtime/context.h"
#include "serving/keys.h"

typedef struct idm_served_weights {
    const idm_config *config;
    const idm_context *context;
    idm_memory memory;
    idm_shards tables; /* each is one shard */
    idm_served_keys
        *keys; /* by table; a keyed one has zeros as its row 0, and then its keys' rows */
    bool any_keyed;
    const idm_slot *slots; /* by feature */
    bool any_max;          /* some feature pools by max */
    idm_model *layers;     /* it never runs, and only lends its weights */
    idm_statistics statistics;
} idm_served_weights;

/* The config and the context must outlive the weights. Release them even if this fails. */
IDM_NODISCARD idm_status idm_served_weights_load(idm_served_weights *weights,
                                                 const idm_config *config, idm_context *context,
                                                 const idm_checkpoint_file *file, idm_error *error);
void idm_served_weights_release(idm_served_weights *weights);

#endif
