/* Compares two runs or two checkpoints bit for bit, in one process. */
#ifndef IDM_TOOLS_DIFF_H
#define IDM_TOOLS_DIFF_H

#include <jansson.h>
#include <stdbool.h>

#include "idembed/status.h"

/* `a` and `b` are run directories or checkpoint files. The report is that of `idembed diff --json`,
 * for the caller to release. Files that cannot be read or compared give IDM_ERR_DATA. */
IDM_NODISCARD idm_status idm_diff_runs(const char *a, const char *b, json_t **report,
                                       idm_error *error);

/* Gives the summary alone, as a string for the caller to release, or NULL if nothing differs. It
 * reads the logs up to their first difference, and the checkpoints' values only if there is none.
 */
IDM_NODISCARD idm_status idm_diff_first_difference(const char *const runs[2],
                                                   const char *const names[2], json_t **words,
                                                   idm_error *error);

static inline bool idm_diff_is_equal(const json_t *report) {
    return json_is_true(json_object_get(report, "equal"));
}

/* Says where the runs first differ, as "step 3, pooled". It may hold a tensor's name. */
static inline const char *idm_diff_summary(const json_t *report) {
    return json_string_value(json_object_get(report, "summary"));
}

/* Returns the key under which a report has side 0 or 1. */
static inline const char *idm_diff_side(int side) { return side ? "b" : "a"; }

#endif
