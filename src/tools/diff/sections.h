/* The sections of a diff's report, which docs/reference/studies.md describes. Each function
 * compares A, at index 0, with B; either may be NULL, for a run that lacks the file. */
#ifndef IDM_TOOLS_DIFF_SECTIONS_H
#define IDM_TOOLS_DIFF_SECTIONS_H

#include "base/error.h"
#include "checkpoint/reader.h"
#include "config/settings.h"
#include "tools/diff.h"
#include "tools/json.h"
#include "tools/run_files.h"

/* Turns Jansson's failure to build a value into an error. */
static inline idm_status idm_diff_built(bool built, idm_error *error) {
    return built ? IDM_OK : idm_out_of_memory(error, "the comparison");
}

/* Compares the traces or the metrics. Unless `to_the_end`, it stops at the first difference. */
IDM_NODISCARD idm_status idm_diff_logs(const idm_run_files runs[2], idm_run_file log,
                                       bool to_the_end, json_t **section, idm_error *error);

IDM_NODISCARD idm_status idm_diff_tensors(idm_reader *const files[2], json_t **section,
                                          idm_error *error);

/* Adds an entry to `list` for each keyed table of both files whose keys or weights differ. */
IDM_NODISCARD idm_status idm_diff_keys(idm_reader *const files[2], json_t *list, idm_error *error);

/* Lists what differs in two runs' run.json and in their checkpoints' metadata. */
IDM_NODISCARD idm_status idm_diff_settings(const idm_run_files runs[2], idm_reader *const files[2],
                                           json_t **section, idm_error *error);

/* Whether two checkpoints' metadata is the same, apart from the checksums. */
bool idm_diff_same_metadata(idm_reader *const files[2]);

#endif
