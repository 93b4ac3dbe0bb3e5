/* From a config and its data to the tables and the workload that a plan is made for. */
#ifndef IDM_SURVEY_SURVEY_H
#define IDM_SURVEY_SURVEY_H

#include "data/data.h"
#include "plan/workload.h"

/* Fills in the arrays, which have the config's counts, and returns the spec that uses them. */
idm_embedding_spec idm_spec_of_config(const idm_config *config, idm_table_spec *tables,
                                      idm_feature_spec *features);

/* Local: with synthetic ids by their law, and others from a bounded sample of `data`. If that is
 * NULL, they are assumed. `sampled` receives how many samples were read. Release it either way. */
IDM_NODISCARD idm_status idm_survey(const idm_config *config, idm_data *data,
                                    const idm_embedding_spec *spec, idm_partition partition,
                                    idm_workload *workload, int64_t *sampled, idm_error *error);

#endif
