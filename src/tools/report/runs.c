/* Reads the runs' summaries and metrics, whatever state the runs are in. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "config/config.h"
#include "tools/report/settings.h"
#include "tools/step_log.h"

/* A page of many runs has coarser curves, so that it stays small. */
enum { FEW_RUNS = 8, FINE_SPANS = 512, COARSE_SPANS = 128 };

/* The CSV files have columns for these even if no run has logged them. */
static const idm_metric_name usual_metrics[] = {{"loss", "training loss"},
                                                {"test_auc", "test AUC"},
                                                {"test_logloss", "test log loss"},
                                                {"validation_auc", "validation AUC"},
                                                {"validation_logloss", "validation log loss"}};

/* An evaluation's key is SPLIT_FIGURE, or with several tasks SPLIT_LABEL_FIGURE. */
static const idm_metric_name figures[] = {
    {"_auc", "AUC"}, {"_gauc", "group AUC"}, {"_logloss", "log loss"}, {"_rmse", "RMSE"}};

int64_t idm_report_final_step(const idm_report_run *run) {
    return run->best ? idm_json_integer(run->best, "step") : run->last_step;
}

double idm_report_final(const idm_report *report, const idm_report_run *run, idm_metric metric) {
    if (run->best && metric != IDM_LOSS) {
        const json_t *value = json_object_get(run->best, report->metrics[metric].key);
        return json_is_number(value) ? json_number_value(value) : (double)NAN;
    }
    const idm_series *series = &run->series[metric];
    return series->count > 0 && series->last.step == run->last_step ? series->last.value
                                                                    : (double)NAN;
}

const char *idm_report_state(const idm_report_run *run) {
    return run->finished ? "finished" : run->summary ? "stopped" : "running";
}

/* Gives the metric with this key, which it adds to the list if it is new, or -1 for another key. */
static idm_status find_metric(idm_report *report, const idm_step_log *log, const char *key,
                              idm_metric *metric, idm_error *error) {
    for (*metric = IDM_LOSS; *metric < report->metric_count; ++*metric)
        if (!strcmp(key, report->metrics[*metric].key)) return IDM_OK;
    *metric = -1;
    const char *first = strchr(key, '_'), *last = strrchr(key, '_'), *figure = NULL;
    for (int64_t i = 0; last && i < IDM_COUNT_OF(figures); i++)
        if (!strcmp(last, figures[i].key)) figure = figures[i].title;
    if (!figure) return IDM_OK;
    if (report->metric_count == IDM_MOST_METRICS)
        return idm_fail(error, IDM_ERR_DATA, "%s: the runs have more than %d metrics between them",
                        log->path, IDM_MOST_METRICS);
    char *title = idm_arena_format(&report->arena, "%.*s %s", (int)(last - key), key, figure);
    const char *own_key = idm_arena_format(&report->arena, "%s", key);
    IDM_TRY(idm_report_built(title && own_key, error));
    title[first - key] = ' ';
    *metric = report->metric_count++;
    report->metrics[*metric] = (idm_metric_name){own_key, title};
    return IDM_OK;
}

static idm_status take_step(idm_report *report, idm_report_run *run, const idm_step_log *log,
                            idm_error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(log->stages, key, value) {
        idm_metric metric = -1;
        if (json_is_number(value)) IDM_TRY(find_metric(report, log, key, &metric, error));
        if (metric < 0) continue;
        idm_series *series = &run->series[metric];
        if (!series->spans) {
            series->capacity = report->run_count <= FEW_RUNS ? FINE_SPANS : COARSE_SPANS;
            series->spans =
                idm_arena_alloc(&report->arena, series->capacity, sizeof(idm_series_span));
            IDM_TRY(idm_report_built(series->spans != NULL, error));
        }
        idm_series_add(series, (idm_point){log->step, json_number_value(value)});
    }
    return IDM_OK;
}

static idm_status read_metrics(idm_report *report, idm_report_run *run, const char *path,
                               idm_error *error) {
    idm_step_log log;
    idm_status status = idm_step_log_open(&log, path, error);
    while (status == IDM_OK && log.step != IDM_AFTER_ALL_STEPS) {
        status = take_step(report, run, &log, error);
        if (status == IDM_OK) status = idm_step_log_advance(&log, error);
    }
    run->last_step = log.last_step;
    run->torn = log.torn;
    idm_step_log_close(&log);
    return status;
}

