/* The page's charts, as inline SVG. */
#include <inttypes.h>
#include <math.h>

#include "tools/report/axis.h"
#include "tools/report/html.h"

enum { WIDE = 1120, NARROW = 550, TALL = 300, SHORT = 170, ROW_HEIGHT = 26 };
enum { LEFT = 72, RIGHT = 36, TOP = 8, BOTTOM = 40, MOST_DOTS = 24 };

static void begin_figure(FILE *out, const char *kind, const idm_metric_name *metric, int width,
                         int64_t height, const char *remark) {
    fprintf(out, "<figure id=\"%s-", kind);
    idm_html_text(out, metric->key);
    fputs("\"><figcaption>", out);
    idm_html_text(out, metric->title);
    fprintf(out, "%s</figcaption>\n<svg role=\"img\" aria-label=\"", remark);
    idm_html_text(out, metric->title);
    fprintf(out, "\" width=\"%d\" height=\"%" PRId64 "\" viewBox=\"0 0 %d %" PRId64 "\">\n", width,
            height, width, height);
}

static const char *remark_on(const idm_axis *axis) {
    return axis->is_logarithmic ? ", on a logarithmic scale" : "";
}

/* A copy would only hide its original. */
static bool is_drawn(const idm_report_run *run) { return run->original == run; }

static bool colours_by_run(const idm_report *report) {
    return report->run_count <= IDM_COLOUR_COUNT;
}

static int64_t colour_of(const idm_report *report, const idm_report_run *run) {
    return colours_by_run(report) ? run - report->runs : run->group - 1;
}

static void put_point(FILE *out, const idm_axis *x, const idm_axis *y, double step, double value) {
    fprintf(out, "%.1f,%.1f ", idm_axis_place(x, step), idm_axis_place(y, value));
}

static void draw_band(FILE *out, const idm_series *series, const idm_axis *x, const idm_axis *y) {
    fputs("<polygon points=\"", out);
    for (int64_t i = 0; i < 2 * series->count; i++) {
        const idm_point point = i < series->count ? series->spans[i].highest
                                                  : series->spans[2 * series->count - 1 - i].lowest;
        put_point(out, x, y, (double)point.step, point.value);
    }
    fputs("\"/>", out);
}

static void draw_series(FILE *out, const idm_series *series, const idm_axis *x, const idm_axis *y) {
    if (series->merges > 0) draw_band(out, series, x, y);
    fputs("<polyline points=\"", out);
    for (const idm_series_span *span = series->spans; span < series->spans + series->count; span++)
        put_point(out, x, y, span->step_sum / (double)span->points,
                  span->value_sum / (double)span->points);
    fputs("\"/>", out);
    for (int64_t i = 0; series->count <= MOST_DOTS && i < series->count; i++) {
        const idm_point point = series->spans[i].highest;
        fprintf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2\"/>",
                idm_axis_place(x, (double)point.step), idm_axis_place(y, point.value));
    }
}

static void draw_curves(FILE *out, const idm_report *report, idm_metric metric, int height) {
    const int width = metric == IDM_LOSS ? WIDE : NARROW;
    const idm_report_run *const end = report->runs + report->run_count;
    idm_axis x = idm_axis_between(LEFT, width - RIGHT), y = idm_axis_between(height - BOTTOM, TOP);
    for (const idm_report_run *run = report->runs; run < end; run++) {
        const idm_series *series = &run->series[metric];
        idm_axis_cover(&x, (double)run->last_step);
        for (int64_t i = 0; i < series->count; i++) {
            idm_axis_cover(&y, series->spans[i].lowest.value);
            idm_axis_cover(&y, series->spans[i].highest.value);
        }
    }
    idm_axis_fit_steps(&x);
    idm_axis_fit_values(&y);
    begin_figure(out, "curve", &report->metrics[metric], width, height, remark_on(&y));
    idm_axis_draw_x(out, &x, y.from, y.to);
    idm_axis_draw_y(out, &y, x.from, x.to);
    fprintf(out, "<text class=\"label\" x=\"%.1f\" y=\"%d\">step</text>\n", (x.from + x.to) / 2.0,
            height - 6);
    for (const idm_report_run *run = report->runs; run < end; run++) {
        if (!is_drawn(run) || run->series[metric].count == 0) continue;
        const char *colour = idm_html_colour(colour_of(report, run));
        fprintf(out, "<g class=\"%s\" fill=\"%s\" stroke=\"%s\"><title>",
                colours_by_run(report) ? "curve" : "curve many", colour, colour);
        idm_html_run(out, run);
        fputs("</title>", out);
        draw_series(out, &run->series[metric], &x, &y);
        fputs("</g>\n", out);
    }
    fputs("</svg></figure>\n", out);
}

