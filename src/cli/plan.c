/* idembed plan */
#include "cli/command.h"
#include "cli/plan_text.h"
#include "cli/rates_text.h"
#include "cli/terminal.h"

static const char usage[] =
    "usage: idembed plan CONFIG --ranks N [OPTIONS]\n"
    "\n"
    "Places the tables of the YAML file CONFIG on N ranks, and prints each rank's memory, lookups\n"
    "and traffic, and a prediction of a step's time. It allocates no table, and reads only the\n"
    "start of the data, if that is there.\n"
    "\n"
    "  --ranks N          the ranks to plan for, up to 65536\n"
    "  --memory SIZE      of each rank, as 80GB or 512MiB; tables that do not fit get a cache\n"
    "  --table-memory SIZE\n"
    "                     the most that a rank gives to rows and their state, as in 'idembed "
    "train'\n"
    "  --device cpu|cuda  whose rates to plan with: one CPU core's, the default, or an H100's\n"
    "  --rates NAME=VALUE,...\n"
    "                     your own, for one rank, as 'idembed bench --rates' prints them; "
    "repeatable.\n"
    "                     FLOP/s: products, relu_products, rounded_products. Bytes/s: memory,\n"
    "                     gather, link (within a host), network. Per second: ids, rows, digest,\n"
    "                     data. Seconds: latency, launch. The ranks on a host: host_ranks\n"
    "  --sharding auto|table|column|row|replicated\n"
    "                     auto chooses for each table, to balance memory, lookups and traffic\n"
    "  --plan FILE        check and describe this plan instead of making one\n"
    "  --set KEY=VALUE    override a config value, as in --set train.batch=256; repeatable\n"
    "  --out FILE         write the plan there, for 'idembed train --plan FILE'\n"
    "  --json             print JSON\n"
    "\n"
    "Exit status: 0 done, 2 bad usage, config or data, or a plan that does not fit, 3 a failure\n"
    "while running.\n";

enum { MAX_RANKS = 65536 };

static idm_plan_request request = {.hardware.rank_bytes = INT64_MAX, .warn = idm_warn};
static int device;
static bool as_json;

static const char *const devices[] = {"cpu", "cuda", NULL};

static const idm_option options[] = {
    {"--ranks", .number = &request.ranks, .most = MAX_RANKS, .required = "N"},
    {"--memory", .take = idm_take_size, .target = &request.hardware.rank_bytes},
    {"--table-memory", .take = idm_take_size, .target = &request.hardware.table_memory},
    {"--device", .choice = &device, .choices = devices},
    {"--rates", .take = idm_take_rates, .target = &request.hardware.rates},
    {"--sharding", .text = &request.sharding},
    {"--plan", .text = &request.plan},
    {"--out", .text = &request.out},
    {"--json", .flag = &as_json},
    {0}};

static idm_status plan(idm_invocation *call, idm_error *error) {
    request.config_path = call->operands.items[0];
    request.hardware.on_gpus = device == 1;
    IDM_TRY(idm_load_config(call, request.config_path, error));
    idm_plan_preview preview;
    idm_status status = idm_preview_plan(&request, call->config, &preview, error);
    if (status == IDM_OK) status = idm_plan_print(&preview, as_json, error);
    idm_plan_preview_release(&preview);
    return status;
}

const idm_command idm_plan_command = {"plan",
                                      "CONFIG --ranks N",
                                      "place the tables, and predict a step's time",
                                      usage,
                                      options,
                                      IDM_TAKES_ONE_CONFIG,
                                      .on_rank_0 = true,
                                      .run = plan};
