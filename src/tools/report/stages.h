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

typedef enum idm_metric {
    IDM_LOSS,
    IDM_TEST_AUC,
    IDM_TEST_LOGLOSS,
    IDM_VALIDATION_AUC,
    IDM_VALIDATION_LOGLOSS,
    IDM_METRIC_COUNT
} idm_metric;

/* Each metric's key in metrics.jsonl, and its title on the page. */
extern const char *const idm_metric_keys[IDM_METRIC_COUNT],
    *const idm_metric_titles[IDM_METRIC_COUNT];

typedef struct idm_report_run idm_report_run;
struct idm_report_run {
    const char *path;
    const char *name; /* the path as UTF-8 */
    const char *tag;  /* "#1" */
    idm_run_files files;
    json_t *summary;  /* run.json; NULL if the run has none */
    json_t *settings; /* strings, by dotted key; NULL without a summary */
    idm_series series[IDM_METRIC_COUNT];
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
    idm_spread spreads[IDM_METRIC_COUNT];
    struct idm_group *next;
} idm_group;

/* Start it zeroed but for the request. */
typedef struct idm_report {
    const idm_report_request *request;
    idm_arena *arena;
    idm_report_run *runs;
    int64_t run_count;
    const char **keys; /* of the settings that differ between runs, or that group them */
    int64_t key_count;
    idm_group *groups; /* each is followed by its parts */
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
void idm_report_write_csv(const idm_report *report, FILE *out);
void idm_report_write_page(const idm_report *report, FILE *out);
void idm_report_release(idm_report *report);

/* Returns the metric at the run's last step, or NaN if it has none there. */
double idm_report_final(const idm_report_run *run, idm_metric metric);

#endif
