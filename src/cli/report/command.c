/* idembed report */
#include "cli/report/report.h"

#include <stdlib.h>
#include <string.h>

#include "base/output.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "comm/comm.h"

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

enum { OUT = IDM_FIRST_OPTION, CSV, GROUP_BY };

static const struct option known_options[] = {{"out", required_argument, NULL, OUT},
                                              {"csv", required_argument, NULL, CSV},
                                              {"group-by", required_argument, NULL, GROUP_BY},
                                              {"help", no_argument, NULL, IDM_HELP},
                                              {NULL, 0, NULL, 0}};

typedef struct arguments {
    const char **runs, **group_by;
    int64_t run_count, group_by_count;
    const char *out, *csv;
    bool help;
} arguments;

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    (void)error;
    arguments *a = context;
    if (option == IDM_OPERAND) a->runs[a->run_count++] = value;
    if (option == GROUP_BY) a->group_by[a->group_by_count++] = value;
    if (option == OUT) a->out = value;
    if (option == CSV) a->csv = value;
    a->help |= option == IDM_HELP;
    return IDM_OK;
}

typedef struct outputs {
    idm_output page, csv;
} outputs;

static idm_status open_outputs(const arguments *a, outputs *out, idm_error *error) {
    IDM_TRY(idm_output_open(&out->page, "--out", a->out, error));
    out->page.reader_may_leave = true;
    if (!a->csv) return IDM_OK;
    char *target = idm_output_target(a->csv);
    const bool same = target && out->page.target ? !strcmp(target, out->page.target)
                                                 : a->out && !strcmp(a->out, a->csv);
    free(target);
    if (same) return idm_fail(error, IDM_ERR_INVALID, "--out and --csv are both '%s'", a->out);
    IDM_TRY(idm_output_open(&out->csv, "--csv", a->csv, error));
    out->csv.reader_may_leave = true;
    return IDM_OK;
}

/* Neither file is replaced until both are written. */
static idm_status write_outputs(const idm_report *report, outputs *out, idm_error *error) {
    if (out->csv.file) {
        idm_report_write_csv(report, out->csv.file);
        IDM_TRY(idm_output_flush(&out->csv, error));
    }
    idm_report_write_page(report, out->page.file);
    IDM_TRY(idm_output_finish(&out->page, error));
    return out->csv.file ? idm_output_finish(&out->csv, error) : IDM_OK;
}

static idm_status carry_out(int argc, char **argv, idm_report *report, outputs *out,
                            idm_error *error) {
    arguments a = {.runs = idm_arena_alloc(&report->arena, argc, sizeof *a.runs),
                   .group_by = idm_arena_alloc(&report->arena, argc, sizeof *a.group_by)};
    IDM_TRY(idm_report_built(a.runs && a.group_by, error));
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, &a, error));
    if (a.help) {
        fputs(usage, stdout);
        return IDM_OK;
    }
    if (a.run_count == 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "report needs the directory of a run; try 'idembed report --help'");
    IDM_TRY(open_outputs(&a, out, error));
    IDM_TRY(idm_report_read(report, a.runs, a.run_count, error));
    IDM_TRY(idm_report_find_keys(report, a.group_by, a.group_by_count, error));
    IDM_TRY(idm_report_compare(report, error));
    IDM_TRY(idm_report_group(report, a.group_by, a.group_by_count, error));
    if (a.csv) {
        int64_t left_out = 0;
        for (int64_t i = 0; i < report->run_count; i++) left_out += !report->runs[i].group;
        if (left_out)
            fprintf(
                stderr,
                "idembed: warning: the CSV leaves out %lld of %lld runs, which are unfinished or "
                "have no run.json\n",
                (long long)left_out, (long long)report->run_count);
    }
    return write_outputs(report, out, error);
}

idm_status idm_report_command(int argc, char **argv, idm_comm *world, int *exit_status,
                              idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    idm_report report = {0};
    outputs out = {0};
    const idm_status status =
        world->rank == 0 ? carry_out(argc, argv, &report, &out, error) : IDM_OK;
    idm_output_close(&out.page);
    idm_output_close(&out.csv);
    idm_report_release(&report);
    return idm_agree(world, status, error);
}
