#include "serving/stored_config.h"

#include <stdlib.h>

#include "base/choice.h"
#include "base/error.h"
#include "base/files.h"
#include "config/arena.h"
#include "idembed/version.h"

/* A name for the label that no input has. */
static json_t *unused_name(const char *settings) {
    for (int i = 0;; i++) {
        json_t *name = json_sprintf("label%d", i);
        if (!name || !strstr(settings, json_string_value(name))) return name;
        json_decref(name);
    }
}

/* Adds what a config must have and a checkpoint leaves out. It gives NULL without memory. */
static char *as_config_text(const idm_saved_run *run) {
    json_t *settings = json_deep_copy(run->settings), *data = json_object_get(settings, "data");
    json_t *features = json_object_get(settings, "features");
    for (size_t i = 0; i < json_array_size(features); i++)
        json_object_del(json_array_get(features, i), "bag");
    json_t *label = unused_name(idm_checkpoint_text(run->checkpoint, IDM_CONFIG_KEY));
    int failed = json_object_update_new(
        data, json_pack("{ss ss so}", "format", "csv", "train", "unused", "label", label));
    if (json_object_get(settings, "tasks")) failed |= json_object_del(data, "label");
    char *text = failed ? NULL : json_dumps(settings, JSON_COMPACT);
    json_decref(settings);
    return text;
}

static idm_status check_metadata(const idm_saved_run *run, idm_error *error) {
    const char *path = idm_checkpoint_path(run->checkpoint);
    if (!json_is_object(json_object_get(run->settings, "data")) ||
        !idm_checkpoint_text(run->checkpoint, IDM_DATA_DIGEST_KEY))
        return idm_fail(error, IDM_ERR_DATA,
                        "%s: its metadata lacks the config or the data_digest, so it is damaged or "
                        "`idembed train` did not write it",
                        path);
    if (idm_checkpoint_number(run->checkpoint, "numerics_version") == IDM_NUMERICS_VERSION)
        return IDM_OK;
    const char *version = idm_checkpoint_text(run->checkpoint, "numerics_version");
    return idm_fail(error, IDM_ERR_DATA, "%s: has numerics version '%.40s'; this idembed has %d",
                    path, version ? version : "", IDM_NUMERICS_VERSION);
}

static idm_status parse(const idm_saved_run *run, idm_config **out, idm_error *error) {
    const char *path = idm_checkpoint_path(run->checkpoint);
    char *text = as_config_text(run);
    if (!text) return idm_out_of_memory(error, "the config");
    idm_error why;
    const idm_status status = idm_config_parse(text, "config", NULL, 0, out, &why);
    free(text);
    if (status == IDM_ERR_INVALID)
        return idm_fail(error, IDM_ERR_DATA, "%s: is damaged, or of a later idembed: %s", path,
                        why.message);
    if (status != IDM_OK) return idm_fail(error, status, "%s", why.message);
    char *place = idm_arena_format(&(*out)->arena, "%s", path);
    for (int64_t t = 0; t < (*out)->table_count; t++) (*out)->tables[t].place = place;
    return place ? IDM_OK : idm_out_of_memory(error, "the config");
}

static bool has_criteo_columns(const idm_config *config) {
    bool all = true;
    for (int64_t c = 0; c < config->data.numeric_count; c++)
        all &= idm_criteo_column(config->data.numeric[c]) >= 0;
    for (int64_t f = 0; f < config->feature_count; f++)
        all &= idm_criteo_column(config->features[f].column) >= 0;
    return all;
}

/* A checkpoint is the same for every form of its data. But the integers of Criteo's text are
 * hexadecimal, and `ids: hash` takes the remainder of those in TorchRec's files. */
static idm_status choose_format(const idm_saved_run *run, const char *word, idm_config *config,
                                bool *needs_text, idm_error *error) {
    static const char *const words[] = {"csv", "criteo", "torchrec", NULL};
    static const idm_data_format formats[] = {IDM_FORMAT_CSV, IDM_FORMAT_CRITEO,
                                              IDM_FORMAT_TORCHREC};
    int chosen = 0;
    IDM_TRY(idm_choose("format", word, words, &chosen, error));
    if (!has_criteo_columns(config)) {
        if (formats[chosen] == IDM_FORMAT_CSV) return IDM_OK;
        return idm_fail(error, IDM_ERR_INVALID,
                        "format is %s, but the model has columns that this format lacks", word);
    }
    if (word || (run->config && run->config->data.format != IDM_FORMAT_PREPARED)) {
        config->data.format = word ? formats[chosen] : run->config->data.format;
        return IDM_OK;
    }
    *needs_text = true;
    for (int64_t f = 0; f < config->feature_count; f++)
        if (config->features[f].ids != IDM_IDS_HASH)
            return idm_fail(error, IDM_ERR_INVALID, "%s: " IDM_NAME_THE_FORMAT,
                            idm_checkpoint_path(run->checkpoint));
    return IDM_OK;
}

idm_status idm_stored_config(const idm_saved_run *run, const char *format, idm_config **out,
                             bool *needs_text, idm_error *error) {
    *out = NULL;
    *needs_text = false;
    IDM_TRY(check_metadata(run, error));
    idm_status status = parse(run, out, error);
    if (status == IDM_OK) status = choose_format(run, format, *out, needs_text, error);
    if (status == IDM_OK) return IDM_OK;
    idm_config_destroy(*out);
    *out = NULL;
    return status;
}
