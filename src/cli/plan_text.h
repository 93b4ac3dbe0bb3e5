/* Prints a plan for `idembed plan`, as tables or as JSON. */
#ifndef IDM_CLI_PLAN_TEXT_H
#define IDM_CLI_PLAN_TEXT_H

#include "tools/plan_preview.h"

IDM_NODISCARD idm_status idm_plan_print(const idm_plan_preview *report, bool json,
                                        idm_error *error);

#endif
