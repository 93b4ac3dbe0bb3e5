/* The JSON in a prepared file that says what was baked into it. */
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"
#include "config/names.h"
#include "data/file_list.h"
#include "data/prepared_format.h"
#include "data/prepared_reading.h"

enum { UNKNOWN_SIZE = -1 };

/* The size of all the files of an entry. */
static int64_t size_of_entry(const idm_file_config *entry) {
    idm_file_list files;
    bool known = idm_list_entry(IDM_FORMAT_CSV, IDM_TEST, entry, &files, NULL) == IDM_OK;
    int64_t size = 0;
    for (int64_t i = 0; i < files.count && known; i++) {
        struct stat info;
        known = stat(files.items[i].path, &info) == 0 && S_ISREG(info.st_mode);
        if (known) size += info.st_size;
    }
    idm_file_list_release(&files);
    return known ? size : UNKNOWN_SIZE;
}

/* Without the directory, so that the bytes do not depend on where the work was done. */
static json_t *describe_entry(const idm_file_config *entry) {
    char *path = strdup(entry->path);
    if (!path) return NULL;
    json_t *json = json_pack("{so s[II] sI}", "name", idm_path_as_json(basename(path)), "rows",
                             (json_int_t)entry->from, (json_int_t)entry->to, "bytes",
                             (json_int_t)size_of_entry(entry));
    free(path);
    return json;
}

static json_t *describe_feature(const idm_config *config, int64_t f) {
    const idm_feature_config *feature = &config->features[f];
    return json_pack("{ss ss ss* sI}", "column", feature->column, "ids",
                     idm_id_mapping_names[feature->ids], "weights", feature->weights, "rows",
                     (json_int_t)config->tables[feature->table].rows);
}

static json_t *describe_columns(const idm_config *config) {
    const idm_data_config *data = &config->data;
    json_t *json = json_pack("{ss s[] s[]}", "label", data->label, "numeric", "features");
    int failures = 0;
    for (int64_t c = 0; c < data->numeric_count; c++)
        failures |=
            json_array_append_new(json_object_get(json, "numeric"), json_string(data->numeric[c]));
    for (int64_t f = 0; f < config->feature_count; f++)
        failures |=
            json_array_append_new(json_object_get(json, "features"), describe_feature(config, f));
    if (!failures) return json;
    json_decref(json);
    return NULL;
}

json_t *idm_describe_preparation(const idm_config *config, const json_t *stored) {
    const idm_data_config *data = &config->data;
    json_t *json = describe_columns(config);
    int failures = json_object_update_new(
        json, json_pack("{so so s[] s[]}", "reading", idm_reading_of_config(config, stored),
                        "split_by", idm_names_as_json(data->split_by),
                        idm_split_name(IDM_VALIDATION), idm_split_name(IDM_TEST)));
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < data->splits[split].file_count; i++)
            failures |= json_array_append_new(json_object_get(json, idm_split_name(split)),
                                              describe_entry(&data->splits[split].files[i]));
    if (!failures) return json;
    json_decref(json);
    return NULL;
}

typedef struct words {
    char text[IDM_MESSAGE_SIZE / 4];
} words;

static words in_words(const json_t *value) {
    words w = {"not set"};
    if (json_is_string(value)) snprintf(w.text, sizeof w.text, "%s", json_string_value(value));
    if (json_is_integer(value))
        snprintf(w.text, sizeof w.text, "%lld", (long long)json_integer_value(value));
    if (json_is_array(value))
        snprintf(w.text, sizeof w.text, "a list of %zu", json_array_size(value));
    return w;
}

/* Lists count as equal if they are as long. */
static idm_status compare(const char *key, const json_t *ours, const json_t *theirs,
                          const char *path, idm_error *error) {
    if (json_is_array(ours) && json_is_array(theirs)
            ? json_array_size(ours) == json_array_size(theirs)
            : (!ours && !theirs) || json_equal(ours, theirs))
        return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s is %s, but %s was prepared with %s; change it back, or prepare the data "
                    "again",
                    key, in_words(ours).text, path, theirs ? in_words(theirs).text : "none");
}

static idm_status compare_feature(const idm_config *config, size_t f, const json_t *ours,
                                  const json_t *theirs, const char *path, idm_error *error) {
    static const char *const fields[] = {"column", "ids", "weights"};
    char key[IDM_MESSAGE_SIZE];
    for (int64_t i = 0; i < IDM_COUNT_OF(fields); i++) {
        snprintf(key, sizeof key, "features.%zu.%s", f, fields[i]);
        IDM_TRY(compare(key, json_object_get(ours, fields[i]), json_object_get(theirs, fields[i]),
                        path, error));
    }
    snprintf(key, sizeof key, "tables.%s.rows", config->tables[config->features[f].table].name);
    return compare(key, json_object_get(ours, "rows"), json_object_get(theirs, "rows"), path,
                   error);
}

static idm_status compare_all(const idm_config *config, const json_t *ours, const json_t *theirs,
                              const char *path, idm_error *error) {
    IDM_TRY(compare("data.label", json_object_get(ours, "label"), json_object_get(theirs, "label"),
                    path, error));
    const json_t *a = json_object_get(ours, "numeric"), *b = json_object_get(theirs, "numeric");
    IDM_TRY(compare("data.numeric", a, b, path, error));
    for (size_t c = 0; c < json_array_size(a); c++) {
        char key[48];
        snprintf(key, sizeof key, "data.numeric.%zu", c);
        IDM_TRY(compare(key, json_array_get(a, c), json_array_get(b, c), path, error));
    }
    a = json_object_get(ours, "features");
    b = json_object_get(theirs, "features");
    IDM_TRY(compare("features", a, b, path, error));
    for (size_t f = 0; f < json_array_size(a); f++)
        IDM_TRY(
            compare_feature(config, f, json_array_get(a, f), json_array_get(b, f), path, error));
    return IDM_OK;
}

idm_status idm_check_preparation(const json_t *description, const idm_config *config,
                                 const char *path, idm_error *error) {
    json_t *ours = describe_columns(config);
    const idm_status status = ours ? compare_all(config, ours, description, path, error)
                                   : idm_out_of_memory(error, "the config");
    json_decref(ours);
    return status;
}

bool idm_was_prepared_from(const json_t *description, const idm_config *config, idm_split split) {
    const idm_split_config *named = &config->data.splits[split];
    const json_t *entries = json_object_get(description, idm_split_name(split));
    bool same = (int64_t)json_array_size(entries) == named->file_count;
    for (int64_t i = 0; i < named->file_count && same; i++) {
        json_t *ours = describe_entry(&named->files[i]);
        const json_t *theirs = json_array_get(entries, (size_t)i);
        /* The text may be gone by now, and format 1 has no size for a glob. */
        if (json_integer_value(json_object_get(ours, "bytes")) == UNKNOWN_SIZE ||
            json_integer_value(json_object_get(theirs, "bytes")) == UNKNOWN_SIZE)
            json_object_set(ours, "bytes", json_object_get(theirs, "bytes"));
        same = json_equal(ours, theirs);
        json_decref(ours);
    }
    return same;
}
