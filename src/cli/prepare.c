/* idembed prepare */
#include <inttypes.h>

#include "cli/command.h"
#include "cli/terminal.h"
#include "tools/preparation.h"

static const char usage[] =
    "usage: [mpirun -np N] idembed prepare CONFIG --out FILE [OPTIONS]\n"
    "\n"
    "Parses all the data of CONFIG once, into a binary FILE that a run starts from at once:\n"
    "\n"
    "  idembed train CONFIG --out DIR --set data.format=prepared --set data.train=FILE\n"
    "\n"
    "That run has the same bytes as one from the text. The columns, the id mappings and the "
    "tables'\n"
    "rows are fixed from here on; the model, optimizer, batch, seeds and transform are not.\n"
    "\n"
    "  --out FILE         the file to write; it appears only when it is whole\n"
    "  --overwrite        replace FILE if it exists\n"
    "  --set KEY=VALUE    override a config value; repeatable\n"
    "  --threads N        per rank; by default the rank's share of the cores\n";

static idm_preparation_request request = {.warn = idm_warn};

static const idm_option options[] = {
    {"--out", .text = &request.out, .required = "FILE"},
    {"--overwrite", .flag = &request.overwrite},
    {"--threads", .number = &request.threads, .most = IDM_MAX_THREADS},
    {0}};

static idm_status prepare(idm_invocation *call, idm_error *error) {
    request.config_path = call->operands.items[0];
    IDM_TRY(idm_comm_agree(call->world, idm_load_config(call, request.config_path, error), error));
    idm_preparation result = {0};
    IDM_TRY(idm_write_prepared(&request, call->config, call->world, &result, error));
    if (!call->is_rank_0) return IDM_OK;
    idm_put_text(request.out);
    printf(": %" PRId64 " bytes", result.bytes);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        if (result.samples[split] > 0)
            printf(", %" PRId64 " %s samples", result.samples[split], idm_split_name(split));
    printf(", data digest %016" PRIx64 "\n", result.digest);
    return IDM_OK;
}

const idm_command idm_prepare_command = {"prepare",
                                         "CONFIG --out FILE",
                                         "parse the data once, into a binary file",
                                         usage,
                                         options,
                                         IDM_TAKES_ONE_CONFIG,
                                         .run = prepare};
