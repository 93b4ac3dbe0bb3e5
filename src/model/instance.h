/* The fields of a model, which only the files of this folder use. */
#ifndef IDM_MODEL_INSTANCE_H
#define IDM_MODEL_INSTANCE_H

#include "model/executor.h"

struct idm_model {
    idm_graph *graph;
    idm_executor executor;
    idm_model_parameter *parameters;
    int64_t parameter_count, trained_count;     /* the constants come last */
    idm_digest_args full_digests, last_digests; /* of a full batch, and of an epoch's last */
    int64_t last_samples;
};

#endif
