/* The page's tables of paired differences and of prediction churn. */
#include <inttypes.h>
#include <math.h>

#include "tools/report/html.h"

static void put_difference(FILE *out, const idm_report *report, const idm_difference *difference) {
    idm_html_begin_group(out, difference->group);
    fputs("<td class=\"text\">", out);
    idm_html_text(out, report->metrics[difference->metric].title);
    fprintf(out, "</td><td class=\"n\">%" PRId64 "</td>", difference->spread.count);
    idm_html_number(out, "%+.6f", difference->spread.mean);
    if (isnan(difference->low))
        idm_html_number(out, "%f", difference->low);
    else
        fprintf(out, "<td class=\"n%s\">%+.6f to %+.6f</td>",
                difference->low > 0.0 || difference->high < 0.0 ? " clear" : "", difference->low,
                difference->high);
    fputs("</tr>\n", out);
}

void idm_html_differences(FILE *out, const idm_report *report) {
    if (!report->differences) return;
    fputs("<h2>Differences from G1</h2>\n<p class=\"note\">Each run minus the run of G1 with the "
          "same seeds. The interval is Student's, and needs two pairs; it is bold if it leaves out "
          "0. It covers the seeds, but not the choice of held-out samples.</p>\n"
          "<div class=\"table\"><table id=\"differences\">\n<tr><th>group</th><th>metric</th>"
          "<th class=\"n\">pairs</th><th class=\"n\">mean difference</th>"
          "<th class=\"n\">95% interval</th></tr>\n",
          out);
    for (const idm_difference *row = report->differences; row; row = row->next)
        put_difference(out, report, row);
    fputs(IDM_END_OF_TABLE, out);
}

static void put_churn(FILE *out, const idm_churn *churn) {
    idm_html_begin_group(out, churn->group);
    fprintf(out, "<td>%s</td><td class=\"text\">",
            churn->against == churn->group ? "each other" : churn->against->name);
    idm_html_text(out, churn->label);
    fprintf(out, "</td><td class=\"n\">%" PRId64 "</td>", churn->pairs);
    idm_html_number(out, "%.2f%%", 100.0 * churn->flipped);
    idm_html_number(out, "%.3g", churn->absolute);
    idm_html_number(out, "%.2f%%", 100.0 * churn->relative);
    fputs("</tr>\n", out);
}

void idm_html_churn(FILE *out, const idm_report *report) {
    if (!report->churn) return;
    fputs("<h2>Prediction churn</h2>\n<p class=\"note\">How differently two runs score the same "
          "held-out sample, on average: how often they fall on different sides of 0.5, how far "
          "apart they are, and that distance over their mean.</p>\n"
          "<div class=\"table\"><table id=\"churn\">\n<tr><th>group</th><th>against</th>"
          "<th>label</th><th class=\"n\">pairs</th><th class=\"n\">flipped</th>"
          "<th class=\"n\">mean distance</th><th class=\"n\">relative distance</th></tr>\n",
          out);
    for (const idm_churn *row = report->churn; row; row = row->next) put_churn(out, row);
    fputs(IDM_END_OF_TABLE, out);
}
