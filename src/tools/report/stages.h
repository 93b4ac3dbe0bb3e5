/* What a report knows about its runs, and the stages that find it out and write it. */
#ifndef IDM_TOOLS_REPORT_STAGES_H
#define IDM_TOOLS_REPORT_STAGES_H

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"
#include "base/integers.h"
#include "config/arena.h"
#include "config/settings.h"
#include "tools/json.h"
#include "tools/report.h"
#include "tools/report/series.h"
#include "tools/run_files.h"

/* A metric is an index into the report's list of them. The training loss comes first, and then the
 * figures of evaluations. */
typedef int idm_metric;
enum { IDM_LOSS, IDM_FIRST_FIGURE, IDM_MOST_METRICS = 256 };

typedef struct idm_metric_name {
    const char *key; /* in metrics.jsonl */
    const char *title;
} idm_metric_name;

/* What a run's model predicts for one task on a sample of held-out data. */
typedef struct idm_task_predictions {
    const char *label;
    bool are_probabilities;
    uint64_t labels_digest; /* it tells whether two runs predicted the same samples */
    float *values;
    int64_t count;
    struct idm_task_predictions *next;
} idm_task_predictions;

typedef struct idm_report_run idm_report_run;
struct idm_report_run {
    const char *path;
    const char *name; /* the path as UTF-8 */
    const char *tag;  /* "#1" */
    idm_run_files files;
    json_t *summary;  /* run.json; NULL if the run has none */
    json_t *settings; /* strings, by dotted key; NULL without a summary */
    idm_series series[IDM_MOST_METRICS];
    json_t *best; /* in the summary, with train.patience: the step and figures of the best model */
    idm_task_predictions *predictions;
    int64_t last_step;
    bool finished, torn;

    const idm_report_run *original;  /* the first run with the same bytes; maybe itself */
    const idm_report_run *reference; /* the earlier run that it was compared with */
    const char *first_difference;    /* from that one, in words */

    int64_t group; /* the number of its group, from 1; 0 if it is in none */
};

typedef struct idm_spread {
    int64_t count;
    double mean, deviation; /* NaN if there are too few values */
} idm_spread;

typedef struct idm_group {
    const char *name; /* "G2", or "G2.1" for a part of that group */
    bool is_part;
    const idm_report_run **runs;
    int64_t count, distinct;
    int64_t copies; /* left out of `runs` */
    idm_spread spreads[IDM_MOST_METRICS];
    struct idm_group *next;
} idm_group;

/* Two runs to compare. */
typedef struct idm_run_pair {
    const idm_report_run *run, *other;
    int64_t match; /* pairs with the same number are repeats of one draw of the seeds */
} idm_run_pair;

/* A group's metric minus the baseline's, over the runs that have the same seeds. */
typedef struct idm_difference {
    const idm_group *group;
    idm_metric metric;
    idm_spread spread;
    double low, high; /* the mean's 95% confidence interval; NaN with under two pairs */
    struct idm_difference *next;
} idm_difference;

/* How far the predictions of two runs lie apart, on average over some pairs of runs. */
typedef struct idm_churn {
    const idm_group *group, *against; /* they are equal for the pairs within a group */
    const char *label;
    int64_t pairs;
    double flipped;  /* the share of samples that change sides at 0.5; NaN for a regression */
    double absolute; /* the mean of |p - q| */
    double relative; /* the mean of |p - q| over the mean of p and q; NaN for a regression */
    struct idm_churn *next;
} idm_churn;

/* Start it zeroed but for the request. */
typedef struct idm_report {
    const idm_report_request *request;
    idm_arena *arena;
    idm_report_run *runs;
    int64_t run_count;
    const char **keys; /* of the settings that differ between runs, or that group them */
    int64_t key_count;
    idm_metric_name metrics[IDM_MOST_METRICS];
    idm_metric metric_count;
    idm_group *groups; /* each is followed by its parts; the first is the baseline */
    idm_difference *differences;
    idm_churn *churn;
} idm_report;

/* Turns a failed allocation into an error. */
static inline idm_status idm_report_built(bool built, idm_error *error) {
    return built ? IDM_OK : idm_out_of_memory(error, "the report");
}

/* Call the stages in this order; each uses what the earlier ones found. */
IDM_NODISCARD idm_status idm_report_read(idm_report *report, const char *const *paths,
                                         int64_t count, idm_error *error);
IDM_NODISCARD idm_status idm_report_find_keys(idm_report *report, const char *const *group_by,
                                              int64_t count, idm_error *error);
IDM_NODISCARD idm_status idm_report_compare(idm_report *report, idm_error *error);
IDM_NODISCARD idm_status idm_report_group(idm_report *report, const char *const *group_by,
                                          int64_t count, idm_error *error);
IDM_NODISCARD idm_status idm_report_find_differences(idm_report *report, idm_error *error);
IDM_NODISCARD idm_status idm_report_find_churn(idm_report *report, idm_error *error);
void idm_report_write_csv(const idm_report *report, idm_report_table table, FILE *out);
void idm_report_write_page(const idm_report *report, FILE *out);
void idm_report_release(idm_report *report);

/* A run's result is its best model if it has kept one, and else its last. These return that model's
 * step, and its metric or NaN. */
int64_t idm_report_final_step(const idm_report_run *run);
double idm_report_final(const idm_report *report, const idm_report_run *run, idm_metric metric);

/* "finished", "stopped" or "running". The last also stands for a run that was killed. */
const char *idm_report_state(const idm_report_run *run);

/* Returns the figures of those values that are not NaN. */
idm_spread idm_spread_of(const double *values, int64_t count);

/* Pairs each run of `group` with those of the baseline that have its seeds. The pairs of one match
 * are neighbours, and all live in the report's arena. */
IDM_NODISCARD idm_status idm_pair_with_baseline(idm_report *report, const idm_group *group,
                                                idm_run_pair **pairs, int64_t *count,
                                                idm_error *error);

#endif
