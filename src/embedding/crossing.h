/* The sums over a row's columns, for tables whose column slices need them; see slice_ops.h. Each
 * costs one all-to-all of one value per distinct row and pair of slices. */
#ifndef IDM_EMBEDDING_CROSSING_H
#define IDM_EMBEDDING_CROSSING_H

#include "embedding/routes.h"

typedef struct idm_crossing idm_crossing;

/* For this rank's slices, of which there may be none. NULL if memory runs out. */
idm_crossing *idm_crossing_create(idm_route_context *context, const idm_route_features *own);

/* The steps, in order. `bags` are those of the whole global batch, with room in `terms`. */
void idm_crossing_reserve(idm_crossing *self, const idm_bags *bags);
void idm_crossing_group(idm_crossing *self, const idm_bags *bags, const idm_terms *terms);

/* After a wait: makes room, and raises `bytes` to what one sum will move. */
void idm_crossing_arrange(idm_crossing *self, int64_t *bytes);

/* Collective: gives the rows in the bags the norms that pooling reads. */
IDM_NODISCARD idm_status idm_crossing_share_norms(idm_crossing *self, idm_error *error);

/* Collective: as idm_update_from_bags, for packed gradients. */
IDM_NODISCARD idm_status idm_crossing_update(idm_crossing *self, const idm_bags *bags,
                                             const idm_terms *terms, const float *gradient,
                                             const idm_update *update, idm_error *error);

#endif
