/* Plans as JSON, which people may edit. docs/reference/sharding.md has the format. */
#ifndef IDM_PLAN_FILE_H
#define IDM_PLAN_FILE_H

#include <jansson.h>

#include "base/output.h"
#include "embedding/placement.h"

enum { IDM_PLAN_FORMAT = 1 };

/* Each table's placement under its name; NULL without memory. */
json_t *idm_plan_to_json(const idm_embedding_spec *spec, const idm_placement *plan);

/* Writes the plan to an open output, and finishes that. */
IDM_NODISCARD idm_status idm_plan_write(idm_output *output, const idm_embedding_spec *spec,
                                        int ranks, const idm_placement *plan, idm_error *error);

/* Fills in one placement per table. Refuses a file that is not for just these tables and ranks. */
IDM_NODISCARD idm_status idm_plan_read(const char *path, const idm_embedding_spec *spec, int ranks,
                                       idm_placement *plan, idm_error *error);

#endif
