/* The page: its frame, and its tables of groups, runs, first differences and settings. */
#include <inttypes.h>
#include <math.h>

#include "tools/report/html.h"
#include "tools/report/settings.h"

enum { KEYS_IN_SIGHT = 6 };

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"/>\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n"
    "<title>idembed report</title>\n<style>\n"
    "body{font:14px/1.45 system-ui,sans-serif;color:#1d2530;background:#fff;max-width:1120px;"
    "margin:24px auto;padding:0 16px}\n"
    "h1{font-size:24px;margin:0}\n"
    "h2{font-size:18px;margin:32px 0 8px}\n"
    ".note{color:#58626e;margin:4px 0 10px}\n"
    ".table{overflow-x:auto;margin-bottom:16px}\n"
    "table{border-collapse:collapse;width:100%;font-size:13px}\n"
    "caption,figcaption{text-align:left;font-size:14px;font-weight:600;padding:4px 0}\n"
    "th,td{padding:3px 7px;text-align:left;vertical-align:top;border-bottom:1px solid #e3e6ea}\n"
    "th{vertical-align:bottom;color:#58626e;font-weight:600;border-bottom-color:#98a1ab}\n"
    ".n{text-align:right;font-variant-numeric:tabular-nums}\n"
    "td.n,.whole{white-space:nowrap}\n"
    ".text{overflow-wrap:anywhere}\n"
    ".part td{color:#444e5a;background:#f6f7f9}\n"
    ".part td:first-child{padding-left:23px}\n"
    ".clear{font-weight:700}\n"
    ".same{color:#16724f}\n"
    "i{display:inline-block;width:10px;height:10px;margin-right:6px;border-radius:2px}\n"
    "th i{display:block;margin:0 0 3px auto}\n"
    ".legend span{display:inline-block;margin-right:14px}\n"
    "summary{cursor:pointer}\n"
    "figure{display:inline-block;vertical-align:top;margin:6px 0;max-width:100%}\n"
    "figure svg{max-width:100%}\n" IDM_CHART_STYLE ".mean{stroke:#1d2530;stroke-width:1.5}\n"
    ".dots{fill-opacity:.5}\n"
    ".curve polyline{fill:none;stroke-width:1.4;stroke-linejoin:round}\n"
    ".curve polygon{fill-opacity:.15;stroke-opacity:.45;stroke-width:.7;stroke-linejoin:round}\n"
    ".many polyline{stroke-width:1;stroke-opacity:.55}\n"
    ".many polygon{fill-opacity:.02;stroke-opacity:.2}\n"
    ".curve:hover polyline{stroke-width:3;stroke-opacity:1}\n"
    "</style></head><body>\n<h1>idembed report</h1>\n";

/* A cell of items that folds away all but the first few. */
typedef struct list_cell {
    FILE *out;
    int64_t items;
} list_cell;

static list_cell begin_list(FILE *out) {
    fputs("<td class=\"text\">", out);
    return (list_cell){out, 0};
}

static void add_item(list_cell *list, const char *key) {
    if (list->items > 0) fputs(", ", list->out);
    if (list->items++ == KEYS_IN_SIGHT) fputs("<details><summary>more</summary>", list->out);
    idm_html_text(list->out, key);
}

static void add_setting(list_cell *list, const char *key, const char *value) {
    add_item(list, key);
    fputs("=<b>", list->out);
    idm_html_text(list->out, value);
    fputs("</b>", list->out);
}

static void end_list(const list_cell *list, const char *if_empty) {
    if (list->items == 0) idm_html_text(list->out, if_empty);
    fputs(list->items > KEYS_IN_SIGHT ? "</details></td>" : "</td>", list->out);
}

/* A part lists only what it holds fixed beyond its whole. */
static void put_group(FILE *out, const idm_report *report, const idm_group *group,
                      const idm_group *whole) {
    idm_html_begin_group(out, group);
    list_cell list = begin_list(out);
    for (int64_t k = 0; k < report->key_count; k++) {
        const char *key = report->keys[k], *value = idm_group_setting(group, key);
        if (value && (!group->is_part || idm_group_varies(whole, key)))
            add_setting(&list, key, value);
    }
    end_list(&list, NULL);
    list = begin_list(out);
    for (int64_t k = 0; k < report->key_count; k++)
        if (idm_group_varies(group, report->keys[k])) add_item(&list, report->keys[k]);
    end_list(&list, group->count > 1 ? "nothing: repeats" : NULL);
    fprintf(out, "<td class=\"n\">%" PRId64, group->count);
    if (group->copies) fprintf(out, " (+%" PRId64 ")", group->copies);
    fprintf(out, "</td><td class=\"n\">%" PRId64 "</td>", group->distinct);
    for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++) {
        if (!idm_report_has(report, metric)) continue;
        const idm_spread spread = group->spreads[metric];
        idm_html_number(out, "%.6f", spread.mean);
        idm_html_number(out, spread.deviation == 0.0 ? "%.0f" : "%.2e", spread.deviation);
    }
    fputs("</tr>\n", out);
}

