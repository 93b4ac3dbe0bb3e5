/* What two runs were told to do, compared by dotted key. Nothing here is about speed. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "checkpoint/header_checksum.h"
#include "cli/diff/sections.h"
#include "train/saved_run.h"

/* Functions that return bool give false without memory. `found` is an object, by dotted key. */

static bool add(json_t *found, const char *key, json_t *a, json_t *b) {
    return json_object_get(found, key) ||
           json_object_set_new(found, key, json_pack("{ss sO? sO?}", "key", key, "a", a, "b", b)) ==
               0;
}

static bool compare(json_t *found, const char *path, json_t *a, json_t *b);

/* Frees `path`. */
static bool compare_at(json_t *found, char *path, json_t *a, json_t *b) {
    const bool done = path && compare(found, path, a, b);
    free(path);
    return done;
}

static bool compare_objects(json_t *found, const char *path, json_t *const sides[2]) {
    bool done = true;
    for (int side = 0; side < 2; side++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(sides[side], key, value) {
            json_t *a = json_object_get(sides[0], key), *b = json_object_get(sides[1], key);
            if (side == 0 || !a)
                done &= compare_at(found, idm_format("%s%s%s", path, *path ? "." : "", key), a, b);
        }
    }
    return done;
}

static bool is_list_of_objects(const json_t *value) {
    return json_is_object(json_array_get(value, 0));
}

static bool compare(json_t *found, const char *path, json_t *a, json_t *b) {
    if (a == b || json_equal(a, b)) return true;
    if (json_is_object(a) && json_is_object(b))
        return compare_objects(found, path, (json_t *const[]){a, b});
    if (!is_list_of_objects(a) || !is_list_of_objects(b)) return add(found, path, a, b);
    bool done = true;
    for (size_t i = 0; i < json_array_size(a) || i < json_array_size(b); i++)
        done &= compare_at(found, idm_format("%s.%zu", path, i), json_array_get(a, i),
                           json_array_get(b, i));
    return done;
}

static json_t *table_names(const json_t *config) {
    json_t *names = json_array(), *table = NULL;
    const char *name = NULL;
    json_object_foreach(json_object_get(config, "tables"), name, table) {
        if (json_array_append_new(names, json_string(name)) == 0) continue;
        json_decref(names);
        return NULL;
    }
    return names;
}

/* The order of the tables is that of the checkpoint, though JSON gives it no meaning. */
static bool compare_configs(json_t *found, json_t *a, json_t *b) {
    if (!compare_objects(found, "", (json_t *const[]){a, b})) return false;
    if (!json_equal(json_object_get(a, "tables"), json_object_get(b, "tables"))) return true;
    json_t *a_names = table_names(a), *b_names = table_names(b);
    const bool done = a_names && b_names && compare(found, "tables", a_names, b_names);
    json_decref(a_names);
    json_decref(b_names);
    return done;
}

static bool compare_summaries(json_t *found, json_t *const summaries[2]) {
    static const char *const keys[] = {"data_digest",      "parent",           "parent_step",
                                       "nondeterministic", "numerics_version", "version"};
    bool done = compare_configs(found, json_object_get(summaries[0], "config"),
                                json_object_get(summaries[1], "config"));
    for (int64_t i = 0; i < IDM_COUNT_OF(keys); i++)
        done &= compare(found, keys[i], json_object_get(summaries[0], keys[i]),
                        json_object_get(summaries[1], keys[i]));
    return done;
}

/* A checkpoint spells its config's fractions as strings. One that cannot be replaced stays so. */
static void restore_reals(json_t *object) {
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *value = json_object_iter_value(at);
        const char *text = json_string_value(value);
        const double real = text && strpbrk(text, ".e") ? strtod(text, NULL) : (double)NAN;
        if (text && isfinite(real) && !strcmp(text, idm_real_as_text(real, 17).text))
            json_object_iter_set_new(object, at, json_real(real));
        else
            restore_reals(value);
    }
}

