/* idembed report */
#include "tools/report.h"

#include "cli/command.h"
#include "cli/terminal.h"

static const char usage[] =
    "usage: idembed report DIR... [--out FILE] [--csv FILE] [--group-by KEY]...\n"
    "\n"
    "Writes one self-contained HTML page about runs of 'idembed train', finished or not: a\n"
    "summary of each, its curves, and time per phase. Finished runs that differ only in seeds, or\n"
    "in nothing, form a group. The page gives each group's spread, its paired differences from\n"
    "the first group, the churn of the predictions, and where the runs part.\n"
    "\n"
    "  --out FILE              where the page goes; by default to standard output\n"
    "  --csv FILE              also write each group's means and deviations\n"
    "  --runs-csv FILE         also write a row for each run\n"
    "  --differences-csv FILE  also write the paired differences, with 95% intervals\n"
    "  --churn-csv FILE        also write the prediction churn\n"
    "  --group-by KEY          group by this alone; repeatable. KEY is a dotted key or a section\n"
    "                          of the config, nondeterministic, data_digest, parent, version,\n"
    "                          ranks, threads, device, or folder, the directory that holds DIR\n"
    "  --scaling CSV           with no DIR: draw that table of 'idembed bench' as SVG instead\n"
    "  --title TEXT            of that picture; by default the table's path\n";

static idm_report_request request = {.warn = idm_warn};
static idm_texts group_by;
static const char *scaling, *title;

static const idm_option options[] = {
    {"--out", .text = &request.page},
    {"--csv", .text = &request.tables[IDM_GROUPS_TABLE]},
    {"--runs-csv", .text = &request.tables[IDM_RUNS_TABLE]},
    {"--differences-csv", .text = &request.tables[IDM_DIFFERENCES_TABLE]},
    {"--churn-csv", .text = &request.tables[IDM_CHURN_TABLE]},
    {"--group-by", .texts = &group_by},
    {"--scaling", .text = &scaling},
    {"--title", .text = &title},
    {0}};

static idm_status report(idm_invocation *call, idm_error *error) {
    bool has_tables = false;
    for (int i = 0; i < IDM_REPORT_TABLES; i++) has_tables |= request.tables[i] != NULL;
    if (scaling && (call->operands.count > 0 || has_tables || group_by.count > 0))
        return idm_fail(error, IDM_ERR_INVALID, "--scaling takes no DIR, --csv or --group-by");
    if (scaling) return idm_draw_scaling(scaling, title ? title : scaling, request.page, error);
    if (title) return idm_fail(error, IDM_ERR_INVALID, "--title is only for --scaling");
    if (call->operands.count == 0)
        return idm_missing_argument(call, "the directory of a run", error);
    request.runs = call->operands.items;
    request.run_count = (int64_t)call->operands.count;
    request.group_by = group_by.items;
    request.group_by_count = (int64_t)group_by.count;
    return idm_write_report(&request, error);
}

const idm_command idm_report_command = {"report",
                                        "DIR...",
                                        "write an HTML page about runs",
                                        usage,
                                        options,
                                        .most_operands = SIZE_MAX,
                                        .on_rank_0 = true,
                                        .run = report};
