/* Sums over all of a row's columns, for tables whose column slices lie on several ranks and which
 * have max_norm or row-wise Adagrad. Each sum costs one all-to-all, of one value for each distinct
 * row and pair of slices. */
#ifndef IDM_EMBEDDING_CROSSING_H
#define IDM_EMBEDDING_CROSSING_H

#include "embedding/terms.h"

/* The state of one batch's sums. */
typedef struct idm_crossing idm_crossing;

/* For this rank's slices, of which there may be none. NULL if the workspace's memory runs out. */
idm_crossing *idm_crossing_create(idm_embedding *tables, const idm_route_features *own,
                                  idm_workspace *space);

/* Whether the forward pass needs a sum, on any rank. */
bool idm_crossing_has_max_norm(const idm_crossing *self);

/* Queues on the routing stream the counting of each slice's distinct rows. */
void idm_crossing_count(idm_crossing *self, const idm_groups *groups);

/* Once the counts have come: makes room, and raises `bytes` to what one sum will move. */
void idm_crossing_arrange(idm_crossing *self, int64_t *bytes);

/* Collective: gives the counted rows the norms that pooling reads. */
IDM_NODISCARD idm_status idm_crossing_share_norms(idm_crossing *self, idm_error *error);

/* Collective: sums the terms, as idm_sum_groups does, and updates the counted rows. */
IDM_NODISCARD idm_status idm_crossing_update(idm_crossing *self, const idm_terms *terms,
                                             const idm_bags *by_group, const idm_sources *sources,
                                             const idm_row_step *step, idm_error *error);

#endif
