/* The groups as CSV, a row for each. */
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

static void put_text(FILE *out, const char *text) {
    const bool is_plain = !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_./")];
    fputs(is_plain ? "," : ",\"", out);
    put_first_part(out, text);
    if (!is_plain) fputc('"', out);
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

static void put_group(FILE *out, const idm_report *report, const idm_group *group) {
    fputs(group->name, out);
    for (int64_t k = 0; k < report->key_count; k++) {
        const char *value = idm_group_setting(group, report->keys[k]);
        put_text(out, value ? value : "");
    }
    put_varying_keys(out, report, group);
    fprintf(out, ",%" PRId64 ",%" PRId64, group->count, group->distinct);
    for (idm_metric metric = IDM_TEST_AUC; metric < IDM_METRIC_COUNT; metric++) {
        fprintf(out, ",%" PRId64, group->spreads[metric].count);
        put_real(out, group->spreads[metric].mean);
        put_real(out, group->spreads[metric].deviation);
    }
    fputc('\n', out);
}

void idm_report_write_csv(const idm_report *report, FILE *out) {
    fputs("group", out);
    for (int64_t k = 0; k < report->key_count; k++) put_text(out, report->keys[k]);
    fputs(",varies,runs,distinct", out);
    for (idm_metric metric = IDM_TEST_AUC; metric < IDM_METRIC_COUNT; metric++) {
        const char *key = idm_metric_keys[metric];
        fprintf(out, ",%s_count,%s_mean,%s_sd", key, key, key);
    }
    fputc('\n', out);
    for (const idm_group *group = report->groups; group; group = group->next)
        put_group(out, report, group);
}
