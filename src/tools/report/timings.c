/* Where the runs' time went, as tables with a stacked bar in each row. */
#include <math.h>

#include "tools/report/html.h"
#include "train/timings.h"

enum { BAR_WIDTH = 220, BAR_HEIGHT = 12 };

typedef struct breakdown {
    const char *id, *caption;
    const char *section; /* within run.json's timings; NULL for their top */
    const char *const *parts;
    int64_t part_count;
    double units_per_second;
} breakdown;

/* NaN for a part that the run's version did not time. */
static double time_of(const breakdown *b, const idm_report_run *run, int64_t part) {
    const json_t *timings = json_object_get(run->summary, "timings");
    const json_t *value = json_object_get(
        b->section ? json_object_get(timings, b->section) : timings, b->parts[part]);
    return json_is_number(value) ? fmax(json_number_value(value), 0.0) * b->units_per_second
                                 : (double)NAN;
}

static double total_of(const breakdown *b, const idm_report_run *run) {
    double total = 0.0;
    for (int64_t part = 0; part < b->part_count; part++) total += fmax(time_of(b, run, part), 0.0);
    return total;
}

static void put_bar(FILE *out, const breakdown *b, const idm_report_run *run, double longest) {
    fprintf(out, "<td><svg width=\"%d\" height=\"%d\">", BAR_WIDTH, BAR_HEIGHT);
    double x = 0.0;
    for (int64_t part = 0; part < b->part_count; part++) {
        const double width = time_of(b, run, part) / longest * BAR_WIDTH;
        if (!(width > 0.0)) continue;
        fprintf(out, "<rect x=\"%.1f\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>", x, width,
                BAR_HEIGHT, idm_html_colour(part));
        x += width;
    }
    fputs("</svg></td>", out);
}

/* Returns whether any run has such times. */
static bool put_table(FILE *out, const idm_report *report, const breakdown *b) {
    const idm_report_run *const end = report->runs + report->run_count;
    double longest = 0.0;
    for (const idm_report_run *run = report->runs; run < end; run++)
        longest = fmax(longest, total_of(b, run));
    if (longest == 0.0) return false;
    fprintf(out,
            "<div class=\"table\"><table id=\"%s\"><caption>%s</caption>\n"
            "<tr><th>run</th><th></th><th class=\"n\">total</th>",
            b->id, b->caption);
    for (int64_t part = 0; part < b->part_count; part++) {
        fputs("<th class=\"n\">", out);
        idm_html_swatch(out, part);
        idm_html_words(out, b->parts[part]);
        fputs("</th>", out);
    }
    fputs("</tr>\n", out);
    for (const idm_report_run *run = report->runs; run < end; run++) {
        if (total_of(b, run) == 0.0) continue;
        fputs("<tr><td title=\"", out);
        idm_html_text(out, run->name);
        fprintf(out, "\">%s</td>", run->tag);
        put_bar(out, b, run, longest);
        idm_html_number(out, "%.3f", total_of(b, run));
        for (int64_t part = 0; part < b->part_count; part++)
            idm_html_number(out, "%.3f", time_of(b, run, part));
        fputs("</tr>\n", out);
    }
    fputs("</table></div>\n", out);
    return true;
}

void idm_html_timings(FILE *out, const idm_report *report) {
    static const char *const of_job[] = {"setup", "training", "evaluation", "saving"};
    const breakdown step = {"phases",        "a steady step on rank 0, in milliseconds",
                            "per_step",      idm_phase_names,
                            IDM_PHASE_COUNT, 1000.0};
    const breakdown job = {"jobs", "the last job, in seconds", NULL,
                           of_job, IDM_COUNT_OF(of_job),       1.0};
    fputs("<h2>Time per phase</h2>\n", out);
    const bool has_steps = put_table(out, report, &step);
    if (!put_table(out, report, &job) && !has_steps)
        fputs("<p class=\"note\">Timings are in run.json, which a job writes when it ends.</p>\n",
              out);
}
