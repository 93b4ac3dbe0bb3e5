/* The flags of init that stand for keys under `data`, and have those keys' names. */
#ifndef IDM_TOOLS_DRAFT_FLAGS_H
#define IDM_TOOLS_DRAFT_FLAGS_H

#include "config/arena.h"
#include "config/config.h"
#include "tools/draft.h"

/* Checks the flags as a config's keys are checked, and sets those keys and the tasks of `config`.
 * Every task is one of bce so far. */
IDM_NODISCARD idm_status idm_apply_reading_flags(const idm_draft_request *flags, idm_config *config,
                                                 idm_arena **arena, idm_error *error);

#endif
