/* Finding a column that was written after the label was known. */
#ifndef IDM_TOOLS_DRAFT_LEAK_H
#define IDM_TOOLS_DRAFT_LEAK_H

#include "tools/draft/column_stats.h"

/* `*how` is NULL for an honest column, and else a constant phrase that says how it tells. */
IDM_NODISCARD idm_status idm_find_leak(const idm_column_stats *stats, const idm_profile *column,
                                       const char **how, idm_error *error);

#endif
