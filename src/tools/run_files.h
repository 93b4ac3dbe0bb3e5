/* Finding, reading and digesting the files in a run's directory. */
#ifndef IDM_TOOLS_RUN_FILES_H
#define IDM_TOOLS_RUN_FILES_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "idembed/status.h"

typedef enum idm_run_file {
    IDM_CHECKPOINT_FILE,
    IDM_METRICS_FILE,
    IDM_TRACE_FILE,
    IDM_SUMMARY_FILE, /* run.json */
    IDM_LOCK_FILE,
    IDM_PREDICTIONS_FILE,
    IDM_RUN_FILE_COUNT
} idm_run_file;

/* The first three files are the result, whose bytes must be the same everywhere. */
enum { IDM_RESULT_FILE_COUNT = IDM_TRACE_FILE + 1 };

/* The keys of run.json, beside "config", that can tell why two results differ; then NULL. */
extern const char *const idm_provenance_keys[];

/* Start it zeroed. A path is NULL if the run has no such file. */
typedef struct idm_run_files {
    char *paths[IDM_RUN_FILE_COUNT];
} idm_run_files;

/* Finds a run's files. Gives IDM_ERR_DATA if one of their names belongs to something that is not a
 * regular file. Release them even after a failure. */
IDM_NODISCARD idm_status idm_find_run_files(const char *directory, idm_run_files *files,
                                            idm_error *error);
void idm_release_run_files(idm_run_files *files);

static inline bool idm_has_result(const idm_run_files *files) {
    return files->paths[IDM_CHECKPOINT_FILE] || files->paths[IDM_METRICS_FILE] ||
           files->paths[IDM_TRACE_FILE];
}

/* Reads run.json, for the caller to release even after a failure. `*summary` is NULL if the run has
 * none, or if `may_be_torn` and the file ends early, as a job that is still writing leaves it. */
IDM_NODISCARD idm_status idm_read_run_summary(const idm_run_files *files, bool may_be_torn,
                                              json_t **summary, idm_error *error);

/* Finds the run.json that holds the config of `run`, which is a directory or a checkpoint. The
 * caller frees `*path` even after a failure. Messages advise on the use of `command`. */
IDM_NODISCARD idm_status idm_find_own_config(const char *run, const char *command, char **path,
                                             idm_error *error);

/* Computes the XXH3 of one file of `directory`, as `xxhsum -H3` gives it. */
IDM_NODISCARD idm_status idm_digest_run_file(const char *directory, idm_run_file file,
                                             uint64_t *digest, idm_error *error);

#endif