static void put_legend(FILE *out, const idm_report *report) {
    bool any_ungrouped = false;
    fputs("<p class=\"legend\">", out);
    for (const idm_report_run *run = report->runs; run < report->runs + report->run_count; run++) {
        any_ungrouped |= !run->group;
        if (!colours_by_run(report)) continue;
        fputs("<span>", out);
        idm_html_swatch(out, colour_of(report, run->original));
        idm_html_run(out, run);
        if (!is_drawn(run)) fprintf(out, " (as %s)", run->original->tag);
        fputs("</span> ", out);
    }
    for (const idm_group *group = report->groups; group && !colours_by_run(report);
         group = group->next) {
        if (group->is_part) continue;
        fputs("<span>", out);
        idm_html_swatch(out, group->runs[0]->group - 1);
        fprintf(out, "%s</span> ", group->name);
    }
    if (any_ungrouped && !colours_by_run(report)) {
        fputs("<span>", out);
        idm_html_swatch(out, -1);
        fputs("in no group</span>", out);
    }
    fputs("</p>\n", out);
}

void idm_html_curves(FILE *out, const idm_report *report) {
    int64_t evaluations = 0;
    bool merged = false;
    for (int64_t i = 0; i < report->run_count; i++) {
        const idm_series *series = report->runs[i].series;
        merged |= series[IDM_LOSS].merges > 0;
        for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++)
            evaluations = idm_max(evaluations, series[metric].count);
    }
    fputs("<h2>Curves</h2>\n<p class=\"note\">", out);
    if (!idm_report_has(report, IDM_LOSS)) fputs("No step has been logged. ", out);
    if (merged)
        fputs("On a long curve the line is the mean of neighbouring steps, and the band reaches "
              "their "
              "lowest and highest value. ",
              out);
    if (evaluations == 0) fputs("No evaluation has been logged.", out);
    if (evaluations == 1)
        fputs("For curves of AUC and log loss, set <code>train.eval_every</code>.", out);
    fputs("</p>\n", out);
    if (report->run_count > 1) put_legend(out, report);
    for (idm_metric metric = IDM_LOSS; metric < report->metric_count; metric++)
        if (idm_report_has(report, metric))
            draw_curves(out, report, metric, metric == IDM_LOSS || evaluations > 1 ? TALL : SHORT);
}

static void draw_group(FILE *out, const idm_report *report, const idm_group *group,
                       idm_metric metric, const idm_axis *x, int64_t y) {
    const idm_spread spread = group->spreads[metric];
    fprintf(out, "<text class=\"y\" x=\"%d\" y=\"%" PRId64 "\" dy=\"4\">%s</text>", LEFT - 10, y,
            group->name);
    if (spread.count == 0) return;
    fprintf(out, "<g class=\"dots\" fill=\"%s\">", idm_html_colour(group->runs[0]->group - 1));
    for (int64_t i = 0; i < group->count; i++) {
        const double value = idm_report_final(report, group->runs[i], metric);
        if (isnan(value)) continue;
        fprintf(out, "<circle cx=\"%.1f\" cy=\"%" PRId64 "\" r=\"4\"><title>",
                idm_axis_place(x, value), y);
        idm_html_run(out, group->runs[i]);
        fprintf(out, ": %.6f</title></circle>", value);
    }
    fprintf(out, "</g><path class=\"mean\" d=\"M%.1f %" PRId64 "v18\"/>\n",
            idm_axis_place(x, spread.mean), y - 9);
}

static void draw_spreads(FILE *out, const idm_report *report, idm_metric metric) {
    idm_axis x = idm_axis_between(LEFT, NARROW - RIGHT);
    int64_t bottom = TOP, values = 0;
    for (const idm_group *group = report->groups; group; group = group->next) {
        bottom += ROW_HEIGHT;
        values += group->spreads[metric].count;
        for (int64_t i = 0; i < group->count; i++)
            idm_axis_cover(&x, idm_report_final(report, group->runs[i], metric));
    }
    if (values < 2) return;
    idm_axis_fit_values(&x);
    begin_figure(out, "spread", &report->metrics[metric], NARROW, bottom + ROW_HEIGHT,
                 ": each run, and the mean");
    idm_axis_draw_x(out, &x, (double)bottom, TOP);
    int64_t y = TOP + ROW_HEIGHT / 2;
    for (const idm_group *group = report->groups; group; group = group->next, y += ROW_HEIGHT)
        draw_group(out, report, group, metric, &x, y);
    fputs("</svg></figure>\n", out);
}

void idm_html_spreads(FILE *out, const idm_report *report) {
    for (idm_metric metric = IDM_FIRST_FIGURE; metric < report->metric_count; metric++)
        draw_spreads(out, report, metric);
}
