/* How the tables see a config's features. They pool each bag into one vector, but attention needs a
 * history's vectors one by one. So a history becomes max_length features of the tables, in its own
 * place, each with one id or none. */
#ifndef IDM_MODEL_BAGS_H
#define IDM_MODEL_BAGS_H

#include "data/batch.h"

/* Call it once after each read. It rewrites the batch's offsets as those of the tables' features,
 * and fills in its lengths. */
void idm_split_histories(idm_batch *batch, const idm_config *config);

#endif