static void put_heading(FILE *out, const char *title) {
    fputs("<th class=\"n\">", out);
    idm_html_text(out, title);
    fputs("</th>", out);
}

static void put_groups(FILE *out, const idm_report *report) {
    fputs("<h2>How much they vary</h2>\n<p class=\"note\">", out);
    if (!report->groups) {
        fputs("No run is known to have finished.</p>\n", out);
        return;
    }
    bool has_parts = false, has_copies = false;
    for (const idm_group *group = report->groups; group; group = group->next) {
        has_parts |= group->is_part;
        has_copies |= group->copies > 0;
    }
    fputs("The mean and the sample standard deviation (sd) of the finished runs' results.", out);
    if (has_parts)
        fputs(" Shaded rows are the parts of a group in which one seed varies, or none.", out);
    if (has_copies) fputs(" Copies of a run's bytes, in brackets, are not counted.", out);
    fputs("</p>\n<div class=\"table\"><table id=\"groups\">\n<tr><th>group</th><th>settings</th>"
          "<th>what varies</th><th class=\"n\">runs</th><th class=\"n\">distinct</th>",
          out);
    for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++) {
        if (!idm_report_has(report, metric)) continue;
        put_heading(out, report->metrics[metric].title);
        put_heading(out, "sd");
    }
    fputs("</tr>\n", out);
    for (const idm_group *group = report->groups, *whole = group; group; group = group->next) {
        if (!group->is_part) whole = group;
        put_group(out, report, group, whole);
    }
    fputs(IDM_END_OF_TABLE, out);
    idm_html_spreads(out, report);
}

static void begin_row(FILE *out, const idm_report_run *run) {
    fputs("<tr><td class=\"text\">", out);
    idm_html_run(out, run);
    fputs("</td>", out);
}

static double figure(const idm_report_run *run, const char *key) {
    const double value = json_number_value(json_object_get(run->summary, key));
    return value > 0.0 ? value : (double)NAN;
}

static void put_progress(FILE *out, const idm_report_run *run) {
    fprintf(out, "<td>%s%s</td><td class=\"n\">%" PRId64,
            run->summary ? idm_report_state(run) : "no run.json: running, or killed",
            run->torn ? "; last line torn" : "", run->last_step);
    const long long planned = idm_json_integer(run->summary, "steps_planned");
    if (planned > run->last_step) fprintf(out, " of %lld", planned);
    if (run->best) fprintf(out, "<br/> best at %" PRId64, idm_report_final_step(run));
    fputs("</td>", out);
}

static void put_hardware(FILE *out, const idm_report_run *run) {
    fputs("<td class=\"whole\">", out);
    idm_html_text(out, idm_setting(run, "device"));
    if (run->settings) {
        fprintf(out, ", %s × ", idm_setting(run, "ranks"));
        idm_html_text(out, idm_setting(run, "threads"));
    }
    fputs("</td>", out);
}

static void put_run(FILE *out, const idm_report *report, const idm_report_run *run) {
    begin_row(out, run);
    if (report->run_count > 1)
        idm_html_number(out, "G%.0f", run->group ? (double)run->group : (double)NAN);
    put_progress(out, run);
    for (idm_metric metric = IDM_LOSS; metric < report->metric_count; metric++) {
        const idm_series *series = &run->series[metric];
        if (!idm_report_has(report, metric)) continue;
        if (!run->best && series->count > 0 && series->last.step != run->last_step)
            fprintf(out, "<td class=\"n\">%.6f<br/> at step %" PRId64 "</td>", series->last.value,
                    series->last.step);
        else
            idm_html_number(out, "%.6f", idm_report_final(report, run, metric));
    }
    put_hardware(out, run);
    idm_html_number(out, "%.0f", figure(run, "samples_per_second"));
    idm_html_number(out, "%.0f", figure(run, "peak_memory_bytes") / 1048576.0);
    fputs("</tr>\n", out);
}

