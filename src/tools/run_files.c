#include "tools/run_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/files.h"
#include "train/saved_run.h"

static const char *const names[IDM_RUN_FILE_COUNT] = {
    "checkpoint.safetensors", "metrics.jsonl", "trace.jsonl", "run.json", ".lock",
    IDM_PREDICTIONS_NAME};

const char *const idm_provenance_keys[] = {
    "nondeterministic", "data_digest", "parent", "parent_step",
    "numerics_version", "version",     NULL};

idm_status idm_find_run_files(const char *directory, idm_run_files *files, idm_error *error) {
    for (int file = 0; file < IDM_RUN_FILE_COUNT; file++) {
        char *path = files->paths[file] = idm_format("%s/%s", directory, names[file]);
        if (!path) return idm_out_of_memory(error, "paths");
        struct stat info;
        if (stat(path, &info) == 0) {
            if (S_ISREG(info.st_mode)) continue;
            return idm_fail(error, IDM_ERR_DATA, "%s: not a regular file", path);
        }
        if (errno != ENOENT)
            return idm_fail(error, IDM_ERR_DATA, "%s: cannot open: %s", path, strerror(errno));
        free(path);
        files->paths[file] = NULL;
    }
    return IDM_OK;
}

void idm_release_run_files(idm_run_files *files) {
    for (int file = 0; file < IDM_RUN_FILE_COUNT; file++) free(files->paths[file]);
}

idm_status idm_read_run_summary(const idm_run_files *files, bool may_be_torn, json_t **summary,
                                idm_error *error) {
    const char *path = files->paths[IDM_SUMMARY_FILE];
    json_error_t problem = {0};
    *summary = path ? json_load_file(path, 0, &problem) : NULL;
    if (!path || json_is_object(json_object_get(*summary, "config"))) return IDM_OK;
    if (may_be_torn && !*summary && json_error_code(&problem) == json_error_premature_end_of_input)
        return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: not the summary of a run: %s", path,
                    *summary ? "it has no config" : problem.text);
}

idm_status idm_find_own_config(const char *run, const char *command, char **path,
                               idm_error *error) {
    char *checkpoint = idm_checkpoint_in(run);
    *path = checkpoint ? idm_summary_beside(checkpoint) : NULL;
    idm_saved_run saved = {0};
    idm_status status =
        *path ? idm_saved_run_open(&saved, checkpoint, error) : idm_out_of_memory(error, "paths");
    if (status == IDM_ERR_DATA)
        idm_describe(error, "%s; %s needs a RUN, or a CONFIG and a RUN", error->message, command);
    if (status == IDM_OK && !saved.config)
        status = idm_fail(error, IDM_ERR_INVALID,
                          "%s is missing, damaged or of another run than %s; name the config "
                          "too: idembed %s CONFIG RUN",
                          *path, checkpoint, command);
    idm_saved_run_close(&saved);
    free(checkpoint);
    return status;
}

static idm_status digest_file(const char *path, XXH3_state_t *state, idm_error *error) {
    char bytes[1 << 16];
    FILE *file = fopen(path, "rbe");
    XXH3_64bits_reset(state);
    for (size_t got = 0; file && (got = fread(bytes, 1, sizeof bytes, file)) > 0;)
        XXH3_64bits_update(state, bytes, got);
    const idm_status status =
        file && !ferror(file)
            ? IDM_OK
            : idm_fail(error, IDM_ERR_IO, "%s: cannot read it back: %s", path, strerror(errno));
    if (file) fclose(file);
    return status;
}

idm_status idm_digest_run_file(const char *directory, idm_run_file file, uint64_t *digest,
                               idm_error *error) {
    char *path = idm_format("%s/%s", directory, names[file]);
    XXH3_state_t *state = XXH3_createState();
    const idm_status status =
        path && state ? digest_file(path, state, error) : idm_out_of_memory(error, "a digest");
    *digest = status == IDM_OK ? XXH3_64bits_digest(state) : 0;
    XXH3_freeState(state);
    free(path);
    return status;
}
