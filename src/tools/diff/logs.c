/* Two logs, compared a step at a time. */
#include "tools/diff/sections.h"
#include "tools/step_log.h"

typedef struct tally {
    int64_t compared, differing;
    json_t *first_difference, *first_unmatched;
} tally;

/* Remembers the first stage that only one side has. */
static idm_status note_unmatched(tally *found, const idm_step_log logs[2], int side,
                                 idm_error *error) {
    const idm_step_log *own = &logs[side], *other = &logs[!side];
    const char *stage = NULL;
    json_t *value = NULL;
    json_object_foreach(own->stages, stage, value) {
        if (found->first_unmatched) break;
        if (other->step == own->step && json_object_get(other->stages, stage)) continue;
        found->first_unmatched = json_pack("{sI ss ss}", "step", (json_int_t)own->step, "stage",
                                           stage, "only_in", idm_diff_side(side));
        IDM_TRY(idm_diff_built(found->first_unmatched != NULL, error));
    }
    return IDM_OK;
}

/* A step writes its stages in the order in which it computes them. */
static idm_status compare_stages(tally *found, const idm_step_log logs[2], idm_error *error) {
    const char *stage = NULL;
    json_t *a = NULL;
    bool differs = false;
    json_object_foreach(logs[0].stages, stage, a) {
        json_t *b = json_object_get(logs[1].stages, stage);
        if (!b || json_equal(a, b)) continue;
        differs = true;
        if (found->differing > 0) break;
        if (!found->first_difference)
            found->first_difference =
                json_pack("{sI ss sO sO s[]}", "step", (json_int_t)logs[0].step, "stage", stage,
                          "a", a, "b", b, "stages");
        json_t *all = json_object_get(found->first_difference, "stages");
        IDM_TRY(idm_diff_built(json_array_append_new(all, json_string(stage)) == 0, error));
    }
    found->compared++;
    found->differing += differs;
    return IDM_OK;
}

static idm_status compare(tally *found, idm_step_log logs[2], bool to_the_end, idm_error *error) {
    for (int64_t step; (step = idm_min(logs[0].step, logs[1].step)) != IDM_AFTER_ALL_STEPS;) {
        if (logs[0].step == logs[1].step) IDM_TRY(compare_stages(found, logs, error));
        if (found->first_difference && !to_the_end) break;
        for (int side = 0; side < 2; side++)
            if (logs[side].step == step && logs[!side].file)
                IDM_TRY(note_unmatched(found, logs, side, error));
        for (int side = 0; side < 2; side++)
            if (logs[side].step == step) IDM_TRY(idm_step_log_advance(&logs[side], error));
    }
    return IDM_OK;
}

static json_t *describe(const idm_step_log *log) {
    if (!log->file) return json_null();
    return json_pack("{sI sI sI sb}", "steps", (json_int_t)log->steps, "first_step",
                     (json_int_t)log->first_step, "last_step", (json_int_t)log->last_step, "torn",
                     log->torn);
}

idm_status idm_diff_logs(const idm_run_files runs[2], idm_run_file log, bool to_the_end,
                         json_t **section, idm_error *error) {
    idm_step_log logs[2] = {{0}, {0}};
    tally found = {0};
    idm_status status = idm_step_log_open(&logs[0], runs[0].paths[log], error);
    if (status == IDM_OK) status = idm_step_log_open(&logs[1], runs[1].paths[log], error);
    if (status == IDM_OK) status = compare(&found, logs, to_the_end, error);
    if (status == IDM_OK) {
        *section = json_pack("{so so sI sI sO? sO?}", "a", describe(&logs[0]), "b",
                             describe(&logs[1]), "compared_steps", (json_int_t)found.compared,
                             "differing_steps", (json_int_t)found.differing, "first_difference",
                             found.first_difference, "first_unmatched", found.first_unmatched);
        status = idm_diff_built(*section != NULL, error);
    }
    json_decref(found.first_difference);
    json_decref(found.first_unmatched);
    idm_step_log_close(&logs[0]);
    idm_step_log_close(&logs[1]);
    return status;
}
