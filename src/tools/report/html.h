/* What the parts of the page share, and the parts that have files of their own. */
#ifndef IDM_TOOLS_REPORT_HTML_H
#define IDM_TOOLS_REPORT_HTML_H

#include "tools/report/stages.h"

/* Users' text, safe between tags and in a quoted attribute. NULL is a dash. */
void idm_html_text(FILE *out, const char *text);

/* Writes a key such as dense_update with spaces for its underscores. */
void idm_html_words(FILE *out, const char *key);

/* A cell with a number in `format`, or with a dash if it is not finite. */
void idm_html_number(FILE *out, const char *format, double value);

/* The CSS for the text and the grid of every chart. */
#define IDM_CHART_STYLE                                                                            \
    "text{font-size:12px;fill:#58626e;text-anchor:middle}\n"                                       \
    "text.y{text-anchor:end}\n"                                                                    \
    ".grid{stroke:#e3e6ea}\n"

/* The colours repeat after this many. */
enum { IDM_COLOUR_COUNT = 10 };

/* Grey for a negative index. */
const char *idm_html_colour(int64_t index);

/* A square of that colour, as in a legend. */
void idm_html_swatch(FILE *out, int64_t colour);

/* A run's tag and name. */
void idm_html_run(FILE *out, const idm_report_run *run);

/* Whether any run has a value of it. */
bool idm_report_has(const idm_report *report, idm_metric metric);

void idm_html_curves(FILE *out, const idm_report *report);

/* Each group's final values, as dots around their mean. */
void idm_html_spreads(FILE *out, const idm_report *report);

void idm_html_timings(FILE *out, const idm_report *report);

#endif
