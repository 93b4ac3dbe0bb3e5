/* Compares each run with one earlier run, so that the work grows with the runs and not
 * their pairs. */
#include "tools/diff.h"
#include "tools/report/settings.h"

/* Each is taken when it is first needed: a checkpoint is read only if the logs match another's. */
typedef struct fingerprint {
    bool taken[IDM_RESULT_FILE_COUNT], readable[IDM_RESULT_FILE_COUNT];
    uint64_t digests[IDM_RESULT_FILE_COUNT];
} fingerprint;

static bool digest(const idm_report_run *run, fingerprint *print, idm_run_file file) {
    if (!print->taken[file])
        print->readable[file] =
            idm_digest_run_file(run->path, file, &print->digests[file], NULL) == IDM_OK;
    print->taken[file] = true;
    return print->readable[file];
}

/* A trace that only one has is no difference. */
static bool have_same_bytes(const idm_report *report, fingerprint *prints, int64_t a, int64_t b) {
    static const idm_run_file cheapest_first[] = {IDM_METRICS_FILE, IDM_TRACE_FILE,
                                                  IDM_CHECKPOINT_FILE};
    for (int64_t i = 0; i < IDM_COUNT_OF(cheapest_first); i++) {
        const idm_run_file file = cheapest_first[i];
        const bool in_both = report->runs[a].files.paths[file] && report->runs[b].files.paths[file];
        if (!in_both && file == IDM_TRACE_FILE) continue;
        if (!in_both || !digest(&report->runs[a], &prints[a], file) ||
            !digest(&report->runs[b], &prints[b], file) ||
            prints[a].digests[file] != prints[b].digests[file])
            return false;
    }
    return true;
}

static int64_t distance(const idm_report *report, const idm_report_run *a,
                        const idm_report_run *b) {
    if (!a->settings || !b->settings) return report->key_count + 1;
    int64_t keys = 0;
    for (int64_t k = 0; k < report->key_count; k++)
        keys += idm_setting_differs(a, b, report->keys[k]);
    return keys;
}

/* Finds the earlier run with the nearest settings, so that a difference points to its cause. */
static const idm_report_run *nearest(const idm_report *report, const idm_report_run *run) {
    const idm_report_run *best = NULL;
    int64_t least = INT64_MAX;
    for (const idm_report_run *other = report->runs; other < run; other++) {
        const int64_t keys =
            idm_has_result(&other->files) ? distance(report, other, run) : INT64_MAX;
        if (keys >= least) continue;
        least = keys;
        best = other;
    }
    return best;
}

/* A damaged trace or checkpoint costs this one comparison, and not the page. */
static idm_status find_first_difference(idm_report *report, idm_report_run *run, idm_error *error) {
    json_t *words = NULL;
    const idm_status status = idm_diff_first_difference(
        (const char *const[]){run->reference->path, run->path},
        (const char *const[]){run->reference->tag, run->tag}, &words, error);
    if (status == IDM_OK) {
        run->first_difference = idm_arena_format(
            &report->arena, "%s", words ? json_string_value(words) : "nowhere, in what both have");
    } else if (status == IDM_ERR_DATA) {
        idm_describe(error, "runs %s and %s are not compared: %s", run->reference->tag, run->tag,
                     error->message);
        report->request->warn(error->message);
        run->first_difference = "unknown: a file cannot be read";
    } else {
        return status;
    }
    json_decref(words);
    return idm_report_built(run->first_difference != NULL, error);
}

idm_status idm_report_compare(idm_report *report, idm_error *error) {
    fingerprint *prints = idm_arena_alloc(&report->arena, report->run_count, sizeof *prints);
    IDM_TRY(idm_report_built(prints != NULL, error));
    for (int64_t i = 1; i < report->run_count; i++) {
        idm_report_run *run = &report->runs[i];
        for (int64_t earlier = 0; earlier < i && !run->reference; earlier++)
            if (have_same_bytes(report, prints, earlier, i))
                run->reference = run->original = report->runs[earlier].original;
        if (run->reference || !idm_has_result(&run->files)) continue;
        run->reference = nearest(report, run);
        if (run->reference) IDM_TRY(find_first_difference(report, run, error));
    }
    return IDM_OK;
}
