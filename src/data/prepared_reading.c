#include "data/prepared_reading.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "config/names.h"

#define SPELLING_KEY "data.spelling"
#define EXACT_SEPARATOR "|" /* the default under the exact spelling */

typedef struct dotted_key {
    char text[48];
} dotted_key;

static dotted_key feature_key(int64_t feature, const char *field) {
    dotted_key key;
    snprintf(key.text, sizeof key.text, "features.%lld.%s", (long long)feature, field);
    return key;
}

static const char *text_in(const json_t *reading, const char *key) {
    return json_string_value(json_object_get(reading, key));
}

static idm_spelling spelling_in(const json_t *reading, const char *key) {
    const char *word = text_in(reading, key);
    for (int i = 0; word && idm_spelling_names[i]; i++)
        if (!strcmp(word, idm_spelling_names[i])) return (idm_spelling)(i + 1);
    return IDM_SPELLING_OPEN;
}

/* Like the others that set a key, it returns nonzero without memory. */
static int set_spelling(json_t *reading, const char *key, idm_spelling given,
                        const json_t *stored) {
    idm_spelling spelling = given != IDM_SPELLING_OPEN ? given : spelling_in(stored, key);
    if (spelling == IDM_SPELLING_OPEN) spelling = IDM_SPELLING_CANONICAL;
    return json_object_set_new(reading, key, json_string(idm_spelling_names[spelling - 1]));
}

static int set_feature(json_t *reading, int64_t f, const idm_feature_config *feature,
                       const json_t *stored) {
    const dotted_key spelling = feature_key(f, "spelling"), key = feature_key(f, "separator");
    if (set_spelling(reading, spelling.text, feature->spelling, stored)) return -1;
    const char *separator = feature->separator ? feature->separator : text_in(stored, key.text);
    if (!separator && spelling_in(reading, spelling.text) == IDM_SPELLING_EXACT)
        separator = EXACT_SEPARATOR;
    return separator ? json_object_set_new(reading, key.text, json_string(separator)) : 0;
}

static json_t *unless_failed(json_t *json, int failures) {
    if (!failures) return json;
    json_decref(json);
    return NULL;
}

json_t *idm_names_as_json(idm_names names) {
    json_t *list = names.count > 0 ? json_array() : json_null();
    int failures = 0;
    for (int64_t i = 0; i < names.count; i++)
        failures |= json_array_append_new(list, json_string(names.items[i]));
    return unless_failed(list, failures);
}

static int set_positive(json_t *reading, const idm_config *config, int64_t task,
                        const json_t *stored) {
    dotted_key key = {"data.positive"};
    if (config->task_count > 1)
        snprintf(key.text, sizeof key.text, "tasks.%lld.positive", (long long)task);
    const idm_names positive = config->tasks[task].positive.values;
    if (positive.count > 0)
        return json_object_set_new(reading, key.text, idm_names_as_json(positive));
    json_t *theirs = json_object_get(stored, key.text);
    return theirs ? json_object_set(reading, key.text, theirs) : 0;
}

json_t *idm_reading_of_config(const idm_config *config, const json_t *stored) {
    if (!idm_comes_from_text(config->data.format) || json_is_null(stored)) return json_null();
    json_t *reading = json_object();
    int failures = set_spelling(reading, SPELLING_KEY, config->data.spelling, stored);
    for (int64_t t = 0; t < config->task_count; t++)
        failures |= set_positive(reading, config, t, stored);
    for (int64_t f = 0; f < config->feature_count; f++)
        failures |= set_feature(reading, f, &config->features[f], stored);
    return unless_failed(reading, failures);
}

json_t *idm_reading_of_format_1(const idm_config *config) {
    json_t *reading = json_object();
    int failures = set_spelling(reading, SPELLING_KEY, IDM_SPELLING_EXACT, NULL);
    const idm_feature_config exact = {.spelling = IDM_SPELLING_EXACT};
    for (int64_t f = 0; f < config->feature_count; f++)
        failures |= set_feature(reading, f, &exact, NULL);
    return unless_failed(reading, failures);
}

bool idm_reading_is_exact(const json_t *reading, int64_t feature) {
    return spelling_in(reading, feature_key(feature, "spelling").text) == IDM_SPELLING_EXACT;
}

