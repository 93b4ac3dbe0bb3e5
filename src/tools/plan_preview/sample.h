/* Estimates the tables' workload from the start of the training data. */
#ifndef IDM_TOOLS_PLAN_PREVIEW_SAMPLE_H
#define IDM_TOOLS_PLAN_PREVIEW_SAMPLE_H

#include "config/config.h"
#include "plan/workload.h"

/* `*sampled` receives the number of samples read. If a file is absent, it warns and reads none. */
IDM_NODISCARD idm_status idm_survey_start_of_data(const idm_config *config,
                                                  const idm_embedding_spec *spec, int ranks,
                                                  bool on_gpus, void (*warn)(const char *),
                                                  idm_workload *workload, int64_t *sampled,
                                                  idm_error *error);

#endif
