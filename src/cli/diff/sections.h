/* The sections of a diff's report, which docs/reference/studies.md describes. Each function
 * compares A, at index 0, with B; either may be NULL, for a run that lacks the file. */
#ifndef IDM_CLI_DIFF_SECTIONS_H
#define IDM_CLI_DIFF_SECTIONS_H

#include "base/error.h"
#include "checkpoint/reader.h"
#include "config/settings.h"

/* The key of each side in a report. */
static inline const char *idm_diff_side(int side) { return side ? "b" : "a"; }

/* A report's members, with NULL or 0 for one that is null or missing. */
static inline json_t *idm_diff_part(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static inline long long idm_diff_integer(const json_t *object, const char *key) {
    return json_integer_value(idm_diff_part(object, key));
}

static inline const char *idm_diff_text(const json_t *object, const char *key) {
    return json_string_value(idm_diff_part(object, key));
}

/* For what Jansson has built, or has failed to. */
static inline idm_status idm_diff_built(bool built, idm_error *error) {
    return built ? IDM_OK : idm_out_of_memory(error, "the comparison");
}

/* Two traces, or two files of metrics. Unless `to_the_end`, it stops at the first difference. */
IDM_NODISCARD idm_status idm_diff_logs(char *const paths[2], bool to_the_end, json_t **section,
                                       idm_error *error);

IDM_NODISCARD idm_status idm_diff_tensors(idm_reader *const files[2], json_t **section,
                                          idm_error *error);

/* What differs in two run.json and in two checkpoints' metadata, as one list. */
IDM_NODISCARD idm_status idm_diff_settings(char *const summary_paths[2], idm_reader *const files[2],
                                           json_t **section, idm_error *error);

/* Whether two checkpoints' metadata is the same, apart from the checksums. */
bool idm_diff_same_metadata(idm_reader *const files[2]);

#endif
