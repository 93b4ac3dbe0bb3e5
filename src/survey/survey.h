/* Gives the planner's own view of a config and its data, for the tools that show a plan or make one
 * for ranks that are not running. */
#ifndef IDM_SURVEY_SURVEY_H
#define IDM_SURVEY_SURVEY_H

#include <jansson.h>

#include "data/data.h"
#include "plan/workload.h"

/* Describes the config's tables, or returns false without memory. Release the spec either way. */
bool idm_spec_of_config(const idm_config *config, idm_embedding_spec *spec);
void idm_spec_release(const idm_embedding_spec *spec);

/* One placement for each table, as a plan file has them; NULL without memory. */
json_t *idm_config_plan_to_json(const idm_config *config, const idm_placement *plan);

/* The cache_bytes of each table that has some, by name; NULL without memory. */
json_t *idm_caches_to_json(const idm_config *config, const idm_placement *plan);

/* Local: estimates the workload, from the distribution of synthetic ids, and otherwise from a
 * bounded sample of `data`. If that is NULL, the ids are assumed. `sampled` receives how many
 * samples were read. Release the workload even after a failure. */
IDM_NODISCARD idm_status idm_survey(const idm_config *config, idm_data *data,
                                    const idm_embedding_spec *spec, idm_partition partition,
                                    bool on_gpus, idm_workload *workload, int64_t *sampled,
                                    idm_error *error);

#endif
