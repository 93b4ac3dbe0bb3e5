/* Runs the stages of a report in order, and writes its files. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "tools/report/stages.h"

/* The outputs are the tables, and then the page. */
enum { PAGE = IDM_REPORT_TABLES, OUTPUTS };

static const char *const options[OUTPUTS] = {"--csv", "--runs-csv", "--differences-csv",
                                             "--churn-csv", "--out"};

static const char *path_of(const idm_report_request *request, int output) {
    return output == PAGE ? request->page : request->tables[output];
}

/* Refuses an output whose file is that of one of those after it, which are open. */
static idm_status check_is_its_own(const idm_report_request *request, const idm_output *out,
                                   int output, idm_error *error) {
    const char *path = path_of(request, output);
    char *target = idm_output_target(path);
    idm_status status = IDM_OK;
    for (int i = output + 1; i < OUTPUTS; i++) {
        const char *other = path_of(request, i);
        if (target && out[i].target ? !strcmp(target, out[i].target)
                                    : other && !strcmp(other, path))
            status = idm_fail(error, IDM_ERR_INVALID, "%s and %s are both '%s'", options[i],
                              options[output], other);
    }
    free(target);
    return status;
}

static idm_status open_outputs(const idm_report_request *request, idm_output *out,
                               idm_error *error) {
    for (int i = PAGE; i >= 0; i--) {
        if (i != PAGE && !request->tables[i]) continue;
        if (i != PAGE) IDM_TRY(check_is_its_own(request, out, i, error));
        IDM_TRY(idm_output_open(&out[i], options[i], path_of(request, i), error));
        out[i].reader_may_leave = true;
    }
    return IDM_OK;
}

static idm_status write_outputs(const idm_report *report, idm_output *out, idm_error *error) {
    for (idm_report_table table = 0; table < IDM_REPORT_TABLES; table++) {
        if (!out[table].file) continue;
        idm_report_write_csv(report, table, out[table].file);
        IDM_TRY(idm_output_flush(&out[table], error));
    }
    idm_report_write_page(report, out[PAGE].file);
    for (int i = PAGE; i >= 0; i--)
        if (out[i].file) IDM_TRY(idm_output_finish(&out[i], error));
    return IDM_OK;
}

static void warn_of_ungrouped(const idm_report *report) {
    int64_t left_out = 0;
    for (int64_t i = 0; i < report->run_count; i++) left_out += !report->runs[i].group;
    idm_error warning;
    idm_describe(&warning,
                 "the CSV leaves out %" PRId64 " of %" PRId64
                 " runs, which are unfinished or have no run.json",
                 left_out, report->run_count);
    if (left_out) report->request->warn(warning.message);
}

static idm_status run_stages(idm_report *report, idm_output *out, idm_error *error) {
    const idm_report_request *request = report->request;
    IDM_TRY(open_outputs(request, out, error));
    IDM_TRY(idm_report_read(report, request->runs, request->run_count, error));
    IDM_TRY(idm_report_find_keys(report, request->group_by, request->group_by_count, error));
    IDM_TRY(idm_report_compare(report, error));
    IDM_TRY(idm_report_group(report, request->group_by, request->group_by_count, error));
    IDM_TRY(idm_report_find_differences(report, error));
    IDM_TRY(idm_report_find_churn(report, error));
    if (request->tables[IDM_GROUPS_TABLE]) warn_of_ungrouped(report);
    return write_outputs(report, out, error);
}

idm_status idm_write_report(const idm_report_request *request, idm_error *error) {
    idm_report report = {.request = request};
    idm_output out[OUTPUTS] = {0};
    const idm_status status = run_stages(&report, out, error);
    for (int i = 0; i < OUTPUTS; i++) idm_output_close(&out[i]);
    idm_report_release(&report);
    return status;
}