static bool compare_stored_configs(json_t *found, json_t *const texts[2], bool across_formats) {
    json_t *configs[2];
    for (int side = 0; side < 2; side++) {
        configs[side] = texts[side] ? json_loads(json_string_value(texts[side]), 0, NULL) : NULL;
        restore_reals(configs[side]);
        if (across_formats) idm_forget_reading(configs[side]);
    }
    const bool done = json_is_object(configs[0]) && json_is_object(configs[1])
                          ? compare_configs(found, configs[0], configs[1])
                          : compare(found, "config", texts[0], texts[1]);
    json_decref(configs[0]);
    json_decref(configs[1]);
    return done;
}

static bool is_checksum(const char *key) {
    return !strncmp(key, IDM_CHECKSUM_PREFIX, strlen(IDM_CHECKSUM_PREFIX)) ||
           !strcmp(key, IDM_HEADER_CHECKSUM_KEY);
}

static bool formats_differ(idm_reader *const files[2]) {
    return idm_reader_is_format_1(files[0]) != idm_reader_is_format_1(files[1]) &&
           idm_reader_text(files[0], IDM_FORMAT_KEY) && idm_reader_text(files[1], IDM_FORMAT_KEY);
}

/* The digest of the data covers the splits, and what format 1 cannot say is no difference. */
static bool is_compared(idm_reader *const files[2], const char *key) {
    if (is_checksum(key)) return false;
    if (!strcmp(key, IDM_SPLITS_KEY) && idm_reader_text(files[0], IDM_FORMAT_KEY)) return false;
    return !formats_differ(files) ||
           (strcmp(key, IDM_FORMAT_KEY) != 0 && strcmp(key, IDM_PARENT_KEY) != 0 &&
            strcmp(key, IDM_SPLITS_KEY) != 0);
}

static bool compare_metadata(json_t *found, idm_reader *const files[2]) {
    bool done = true;
    for (int side = 0; side < 2; side++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(files[side]->metadata, key, value) {
            json_t *const both[2] = {json_object_get(files[0]->metadata, key),
                                     json_object_get(files[1]->metadata, key)};
            if (!is_compared(files, key) || (side == 1 && both[0])) continue;
            done &= strcmp(key, "config")
                        ? compare(found, key, both[0], both[1])
                        : compare_stored_configs(found, both, formats_differ(files));
        }
    }
    return done;
}

bool idm_diff_same_metadata(idm_reader *const files[2]) {
    json_t *found = json_object();
    const bool same = found && compare_metadata(found, files) && json_object_size(found) == 0;
    json_decref(found);
    return same;
}

static idm_status read_summary(const char *path, json_t **summary, idm_error *error) {
    if (!path) return IDM_OK;
    json_error_t problem = {0};
    *summary = json_load_file(path, 0, &problem);
    if (json_is_object(json_object_get(*summary, "config"))) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: not the summary of a run: %s", path,
                    *summary ? "it has no config" : problem.text);
}

static bool list_differences(json_t *list, json_t *const summaries[2], idm_reader *const files[2]) {
    json_t *found = json_object(), *entry = NULL;
    bool done = list && found;
    if (done && summaries[0] && summaries[1]) done = compare_summaries(found, summaries);
    if (done && files[0] && files[1]) done = compare_metadata(found, files);
    const char *key = NULL;
    json_object_foreach(found, key, entry) done &= json_array_append(list, entry) == 0;
    json_decref(found);
    return done;
}

idm_status idm_diff_settings(char *const summary_paths[2], idm_reader *const files[2],
                             json_t **section, idm_error *error) {
    json_t *summaries[2] = {NULL, NULL};
    *section = json_array();
    idm_status status = read_summary(summary_paths[0], &summaries[0], error);
    if (status == IDM_OK) status = read_summary(summary_paths[1], &summaries[1], error);
    if (status == IDM_OK)
        status = idm_diff_built(list_differences(*section, summaries, files), error);
    json_decref(summaries[0]);
    json_decref(summaries[1]);
    return status;
}
