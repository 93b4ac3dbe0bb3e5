/* idembed report */
#include "tools/report.h"

#include "cli/command.h"
#include "cli/terminal.h"

static const char usage[] =
    "usage: idembed report DIR... [--out FILE] [--csv FILE] [--group-by KEY]...\n"
    "\n"
    "Writes one self-contained HTML page about runs of 'idembed train', finished or not: a "
    "summary\n"
    "of each, loss and AUC curves, time per phase and, for several runs, where they part and how\n"
    "much they vary. Finished runs that differ only in seeds, or in nothing, form a group.\n"
    "\n"
    "  --out FILE       where the page goes; by default to standard output\n"
    "  --csv FILE       also write each group's mean and deviation of AUC and log loss\n"
    "  --group-by KEY   group by this alone; repeatable. KEY is a dotted key or a section of the\n"
    "                   config, nondeterministic, data_digest, version, ranks, threads, device, "
    "or\n"
    "                   folder, the directory that holds DIR\n";

static idm_report_request request = {.warn = idm_warn};
static idm_texts group_by;

static const idm_option options[] = {{"--out", .text = &request.page},
                                     {"--csv", .text = &request.csv},
                                     {"--group-by", .texts = &group_by},
                                     {0}};

static idm_status report(idm_invocation *call, idm_error *error) {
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
                                        .least_operands = 1,
                                        .most_operands = SIZE_MAX,
                                        .needs = "the directory of a run",
                                        .on_rank_0 = true,
                                        .run = report};
