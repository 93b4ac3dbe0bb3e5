/* Runs the stages of a report in order, and writes its files. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "tools/report/stages.h"

typedef struct outputs {
    idm_output page, csv;
} outputs;

static idm_status open_outputs(const idm_report_request *a, outputs *out, idm_error *error) {
    IDM_TRY(idm_output_open(&out->page, "--out", a->page, error));
    out->page.reader_may_leave = true;
    if (!a->csv) return IDM_OK;
    char *target = idm_output_target(a->csv);
    const bool same = target && out->page.target ? !strcmp(target, out->page.target)
                                                 : a->page && !strcmp(a->page, a->csv);
    free(target);
    if (same) return idm_fail(error, IDM_ERR_INVALID, "--out and --csv are both '%s'", a->page);
    IDM_TRY(idm_output_open(&out->csv, "--csv", a->csv, error));
    out->csv.reader_may_leave = true;
    return IDM_OK;
}

static idm_status write_outputs(const idm_report *report, outputs *out, idm_error *error) {
    if (out->csv.file) {
        idm_report_write_csv(report, out->csv.file);
        IDM_TRY(idm_output_flush(&out->csv, error));
    }
    idm_report_write_page(report, out->page.file);
    IDM_TRY(idm_output_finish(&out->page, error));
    return out->csv.file ? idm_output_finish(&out->csv, error) : IDM_OK;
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

static idm_status run_stages(idm_report *report, outputs *out, idm_error *error) {
    const idm_report_request *request = report->request;
    IDM_TRY(open_outputs(request, out, error));
    IDM_TRY(idm_report_read(report, request->runs, request->run_count, error));
    IDM_TRY(idm_report_find_keys(report, request->group_by, request->group_by_count, error));
    IDM_TRY(idm_report_compare(report, error));
    IDM_TRY(idm_report_group(report, request->group_by, request->group_by_count, error));
    if (request->csv) warn_of_ungrouped(report);
    return write_outputs(report, out, error);
}

idm_status idm_write_report(const idm_report_request *request, idm_error *error) {
    idm_report report = {.request = request};
    outputs out = {0};
    const idm_status status = run_stages(&report, &out, error);
    idm_output_close(&out.page);
    idm_output_close(&out.csv);
    idm_report_release(&report);
    return status;
}
