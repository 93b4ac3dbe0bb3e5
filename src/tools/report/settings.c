#include "tools/report/settings.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "train/saved_run.h"

/* Functions that return bool give false without memory. */

static bool add_as_text(void *settings, const char *key, json_t *value, json_t *same) {
    (void)same;
    if (json_array_size(value) == 1 && json_is_string(json_array_get(value, 0)))
        value = json_array_get(value, 0);
    return json_object_set_new(settings, key, idm_setting_as_text(value)) == 0;
}

static bool flatten(json_t *settings, const char *root, json_t *value) {
    return idm_walk_settings(root, value, value, add_as_text, settings);
}

static bool add_circumstances(json_t *settings, const idm_report_run *run) {
    json_t *hosts = json_object_get(run->summary, "hosts"), *first = json_array_get(hosts, 0);
    char *path = strdup(run->name);
    const bool done =
        path && json_object_set_new(settings, "folder", json_string(dirname(path))) == 0 &&
        json_object_set_new(settings, "ranks", json_sprintf("%zu", json_array_size(hosts))) == 0 &&
        flatten(settings, "threads", json_object_get(first, "threads")) &&
        flatten(settings, "device", json_object_get(first, "device"));
    free(path);
    return done;
}

idm_status idm_settings_read(idm_report_run *run, idm_error *error) {
    json_t *settings = run->settings = json_object();
    bool done = flatten(settings, "", json_object_get(run->summary, "config")) &&
                json_object_set_new(settings, "nondeterministic", json_string("off")) == 0;
    for (const char *const *key = idm_provenance_keys; *key; key++)
        done &= flatten(settings, *key, json_object_get(run->summary, *key));
    return idm_report_built(done && add_circumstances(settings, run), error);
}

const char *idm_setting(const idm_report_run *run, const char *key) {
    return json_string_value(json_object_get(run->settings, key));
}

bool idm_setting_is_equal(const idm_report_run *a, const idm_report_run *b, const char *key) {
    const char *x = idm_setting(a, key), *y = idm_setting(b, key);
    return x && y ? !strcmp(x, y) : x == y;
}

bool idm_key_is_within(const char *key, const char *section) {
    const size_t length = strlen(section);
    return !strncmp(key, section, length) && (!key[length] || key[length] == '.');
}

static bool is_within_any(const char *key, const char *const *sections, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (idm_key_is_within(key, sections[i])) return true;
    return false;
}

static bool have_same_parent(const idm_report_run *a, const idm_report_run *b) {
    const char *parent = idm_setting(a, "parent");
    return parent && strcmp(parent, IDM_UNKNOWN_PARENT) != 0 &&
           idm_setting_is_equal(a, b, "parent") && idm_setting_is_equal(a, b, "parent_step");
}

bool idm_setting_differs(const idm_report_run *a, const idm_report_run *b, const char *key) {
    static const char *const circumstances[] = {"folder", "ranks", "threads", "device", "version"};
    static const char *const sources[] = {"data.format", "data.train",     "data.validation",
                                          "data.test",   "data.separator", "data.encoding",
                                          "data.columns"};
    static const char *const parents[] = {"train.init_from", "train.continue_from"};
    if (idm_setting_is_equal(a, b, key) ||
        is_within_any(key, circumstances, IDM_COUNT_OF(circumstances)))
        return false;
    if (is_within_any(key, parents, IDM_COUNT_OF(parents))) return !have_same_parent(a, b);
    return !is_within_any(key, sources, IDM_COUNT_OF(sources)) ||
           !idm_setting_is_equal(a, b, "data_digest");
}

bool idm_group_varies(const idm_group *group, const char *key) {
    for (int64_t i = 1; i < group->count; i++)
        if (idm_setting_differs(group->runs[0], group->runs[i], key)) return true;
    return false;
}

const char *idm_group_setting(const idm_group *group, const char *key) {
    return idm_group_varies(group, key) ? NULL : idm_setting(group->runs[0], key);
}

static bool differs_anywhere(const idm_report *report, const char *key) {
    const idm_report_run *first = NULL;
    for (const idm_report_run *run = report->runs; run < report->runs + report->run_count; run++) {
        if (!run->settings) continue;
        if (!first) first = run;
        if (idm_setting_differs(first, run, key)) return true;
    }
    return false;
}

static idm_status choose_keys(idm_report *report, json_t *all, const char *const *group_by,
                              int64_t count, idm_error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    report->keys = idm_arena_alloc(&report->arena, (int64_t)json_object_size(all), sizeof key);
    IDM_TRY(idm_report_built(report->keys != NULL, error));
    json_object_foreach(all, key, value) {
        if (!is_within_any(key, group_by, count) && !differs_anywhere(report, key)) continue;
        report->keys[report->key_count] = idm_arena_format(&report->arena, "%s", key);
        IDM_TRY(idm_report_built(report->keys[report->key_count++] != NULL, error));
    }
    for (int64_t i = 0; i < count && json_object_size(all) > 0; i++) {
        bool known = false;
        for (int64_t k = 0; k < report->key_count; k++)
            known |= idm_key_is_within(report->keys[k], group_by[i]);
        if (!known)
            return idm_fail(error, IDM_ERR_INVALID,
                            "--group-by is '%s', but no run has that key; it takes a dotted key of "
                            "the config in run.json, such as seeds.init, or one that --help lists",
                            group_by[i]);
    }
    return IDM_OK;
}

idm_status idm_report_find_keys(idm_report *report, const char *const *group_by, int64_t count,
                                idm_error *error) {
    json_t *all = json_object();
    bool done = all != NULL;
    for (int64_t i = 0; i < report->run_count; i++)
        if (report->runs[i].settings)
            done &= json_object_update(all, report->runs[i].settings) == 0;
    idm_status status = idm_report_built(done, error);
    if (status == IDM_OK) status = choose_keys(report, all, group_by, count, error);
    json_decref(all);
    return status;
}
