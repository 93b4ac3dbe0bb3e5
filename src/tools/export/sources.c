#include "tools/export/sources.h"

#include "base/alloc.h"
#include "base/files.h"
#include "data/file_list.h"
#include "data/given_files.h"
#include "serving/stored_config.h"

static bool has_text(const idm_config *config) {
    return config && idm_comes_from_text(config->data.format) &&
           config->data.format != IDM_FORMAT_PREPARED;
}

static idm_status choose_config(idm_id_source *s, const idm_export_request *request,
                                idm_error *error) {
    bool needs_text = false;
    if (request->config)
        IDM_TRY(idm_config_load(request->config, NULL, 0, &s->own, error));
    else if (request->file_count > 0 && !has_text(s->run.config))
        IDM_TRY(idm_stored_config(&s->run, "csv", &s->own, &needs_text, error));
    if (s->own || s->run.config) {
        s->reading = s->own ? *s->own : *s->run.config;
        s->config = &s->reading;
    }
    if (!request->config) return IDM_OK;
    if (!has_text(s->config))
        return idm_fail(error, IDM_ERR_INVALID, "%s: its data.format keeps no text of the ids",
                        request->config);
    const json_t *features = json_object_get(s->run.settings, "features");
    for (int64_t f = 0; f < s->config->feature_count && features; f++)
        if (s->config->features[f].spelling == IDM_SPELLING_OPEN)
            s->config->features[f].spelling =
                idm_spelling_in(s->run.settings, json_array_get(features, (size_t)f));
    return IDM_OK;
}

static idm_status use_files(idm_id_source *s, const idm_export_request *request, idm_error *error) {
    idm_data_config *data = &s->config->data;
    memset(data->splits, 0, sizeof data->splits);
    return idm_use_given_files(data, IDM_TRAIN, request->files, request->file_count, &s->files,
                               error);
}

/* A pipe that once held the run's data would only make us wait. */
static bool is_still_there(const idm_config *config, idm_error *why) {
    idm_file_list list = {0};
    bool there = idm_list_files(&config->data, &list, why) == IDM_OK;
    for (int64_t i = 0; i < list.count && there; i++) {
        there = idm_identify_file(list.items[i].path, &(idm_file_identity){0});
        if (!there) idm_describe(why, "%s is not a regular file", list.items[i].path);
    }
    idm_file_list_release(&list);
    return there;
}

static bool find_table(idm_id_source *s, const char *name) {
    for (s->table = 0; s->table < s->config->table_count; s->table++)
        if (!strcmp(s->config->tables[s->table].name, name)) return true;
    idm_describe(&s->absence, "the config has no table '%s'", name);
    return false;
}

idm_status idm_id_source_open(idm_id_source *source, const char *checkpoint,
                              const idm_export_request *request, idm_error *error) {
    IDM_TRY(idm_saved_run_open(&source->run, checkpoint, error));
    IDM_TRY(choose_config(source, request, error));
    if (request->config || request->file_count > 0) {
        if (!find_table(source, request->table))
            return idm_fail(error, IDM_ERR_INVALID, "%s", source->absence.message);
        return request->file_count > 0 ? use_files(source, request, error) : IDM_OK;
    }
    idm_config *config = source->config;
    /* Held-out samples add no row, so their files need not be there. */
    if (config)
        config->data.splits[IDM_VALIDATION] = config->data.splits[IDM_TEST] = (idm_split_config){0};
    if (!config)
        idm_describe(&source->absence, "%s has no run.json beside it", checkpoint);
    else if (!has_text(config))
        idm_describe(&source->absence, "the run's data.format keeps no text");
    else if (find_table(source, request->table) && is_still_there(config, &source->absence))
        return IDM_OK;
    source->config = NULL;
    return IDM_OK;
}

void idm_id_source_close(idm_id_source *source) {
    idm_saved_run_close(&source->run);
    idm_config_destroy(source->own);
    free(source->files);
    *source = (idm_id_source){0};
}

const char *idm_id_source_parent(const idm_id_source *source) {
    const idm_config *config = source->run.config;
    if (!config) return NULL;
    return config->train.continue_from ? config->train.continue_from : config->train.init_from;
}
