#include "train/saved_run.h"

#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"

/* NULL unless the metadata has a JSON object under `key`. */
static json_t *object_at(const idm_checkpoint_file *checkpoint, const char *key) {
    const char *text = idm_checkpoint_text(checkpoint, key);
    json_t *json = text ? json_loads(text, 0, NULL) : NULL;
    if (json_is_object(json)) return json;
    json_decref(json);
    return NULL;
}

json_t *idm_saved_settings(const idm_checkpoint_file *checkpoint) {
    if (idm_checkpoint_format(checkpoint) == 0) return NULL;
    json_t *settings = object_at(checkpoint, IDM_CONFIG_KEY);
    if (idm_checkpoint_format(checkpoint) != 1 ||
        json_object_set_new(json_object_get(settings, "data"), "spelling", json_string("exact")) ==
            0)
        return settings;
    json_decref(settings);
    return NULL;
}

idm_spelling idm_spelling_in(const json_t *settings, const json_t *feature) {
    const json_t *word = json_object_get(feature, "spelling");
    if (!word) word = json_object_get(json_object_get(settings, "data"), "spelling");
    return json_is_string(word) && !strcmp(json_string_value(word), "exact")
               ? IDM_SPELLING_EXACT
               : IDM_SPELLING_CANONICAL;
}

void idm_forget_reading(json_t *settings) {
    json_t *features = json_object_get(settings, "features");
    for (size_t i = 0; i < json_array_size(features); i++) {
        json_object_del(json_array_get(features, i), "separator");
        json_object_del(json_array_get(features, i), "spelling");
    }
    json_object_del(json_object_get(settings, "data"), "spelling");
}

char *idm_summary_beside(const char *checkpoint) {
    char *copy = strdup(checkpoint);
    char *path = copy ? idm_format("%s/run.json", dirname(copy)) : NULL;
    free(copy);
    return path;
}

/* A run.json that is missing, damaged or of another run is no fault of the checkpoint. */
static void read_summary(idm_saved_run *run, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return;
    json_t *summary = json_load_file(path, 0, NULL);
    const char *ours = idm_checkpoint_text(run->checkpoint, IDM_DATA_DIGEST_KEY),
               *theirs = json_string_value(json_object_get(summary, IDM_DATA_DIGEST_KEY));
    if (ours && theirs && !strcmp(ours, theirs) &&
        idm_config_load(path, NULL, 0, &run->config, NULL) == IDM_OK)
        run->summary = json_incref(summary);
    json_decref(summary);
}

idm_status idm_saved_run_open(idm_saved_run *run, const char *checkpoint, idm_error *error) {
    IDM_TRY(idm_checkpoint_open(checkpoint, &run->checkpoint, error));
    run->settings = idm_saved_settings(run->checkpoint);
    if (!run->settings) return IDM_OK;
    run->splits = object_at(run->checkpoint, IDM_SPLITS_KEY);
    char *path = idm_summary_beside(checkpoint);
    if (!path) return idm_out_of_memory(error, "paths");
    read_summary(run, path);
    free(path);
    return IDM_OK;
}

void idm_saved_run_close(idm_saved_run *run) {
    idm_config_destroy(run->config);
    json_decref(run->summary);
    json_decref(run->splits);
    json_decref(run->settings);
    idm_checkpoint_close(run->checkpoint);
    *run = (idm_saved_run){0};
}

bool idm_saved_split_is(const idm_saved_run *run, idm_split split, uint64_t digest) {
    const json_t *saved = json_object_get(run->splits, idm_split_name(split));
    const char *text = json_string_value(json_object_get(saved, "digest"));
    return text && !strcmp(text, idm_digest_as_text(digest).text);
}
