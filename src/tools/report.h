/* Writes the HTML page and the CSV tables that compare runs, and the plot of a scaling experiment.
 */
#ifndef IDM_TOOLS_REPORT_H
#define IDM_TOOLS_REPORT_H

#include <stdint.h>

#include "idembed/status.h"

typedef enum idm_report_table {
    IDM_GROUPS_TABLE,
    IDM_RUNS_TABLE,
    IDM_DIFFERENCES_TABLE,
    IDM_CHURN_TABLE,
    IDM_REPORT_TABLES
} idm_report_table;

typedef struct idm_report_request {
    const char *const *runs; /* directories; at least one */
    const char *const
        *group_by; /* dotted keys; without any, runs that differ only in seeds form a group */
    int64_t run_count, group_by_count;
    const char *page;                      /* the file to write; NULL for standard output */
    const char *tables[IDM_REPORT_TABLES]; /* the CSV files to write; NULL for none */
    void (*warn)(const char *text);
} idm_report_request;

/* No file is replaced until all are written. */
IDM_NODISCARD idm_status idm_write_report(const idm_report_request *request, idm_error *error);

/* Draws `table`, a CSV file that idembed bench wrote, as SVG. A NULL `picture` is standard
 * output. */
IDM_NODISCARD idm_status idm_draw_scaling(const char *table, const char *title, const char *picture,
                                          idm_error *error);

#endif
