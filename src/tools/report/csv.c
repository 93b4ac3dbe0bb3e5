/* The report's tables as CSV. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tools/report/settings.h"

static void put_quoted_part(FILE *out, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"') fputc('"', out);
        fputc(*c < ' ' || *c == 0x7f ? '?' : *c, out);
    }
}

/* A spreadsheet runs a cell that starts like a formula, quoted or not, unless an
 * apostrophe leads. */
static void put_first_part(FILE *out, const char *text) {
    const char first = text[strspn(text, " ")];
    if (first && strchr("=+-@", first)) fputc('\'', out);
    put_quoted_part(out, text);
}

/* Writes a cell of `text` and then `suffix`, which needs no quotes. */
static void put_cell(FILE *out, const char *text, const char *suffix) {
    const bool is_plain = !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_./")];
    if (!is_plain) fputc('"', out);
    put_first_part(out, text);
    fputs(suffix, out);
    if (!is_plain) fputc('"', out);
}

/* Writes a cell that is not the first of its row. NULL leaves it empty. */
static void put_text(FILE *out, const char *text) {
    fputc(',', out);
    put_cell(out, text ? text : "", "");
}

static void put_real(FILE *out, double value) {
    fprintf(out, ",%s", isfinite(value) ? idm_shortest_real(value, false).text : "");
}

static void put_varying_keys(FILE *out, const idm_report *report, const idm_group *group) {
    int64_t written = 0;
    fputc(',', out);
    for (int64_t k = 0; k < report->key_count; k++) {
        if (!idm_group_varies(group, report->keys[k])) continue;
        fputc(written ? ' ' : '"', out);
        (written++ ? put_quoted_part : put_first_part)(out, report->keys[k]);
    }
    if (written) fputc('"', out);
}

static void put_keys(FILE *out, const idm_report *report) {
    for (int64_t k = 0; k < report->key_count; k++) put_text(out, report->keys[k]);
}

static void begin_group(FILE *out, const idm_report *report, const idm_group *group) {
    fputs(group->name, out);
    for (int64_t k = 0; k < report->key_count; k++)
        put_text(out, idm_group_setting(group, report->keys[k]));
}

static void put_spread(FILE *out, idm_spread spread) {
    fprintf(out, ",%" PRId64, spread.count);
    put_real(out, spread.mean);
    put_real(out, spread.deviation);
}

static void write_groups(const idm_report *report, FILE *out) {
    static const char *const suffixes[] = {"_count", "_mean", "_sd"};
    fputs("group", out);
    put_keys(out, report);
    fputs(",varies,runs,distinct", out);
    for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++) {
        for (int64_t i = 0; i < IDM_COUNT_OF(suffixes); i++) {
            fputc(',', out);
            put_cell(out, report->metrics[metric].key, suffixes[i]);
        }
    }
    fputc('\n', out);
    for (const idm_group *group = report->groups; group; group = group->next) {
        begin_group(out, report, group);
        put_varying_keys(out, report, group);
        fprintf(out, ",%" PRId64 ",%" PRId64, group->count, group->distinct);
        for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++)
            put_spread(out, group->spreads[metric]);
        fputc('\n', out);
    }
}

static void write_runs(const idm_report *report, FILE *out) {
    fputs("run,group", out);
    put_keys(out, report);
    fputs(",state,same_bytes_as,steps,result_step", out);
    for (idm_metric metric = IDM_LOSS; metric < report->metric_count; metric++)
        put_text(out, report->metrics[metric].key);
    fputc('\n', out);
    for (const idm_report_run *run = report->runs; run < report->runs + report->run_count; run++) {
        put_cell(out, run->name, "");
        fputc(',', out);
        if (run->group) fprintf(out, "G%" PRId64, run->group);
        for (int64_t k = 0; k < report->key_count; k++)
            put_text(out, idm_setting(run, report->keys[k]));
        put_text(out, idm_report_state(run));
        put_text(out, run->original == run ? NULL : run->original->name);
        fprintf(out, ",%" PRId64 ",%" PRId64, run->last_step, idm_report_final_step(run));
        for (idm_metric metric = IDM_LOSS; metric < report->metric_count; metric++)
            put_real(out, idm_report_final(report, run, metric));
        fputc('\n', out);
    }
}

static void write_differences(const idm_report *report, FILE *out) {
    fputs("group", out);
    put_keys(out, report);
    fputs(",against,metric,pairs,mean,sd,low,high\n", out);
    for (const idm_difference *row = report->differences; row; row = row->next) {
        begin_group(out, report, row->group);
        fprintf(out, ",%s", report->groups->name);
        put_text(out, report->metrics[row->metric].key);
        put_spread(out, row->spread);
        put_real(out, row->low);
        put_real(out, row->high);
        fputc('\n', out);
    }
}

static void write_churn(const idm_report *report, FILE *out) {
    fputs("group", out);
    put_keys(out, report);
    fputs(",against,label,pairs,flipped,mean_distance,relative_distance\n", out);
    for (const idm_churn *row = report->churn; row; row = row->next) {
        begin_group(out, report, row->group);
        fprintf(out, ",%s", row->against->name);
        put_text(out, row->label);
        fprintf(out, ",%" PRId64, row->pairs);
        put_real(out, row->flipped);
        put_real(out, row->absolute);
        put_real(out, row->relative);
        fputc('\n', out);
    }
}

void idm_report_write_csv(const idm_report *report, idm_report_table table, FILE *out) {
    static void (*const writers[IDM_REPORT_TABLES])(const idm_report *, FILE *) = {
        write_groups, write_runs, write_differences, write_churn};
    writers[table](report, out);
}
