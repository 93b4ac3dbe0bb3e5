/* Finds two runs' files, has each pair compared, and gives the verdict. */
#include "tools/diff.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "config/config.h"
#include "tools/diff/sections.h"

typedef struct comparison {
    const char *operands[2], *names[2];
    idm_run_files files[2];
    idm_reader *checkpoints[2];
    json_t *trace, *metrics, *checkpoint, *settings;
} comparison;

static idm_status find_files(comparison *c, int side, idm_error *error) {
    const char *operand = c->operands[side];
    struct stat info;
    if (stat(operand, &info) != 0)
        return idm_fail(error, IDM_ERR_DATA, "%s: cannot open: %s", operand, strerror(errno));
    if (!S_ISDIR(info.st_mode)) return idm_reader_open(operand, &c->checkpoints[side], error);
    IDM_TRY(idm_find_run_files(operand, &c->files[side], error));
    const char *checkpoint = c->files[side].paths[IDM_CHECKPOINT_FILE];
    if (checkpoint) return idm_reader_open(checkpoint, &c->checkpoints[side], error);
    if (idm_has_result(&c->files[side])) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: not a run: it has no checkpoint.safetensors, metrics.jsonl or trace.jsonl",
                    operand);
}

static bool on_both_sides(const json_t *section) {
    return idm_json_member(section, "a") && idm_json_member(section, "b");
}

/* Within a step the trace is the finer of the two. The metrics come first where it has a gap. */
static json_t *first_difference(const comparison *c) {
    json_t *traced = idm_json_member(c->trace, "first_difference"),
           *measured = idm_json_member(c->metrics, "first_difference");
    if (!traced || !measured) return traced ? traced : measured;
    return idm_json_integer(measured, "step") < idm_json_integer(traced, "step") ? measured
                                                                                 : traced;
}

/* Says in `words` where the logs first differ, and returns whether they do. A trace may cover any
 * of a run's steps, so it tells the run's length only if nothing else can. */
static bool logs_differ(const comparison *c, json_t **words) {
    const json_t *first = first_difference(c),
                 *unmatched = idm_json_member(c->metrics, "first_unmatched");
    const json_t *whole =
        on_both_sides(c->metrics) || on_both_sides(c->checkpoint) ? c->metrics : c->trace;
    const long long a_end = idm_json_integer(idm_json_member(whole, "a"), "last_step"),
                    b_end = idm_json_integer(idm_json_member(whole, "b"), "last_step");
    if (first)
        *words = json_sprintf("step %lld, %s", idm_json_integer(first, "step"),
                              idm_json_text(first, "stage"));
    else if (on_both_sides(whole) && a_end != b_end)
        *words = json_sprintf("%s ends at step %lld, %s at step %lld", c->names[0], a_end,
                              c->names[1], b_end);
    else if (unmatched)
        *words =
            json_sprintf("only %s has %s at step %lld",
                         c->names[strcmp(idm_json_text(unmatched, "only_in"), "a") != 0],
                         idm_json_text(unmatched, "stage"), idm_json_integer(unmatched, "step"));
    else
        return false;
    return true;
}

static bool checkpoints_differ(const comparison *c, json_t **words) {
    const json_t *tensor = json_array_get(idm_json_member(c->checkpoint, "tensors"), 0);
    if (!tensor) tensor = json_array_get(idm_json_member(c->checkpoint, "unmatched"), 0);
    if (!c->checkpoints[0] != !c->checkpoints[1])
        *words = json_sprintf("only %s has a checkpoint", c->names[!c->checkpoints[0]]);
    else if (tensor)
        *words = json_sprintf("the checkpoints, first in %s", idm_json_text(tensor, "name"));
    else if (c->checkpoints[0] && !idm_diff_same_metadata(c->checkpoints))
        *words = json_string("the checkpoints' metadata");
    else
        return false;
    return true;
}

static idm_status conclude(const comparison *c, json_t **report, idm_error *error) {
    json_t *words = NULL;
    const bool equal = !logs_differ(c, &words) && !checkpoints_differ(c, &words);
    if (equal && !c->checkpoints[0] && !idm_json_integer(c->trace, "compared_steps") &&
        !idm_json_integer(c->metrics, "compared_steps"))
        return idm_fail(error, IDM_ERR_DATA,
                        "%s and %s have no checkpoints, and no step to compare", c->operands[0],
                        c->operands[1]);
    *report = json_pack("{so so sb so sO? sO sO sO sO}", "a", idm_path_as_json(c->operands[0]), "b",
                        idm_path_as_json(c->operands[1]), "equal", equal, "summary",
                        equal ? json_string("equal") : words, "first_difference",
                        first_difference(c), "trace", c->trace, "metrics", c->metrics, "checkpoint",
                        c->checkpoint, "settings", c->settings);
    return idm_diff_built(*report != NULL, error);
}

static idm_status compare(comparison *c, json_t **report, idm_error *error) {
    for (int side = 0; side < 2; side++) IDM_TRY(find_files(c, side, error));
    IDM_TRY(idm_diff_settings(c->files, c->checkpoints, &c->settings, error));
    IDM_TRY(idm_diff_logs(c->files, IDM_TRACE_FILE, true, &c->trace, error));
    IDM_TRY(idm_diff_logs(c->files, IDM_METRICS_FILE, true, &c->metrics, error));
    IDM_TRY(idm_diff_tensors(c->checkpoints, &c->checkpoint, error));
    return conclude(c, report, error);
}

static idm_status find_first_difference(comparison *c, json_t **words, idm_error *error) {
    for (int side = 0; side < 2; side++) IDM_TRY(find_files(c, side, error));
    IDM_TRY(idm_diff_logs(c->files, IDM_TRACE_FILE, false, &c->trace, error));
    IDM_TRY(idm_diff_logs(c->files, IDM_METRICS_FILE, false, &c->metrics, error));
    if (!logs_differ(c, words)) {
        IDM_TRY(idm_diff_tensors(c->checkpoints, &c->checkpoint, error));
        if (!checkpoints_differ(c, words)) return IDM_OK;
    }
    return idm_diff_built(*words != NULL, error);
}

static void release(comparison *c) {
    for (int side = 0; side < 2; side++) {
        idm_release_run_files(&c->files[side]);
        idm_reader_close(c->checkpoints[side]);
    }
    json_decref(c->trace);
    json_decref(c->metrics);
    json_decref(c->checkpoint);
    json_decref(c->settings);
}

idm_status idm_diff_runs(const char *a, const char *b, json_t **report, idm_error *error) {
    *report = NULL;
    comparison c = {.operands = {a, b}, .names = {"A", "B"}};
    const idm_status status = compare(&c, report, error);
    release(&c);
    return status;
}

idm_status idm_diff_first_difference(const char *const runs[2], const char *const names[2],
                                     json_t **words, idm_error *error) {
    *words = NULL;
    comparison c = {.operands = {runs[0], runs[1]}, .names = {names[0], names[1]}};
    const idm_status status = find_first_difference(&c, words, error);
    release(&c);
    return status;
}
