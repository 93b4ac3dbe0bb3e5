/* DCNv2's low-rank cross network, in place of the dot interaction: x = x0 * (W V x + b) + x. Each
 * cross layer is two of the model's linear layers. */
#ifndef IDM_MODEL_CROSS_H
#define IDM_MODEL_CROSS_H

#include "model/layers.h"

IDM_INLINE bool idm_has_cross_network(const idm_dlrm *model) {
    return model->first_top > model->bottom_count;
}

/* Adds the layers from the interaction's vectors to its output. */
void idm_cross_build(idm_dlrm *model, int64_t layers, int64_t rank);

void idm_cross_forward(idm_dlrm *model);

/* From `interaction_gradient`, which it overwrites, to the gradient of the vectors. */
void idm_cross_backward(idm_dlrm *model);

#endif