bool idm_reading_is_valid(const json_t *reading, const idm_config *config) {
    if (json_is_null(reading)) return true;
    bool valid = spelling_in(reading, SPELLING_KEY) != IDM_SPELLING_OPEN;
    for (int64_t f = 0; f < config->feature_count && valid; f++) {
        const char *separator = text_in(reading, feature_key(f, "separator").text);
        valid = spelling_in(reading, feature_key(f, "spelling").text) != IDM_SPELLING_OPEN &&
                (!separator || (*separator && strlen(separator) <= IDM_MAX_SEPARATOR_BYTES));
    }
    return valid;
}

typedef struct shown_value {
    char text[IDM_MESSAGE_SIZE / 8];
} shown_value;

static bool is_absent(const json_t *value) { return !value || json_is_null(value); }

static shown_value show(const json_t *value, const char *if_absent) {
    char *dumped = is_absent(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
    shown_value shown;
    snprintf(shown.text, sizeof shown.text, "%s", dumped ? dumped : if_absent);
    free(dumped);
    return shown;
}

idm_status idm_check_prepared_value(const char *key, const json_t *ours, const json_t *theirs,
                                    const char *path, idm_error *error) {
    if ((is_absent(ours) && is_absent(theirs)) || json_equal(ours, theirs)) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s is %s, but %s was prepared with %s; change it back, or prepare the data "
                    "again with this value",
                    key, show(ours, "not set").text, path, show(theirs, "none").text);
}

/* The first key of `reading` that `other` has no equal value for, or NULL. */
static const char *first_difference(const json_t *reading, const json_t *other) {
    json_t *object = (json_t *)reading; /* jansson's iterators take no constant */
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!json_equal(json_object_iter_value(at),
                        json_object_get(other, json_object_iter_key(at))))
            return json_object_iter_key(at);
    return NULL;
}

idm_status idm_check_reading(const json_t *reading, const idm_config *config, const char *path,
                             idm_error *error) {
    json_t *ours = idm_reading_of_config(config, reading);
    if (!ours) return idm_out_of_memory(error, "the config");
    const char *key = first_difference(ours, reading);
    if (!key) key = first_difference(reading, ours);
    const idm_status status =
        key ? idm_check_prepared_value(key, json_object_get(ours, key),
                                       json_object_get(reading, key), path, error)
            : IDM_OK;
    json_decref(ours);
    return status;
}

idm_status idm_check_same_reading(const json_t *reading, const char *path, const json_t *other,
                                  const char *other_path, idm_error *error) {
    if (json_is_null(reading) || json_is_null(other)) return IDM_OK;
    const char *key = first_difference(reading, other);
    if (!key) key = first_difference(other, reading);
    if (!key) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s is %s in %s, but %s in %s; prepare both with one value", key,
                    show(json_object_get(reading, key), "not set").text, path,
                    show(json_object_get(other, key), "not set").text, other_path);
}

idm_status idm_lend_reading(const json_t *reading, idm_config *config, idm_arena **arena,
                            idm_error *error) {
    idm_data_config *data = &config->data;
    if (data->spelling == IDM_SPELLING_OPEN &&
        spelling_in(reading, SPELLING_KEY) == IDM_SPELLING_EXACT)
        data->spelling = IDM_SPELLING_EXACT;
    for (int64_t f = 0; f < config->feature_count; f++) {
        idm_feature_config *feature = &config->features[f];
        const idm_spelling spelling = spelling_in(reading, feature_key(f, "spelling").text);
        if (feature->spelling == IDM_SPELLING_OPEN &&
            (spelling == IDM_SPELLING_EXACT || data->spelling == IDM_SPELLING_EXACT))
            feature->spelling = spelling;
        const char *separator = text_in(reading, feature_key(f, "separator").text);
        if (feature->separator || !separator ||
            (spelling == IDM_SPELLING_EXACT && !strcmp(separator, EXACT_SEPARATOR)))
            continue;
        feature->separator = idm_arena_format(arena, "%s", separator);
        if (!feature->separator) return idm_out_of_memory(error, "the config");
    }
    return IDM_OK;
}
