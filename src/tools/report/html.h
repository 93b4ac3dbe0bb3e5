/* Writes the pieces of a report's HTML page: escaped text, cells, colours and charts. */
#ifndef IDM_TOOLS_REPORT_HTML_H
#define IDM_TOOLS_REPORT_HTML_H

#include "tools/report/stages.h"

/* Writes a user's text so that it is safe between tags and in an attribute; NULL gives a dash. */
void idm_html_text(FILE *out, const char *text);

/* Writes a key such as dense_update with spaces for its underscores. */
void idm_html_words(FILE *out, const char *key);

/* Writes a table cell with a number in `format`, or with a dash if it is not finite. */
void idm_html_number(FILE *out, const char *format, double value);

/* The CSS for the text and the grid of every chart. */
#define IDM_CHART_STYLE                                                                            \
    "text{font-size:12px;fill:#58626e;text-anchor:middle}\n"                                       \
    "text.y{text-anchor:end}\n"                                                                    \
    ".grid{stroke:#e3e6ea}\n"

/* The colours repeat after this many. */
enum { IDM_COLOUR_COUNT = 10 };

/* Returns a CSS colour, which is grey for a negative index. */
const char *idm_html_colour(int64_t index);

/* Writes a square of that colour, as in a legend. */
void idm_html_swatch(FILE *out, int64_t colour);

/* Writes a run's tag and name. */
void idm_html_run(FILE *out, const idm_report_run *run);

/* Begins a table's row with a cell that names the group. */
void idm_html_begin_group(FILE *out, const idm_group *group);

#define IDM_END_OF_TABLE "</table></div>\n"

/* Returns whether any run has logged the metric. */
bool idm_report_has(const idm_report *report, idm_metric metric);

void idm_html_curves(FILE *out, const idm_report *report);

/* Draws each group's final values as dots around their mean. */
void idm_html_spreads(FILE *out, const idm_report *report);

void idm_html_differences(FILE *out, const idm_report *report);
void idm_html_churn(FILE *out, const idm_report *report);
void idm_html_timings(FILE *out, const idm_report *report);

#endif
