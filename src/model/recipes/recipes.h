/* The models that a config's model.type can name, and the parts that they share. */
#ifndef IDM_MODEL_RECIPES_RECIPES_H
#define IDM_MODEL_RECIPES_RECIPES_H

#include "model/graph.h"

idm_recipe idm_dlrm, idm_dcnv2, idm_deepfm, idm_mlp;

static inline idm_recipe *idm_recipe_of(idm_model_type type) {
    idm_recipe *const recipes[] = {[IDM_MODEL_DLRM] = idm_dlrm,
                                   [IDM_MODEL_DCNV2] = idm_dcnv2,
                                   [IDM_MODEL_DEEPFM] = idm_deepfm,
                                   [IDM_MODEL_MLP] = idm_mlp};
    return recipes[type];
}

/* The bottom MLP's output, if the config has one, and then a vector for each feature, with
 * attention applied. Unless `dim` is 0, a linear layer brings each narrower feature to that width.
 */
idm_value idm_vectors(idm_graph *graph, const idm_config *config, int64_t dim);

/* `vectors`, and then the numeric columns if there is no bottom MLP to read them. */
idm_value idm_with_numbers(idm_graph *graph, const idm_config *config, idm_value vectors);

/* The layers from `input` to an output for each task: one trunk or the experts, and any towers. */
idm_value idm_top(idm_graph *graph, const idm_config *config, idm_value input);

#endif