static idm_status read_summary(idm_report_run *run, idm_error *error) {
    IDM_TRY(idm_read_run_summary(&run->files, true, &run->summary, error));
    if (!run->summary) return IDM_OK;
    const int64_t steps = idm_json_integer(run->summary, "steps");
    run->last_step = idm_max(run->last_step, steps);
    run->finished = steps >= idm_json_integer(run->summary, "steps_planned") ||
                    json_is_true(json_object_get(run->summary, "target_reached")) ||
                    json_is_true(json_object_get(run->summary, "patience_reached"));
    json_t *best = json_object_get(run->summary, "best");
    if (run->finished && json_is_object(best)) run->best = best;
    return idm_settings_read(run, error);
}

static idm_status read_run(idm_report *report, idm_report_run *run, idm_error *error) {
    char *const *paths = run->files.paths;
    IDM_TRY(idm_find_run_files(run->path, &run->files, error));
    if (!idm_has_result(&run->files) && !paths[IDM_SUMMARY_FILE] && !paths[IDM_LOCK_FILE])
        return idm_fail(
            error, IDM_ERR_DATA,
            "%s: not a run: it has no metrics.jsonl, run.json or checkpoint.safetensors; "
            "name directories that 'idembed train --out' wrote",
            run->path);
    IDM_TRY(read_metrics(report, run, paths[IDM_METRICS_FILE], error));
    return read_summary(run, error);
}

static idm_status add_run(idm_report *report, const char *path, idm_error *error) {
    idm_report_run *run = &report->runs[report->run_count++];
    json_t *name = idm_path_as_json(path);
    run->path = path;
    run->name = name ? idm_arena_format(&report->arena, "%s", json_string_value(name)) : NULL;
    run->tag = idm_arena_format(&report->arena, "#%" PRId64, report->run_count);
    run->original = run;
    json_decref(name);
    return idm_report_built(run->name && run->tag, error);
}

static bool is_among(const struct stat *info, const struct stat *seen, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (seen[i].st_dev == info->st_dev && seen[i].st_ino == info->st_ino) return true;
    return false;
}

/* A shell pattern may name a run a second time, or an earlier report beside the runs. */
static idm_status list_runs(idm_report *report, const char *const *paths, int64_t count,
                            idm_error *error) {
    struct stat *seen = idm_arena_alloc(&report->arena, count, sizeof *seen);
    report->runs = idm_arena_alloc(&report->arena, count, sizeof *report->runs);
    IDM_TRY(idm_report_built(seen && report->runs, error));
    for (int64_t i = 0; i < count; i++) {
        struct stat *info = &seen[report->run_count];
        if (stat(paths[i], info) != 0)
            return idm_fail(error, IDM_ERR_DATA, "%s: cannot open: %s", paths[i], strerror(errno));
        if (!S_ISDIR(info->st_mode)) {
            idm_describe(error, "%s: not a directory", paths[i]);
            idm_error warning;
            idm_describe(&warning, "%s, so left out", error->message);
            if (count > 1) report->request->warn(warning.message);
        } else if (!is_among(info, seen, report->run_count)) {
            IDM_TRY(add_run(report, paths[i], error));
        }
    }
    return report->run_count > 0 ? IDM_OK : IDM_ERR_DATA;
}

idm_status idm_report_read(idm_report *report, const char *const *paths, int64_t count,
                           idm_error *error) {
    memcpy(report->metrics, usual_metrics, sizeof usual_metrics);
    report->metric_count = IDM_COUNT_OF(usual_metrics);
    IDM_TRY(list_runs(report, paths, count, error));
    for (int64_t i = 0; i < report->run_count; i++)
        IDM_TRY(read_run(report, &report->runs[i], error));
    return IDM_OK;
}

void idm_report_release(idm_report *report) {
    for (int64_t i = 0; i < report->run_count; i++) {
        idm_release_run_files(&report->runs[i].files);
        json_decref(report->runs[i].summary);
        json_decref(report->runs[i].settings);
    }
    idm_arena_destroy(report->arena);
}
