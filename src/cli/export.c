/* idembed export */
#include "tools/export.h"

#include <inttypes.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal.h"

static const char usage[] =
    "usage: idembed export CHECKPOINT --table NAME [--out FILE] [OPTIONS]\n"
    "\n"
    "Writes each id of a table with its vector. CHECKPOINT is a run's directory or a checkpoint.\n"
    "A keyed table holds text as hashes, so the text is taken from the run's data, and from that\n"
    "of the runs that it continues. A fixed table's ids are its row numbers, unless --data is "
    "given.\n"
    "\n"
    "  --table NAME    as in the config, or in a PyTorch model's state_dict\n"
    "  --out FILE      Parquet if it ends in .parquet, and else CSV; by default standard output\n"
    "  --data FILE     take the ids' text from there; repeatable\n"
    "  --config FILE   read the data as this config says, and not as the run's own does\n"
    "  --keys          read no data, and write the keys as numbers\n"
    "\n"
    "Exit status: 0 done, 2 bad usage, checkpoint or data, 3 a failure while writing.\n";

static idm_export_request request = {.warn = idm_warn};
static idm_texts files;

static const idm_option options[] = {{"--table", .text = &request.table, .required = "NAME"},
                                     {"--out", .text = &request.out},
                                     {"--data", .texts = &files},
                                     {"--config", .text = &request.config},
                                     {"--keys", .flag = &request.keys_only},
                                     {0}};

static idm_status export_table(idm_invocation *call, idm_error *error) {
    if (request.keys_only && (files.count > 0 || request.config))
        return idm_fail(error, IDM_ERR_INVALID, "--keys reads no data, so leave out %s",
                        request.config ? "--config" : "--data");
    request.checkpoint = call->operands.items[0];
    request.files = files.items;
    request.file_count = files.count;
    int64_t count = 0;
    IDM_TRY(idm_export(&request, &count, error));
    if (request.out && strcmp(request.out, "-") != 0)
        fprintf(stderr, "wrote %" PRId64 " id%s\n", count, count == 1 ? "" : "s");
    return IDM_OK;
}

const idm_command idm_export_command = {"export",
                                        "RUN --table NAME",
                                        "write a table's ids with their vectors",
                                        usage,
                                        options,
                                        .least_operands = 1,
                                        .most_operands = 1,
                                        .needs = "a CHECKPOINT",
                                        .takes = "one CHECKPOINT",
                                        .on_rank_0 = true,
                                        .run = export_table};
