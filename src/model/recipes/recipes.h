/* The models that a config's model.type can name. */
#ifndef IDM_MODEL_RECIPES_RECIPES_H
#define IDM_MODEL_RECIPES_RECIPES_H

#include "model/graph.h"

idm_recipe idm_dlrm, idm_dcnv2;

static inline idm_recipe *idm_recipe_of(idm_model_type type) {
    idm_recipe *const recipes[] = {[IDM_MODEL_DLRM] = idm_dlrm, [IDM_MODEL_DCNV2] = idm_dcnv2};
    return recipes[type];
}

#endif
