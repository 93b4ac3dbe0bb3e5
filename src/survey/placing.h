/* Chooses the ranks of a config's tables, from the config, its data and the ranks' memory. Rank 0
 * plans for all. The collective functions give one status on all ranks. */
#ifndef IDM_SURVEY_PLACING_H
#define IDM_SURVEY_PLACING_H

#include <jansson.h>

#include "data/data.h"
#include "idembed/context.h"
#include "idembed/trainer.h"

typedef struct idm_placing idm_placing;

/* Collective, and before the data is read: refuses a `sharding` or `plan` option that cannot work
 * on any data. The context and the config must outlive the result. Destroy it even if this fails.
 */
IDM_NODISCARD idm_status idm_placing_create(const idm_context *context, const idm_config *config,
                                            const idm_trainer_options *options, idm_placing **out,
                                            idm_error *error);
void idm_placing_destroy(idm_placing *placing);

/* Collective: chooses the plan for global batches of at most `batch` samples, unless a file gave
 * it, and checks that it fits. */
IDM_NODISCARD idm_status idm_placing_choose(idm_placing *placing, idm_data *data, int64_t batch,
                                            idm_error *error);

/* The chosen plan: one placement for each table, or as a plan file has them (NULL without memory).
 */
const idm_placement *idm_placing_plan(const idm_placing *placing);
json_t *idm_placing_to_json(const idm_placing *placing);

#endif
