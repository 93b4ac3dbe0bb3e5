/* The JSON in a prepared file that says what was baked into it. */
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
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

/* In a portable file, `ids`, `rows` and `max_length` only say what the digests are for. */
static json_t *describe_feature(const idm_config *config, int64_t f) {
    const idm_feature_config *feature = &config->features[f];
    const idm_table_config *table = &config->tables[feature->table];
    return json_pack("{ss ss ss* so* so*}", "column", feature->column, "ids",
                     idm_id_mapping_names[feature->ids], "weights", feature->weights, "rows",
                     table->keyed ? NULL : json_integer(table->rows), "max_length",
                     feature->max_length ? json_integer(feature->max_length) : NULL);
}

static json_t *describe_tasks(const idm_config *config) {
    json_t *text = json_string("");
    for (int64_t t = 0; t < config->task_count && text; t++) {
        json_t *longer =
            json_sprintf("%s%s%s (%s)", json_string_value(text), t > 0 ? ", " : "",
                         config->tasks[t].label, idm_loss_names[config->tasks[t].loss]);
        json_decref(text);
        text = longer;
    }
    return text;
}

static json_t *describe_columns(const idm_config *config) {
    const idm_data_config *data = &config->data;
    const bool plain = idm_has_label_bit(config);
    json_t *json = json_pack("{so ss* ss* s[] s[]}", plain ? "label" : "tasks",
                             plain ? json_string(config->tasks->label) : describe_tasks(config),
                             "weight", data->weight, "group", data->group, "numeric", "features");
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

json_t *idm_describe_preparation(const idm_config *config, const json_t *stored, bool portable) {
    const idm_data_config *data = &config->data;
    json_t *json = describe_columns(config);
    int failures = json_object_update_new(
        json, json_pack("{so so s[] s[]}", "reading", idm_reading_of_config(config, stored),
                        "split_by", idm_names_as_json(data->split_by),
                        idm_split_name(IDM_VALIDATION), idm_split_name(IDM_TEST)));
    if (portable) failures |= json_object_set_new(json, "portable", json_true());
    /* As text, since versions of Jansson print one real in different ways. */
    if (data->validation_fraction > 0.0)
        failures |=
            json_object_set_new(json, "validation_fraction",
                                json_string(idm_real_as_text(data->validation_fraction, 17).text));
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < data->splits[split].file_count; i++)
            failures |= json_array_append_new(json_object_get(json, idm_split_name(split)),
                                              describe_entry(&data->splits[split].files[i]));
    if (!failures) return json;
    json_decref(json);
    return NULL;
}

bool idm_describes_portable(const json_t *description) {
    return json_is_true(json_object_get(description, "portable"));
}

bool idm_has_digests_for(const json_t *description, const idm_config *config) {
    json_t *ours = describe_columns(config);
    const bool same =
        json_equal(json_object_get(ours, "features"), json_object_get(description, "features"));
    json_decref(ours);
    return same;
}

double idm_prepared_validation_fraction(const json_t *description) {
    const json_t *text = json_object_get(description, "validation_fraction");
    if (!text) return 0.0;
    json_t *real =
        json_is_string(text) ? json_loads(json_string_value(text), JSON_DECODE_ANY, NULL) : NULL;
    const double fraction = json_is_real(real) ? json_real_value(real) : (double)NAN;
    json_decref(real);
    return fraction;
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

static idm_status compare_field(size_t f, const char *field, const json_t *ours,
                                const json_t *theirs, const char *path, idm_error *error) {
    char key[64];
    snprintf(key, sizeof key, "features.%zu.%s", f, field);
    return compare(key, json_object_get(ours, field), json_object_get(theirs, field), path, error);
}

static idm_status compare_feature(const idm_config *config, size_t f, const json_t *ours,
                                  const json_t *description, const char *path, idm_error *error) {
    const json_t *theirs = json_array_get(json_object_get(description, "features"), f);
    const bool portable = idm_describes_portable(description);
    IDM_TRY(compare_field(f, "column", ours, theirs, path, error));
    /* Under the exact spelling, `ids` decided whether a word such as NA is an id. */
    if (!portable || idm_reading_is_exact(json_object_get(description, "reading"), (int64_t)f))
        IDM_TRY(compare_field(f, "ids", ours, theirs, path, error));
    IDM_TRY(compare_field(f, "weights", ours, theirs, path, error));
    if (portable) return IDM_OK;
    IDM_TRY(compare_field(f, "max_length", ours, theirs, path, error));
    char key[IDM_MESSAGE_SIZE];
    snprintf(key, sizeof key, "tables.%s.rows", config->tables[config->features[f].table].name);
    return compare(key, json_object_get(ours, "rows"), json_object_get(theirs, "rows"), path,
                   error);
}

static idm_status compare_all(const idm_config *config, const json_t *ours, const json_t *theirs,
                              const char *path, idm_error *error) {
    static const char *const keys[][2] = {{"tasks", "tasks"},
                                          {"data.label", "label"},
                                          {"data.weight", "weight"},
                                          {"data.group", "group"}};
    for (int64_t i = 0; i < IDM_COUNT_OF(keys); i++)
        IDM_TRY(compare(keys[i][0], json_object_get(ours, keys[i][1]),
                        json_object_get(theirs, keys[i][1]), path, error));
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
        IDM_TRY(compare_feature(config, f, json_array_get(a, f), theirs, path, error));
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