static void put_runs(FILE *out, const idm_report *report) {
    fprintf(out,
            "<h2>%s</h2>\n<div class=\"table\"><table id=\"runs\">\n<tr><th>run</th>%s"
            "<th>state</th><th class=\"n\">steps</th>",
            report->run_count > 1 ? "Runs" : "Run",
            report->run_count > 1 ? "<th class=\"n\">group</th>" : "");
    for (idm_metric metric = IDM_LOSS; metric < report->metric_count; metric++)
        if (idm_report_has(report, metric))
            put_heading(out, metric == IDM_LOSS ? "last loss" : report->metrics[metric].title);
    fputs("<th>ranks × threads</th><th class=\"n\">samples/s</th><th class=\"n\">peak "
          "MiB</th></tr>\n",
          out);
    for (int64_t i = 0; i < report->run_count; i++) put_run(out, report, &report->runs[i]);
    fputs(IDM_END_OF_TABLE, out);
}

static void put_first_difference(FILE *out, const idm_report *report, const idm_report_run *run) {
    const idm_report_run *reference = run->reference;
    const bool known = run->settings && reference->settings;
    begin_row(out, run);
    fprintf(out, "<td>%s</td>", reference->tag);
    list_cell list = begin_list(out);
    for (int64_t k = 0; known && k < report->key_count; k++)
        if (idm_setting_differs(reference, run, report->keys[k]))
            add_setting(&list, report->keys[k], idm_setting(run, report->keys[k]));
    end_list(&list, known ? "nothing" : "unknown");
    fputs(run->first_difference ? "<td class=\"text\">" : "<td class=\"same\">", out);
    idm_html_text(out, run->first_difference ? run->first_difference : "nowhere: the same bytes");
    fputs("</td></tr>\n", out);
}

static void put_first_differences(FILE *out, const idm_report *report) {
    fputs(
        "<h2>Where they part</h2>\n<p class=\"note\">Each run against an earlier one with the same "
        "bytes, or else with the nearest settings: the first step and stage that differ. "
        "<code>idembed diff</code> says more about any pair.</p>\n"
        "<div class=\"table\"><table id=\"first-differences\">\n<tr><th>run</th><th>against</th>"
        "<th>what it changes</th><th>where they part</th></tr>\n",
        out);
    for (int64_t i = 1; i < report->run_count; i++)
        if (report->runs[i].reference) put_first_difference(out, report, &report->runs[i]);
    fputs(IDM_END_OF_TABLE, out);
}

/* Lists one run's settings; the table of first differences says what the other runs change. */
static void put_settings(FILE *out, const idm_report *report) {
    const idm_report_run *run = report->runs;
    while (run < report->runs + report->run_count && !run->settings) run++;
    if (run == report->runs + report->run_count) return;
    fprintf(out, "<h2>Settings</h2>\n<details%s><summary>",
            report->run_count == 1 ? " open=\"\"" : "");
    idm_html_run(out, run);
    fputs("</summary>\n<div class=\"table\"><table "
          "id=\"settings\">\n<tr><th>key</th><th>value</th></tr>\n",
          out);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(run->settings, key, value) {
        fputs("<tr><td>", out);
        idm_html_text(out, key);
        fputs("</td><td class=\"text\">", out);
        idm_html_text(out, json_string_value(value));
        fputs("</td></tr>\n", out);
    }
    fprintf(out, "%s</details>\n", IDM_END_OF_TABLE);
}

void idm_report_write_page(const idm_report *report, FILE *out) {
    const bool several = report->run_count > 1;
    fputs(head, out);
    if (several) {
        int64_t finished = 0, copies = 0;
        for (int64_t i = 0; i < report->run_count; i++) {
            finished += report->runs[i].finished;
            copies += report->runs[i].original != &report->runs[i];
        }
        fprintf(out,
                "<p class=\"note\">%" PRId64 " runs: %" PRId64 " finished, %" PRId64
                " with the same bytes as an earlier one.</p>\n",
                report->run_count, finished, copies);
        put_groups(out, report);
        idm_html_differences(out, report);
        idm_html_churn(out, report);
    } else {
        put_runs(out, report);
    }
    idm_html_curves(out, report);
    if (several) {
        put_runs(out, report);
        put_first_differences(out, report);
    }
    idm_html_timings(out, report);
    put_settings(out, report);
    fputs("</body></html>\n", out);
}
