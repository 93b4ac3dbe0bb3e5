/* idembed plan */
#include <stdio.h>

#include "base/alloc.h"
#include "base/choice.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plan/data.h"
#include "cli/plan/report.h"
#include "config/spelling.h"
#include "data/inputs.h"
#include "plan/file.h"
#include "plan/survey.h"

static const char usage[] =
    "usage: idembed plan CONFIG --ranks N [OPTIONS]\n"
    "\n"
    "Places the tables of the YAML file CONFIG on N ranks, and prints each rank's memory, lookups\n"
    "and traffic. It allocates no table, and reads only the start of the data, if that is there.\n"
    "\n"
    "  --ranks N          the ranks to plan for, up to 65536\n"
    "  --memory SIZE      of each rank, as 80GB or 512MiB; fails if no plan is found that fits\n"
    "  --device cpu|cuda  whose costs to plan with; cpu by default\n"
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

enum { RANKS = IDM_FIRST_OPTION, MEMORY, DEVICE, SHARDING, PLAN, SET, OUT, JSON };

static const struct option known_options[] = {
    {"ranks", required_argument, NULL, RANKS},   {"memory", required_argument, NULL, MEMORY},
    {"device", required_argument, NULL, DEVICE}, {"sharding", required_argument, NULL, SHARDING},
    {"plan", required_argument, NULL, PLAN},     {"set", required_argument, NULL, SET},
    {"out", required_argument, NULL, OUT},       {"json", no_argument, NULL, JSON},
    {"help", no_argument, NULL, IDM_HELP},       {NULL, 0, NULL, 0}};

typedef struct arguments {
    const char *config_path, *plan_path, *out_path;
    const char **overrides;
    size_t override_count;
    int64_t ranks;
    idm_hardware hardware;
    idm_sharding sharding;
    bool json, help;
} arguments;

/* GB is 10^9 bytes. GiB is 2^30, and so is G, as for Slurm. 0 if `text` is no unit. */
static double unit_bytes(const char *text) {
    static const char prefixes[] = "kmgtp";
    const int64_t length = (int64_t)strlen(text);
    if (idm_is_one_of(text, length, (const char *const[]){"", "b", NULL})) return 1.0;
    const char *prefix = strchr(prefixes, idm_lower(*text));
    const bool binary = idm_is_one_of(text + 1, length - 1, (const char *const[]){"", "ib", NULL});
    if (!prefix || !(binary || (length == 2 && idm_lower(text[1]) == 'b'))) return 0.0;
    double bytes = 1.0;
    for (const char *p = prefixes; p <= prefix; p++) bytes *= binary ? 1024.0 : 1000.0;
    return bytes;
}

static idm_status read_memory(const char *text, int64_t *bytes, idm_error *error) {
    char *end = NULL;
    const double number = strtod(text, &end), size = number * unit_bytes(end + strspn(end, " "));
    if (!(size >= 1.0 && size < 0x1p63))
        return idm_fail(error, IDM_ERR_INVALID,
                        "--memory is '%s', must be a size such as 80GB or 512MiB", text);
    *bytes = (int64_t)size;
    return IDM_OK;
}

static idm_status read_ranks(const char *text, int64_t *ranks, idm_error *error) {
    IDM_TRY(idm_read_positive("--ranks", text, ranks, error));
    if (*ranks <= MAX_RANKS) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "--ranks is '%s', must be at most %d", text, MAX_RANKS);
}

static idm_status read_device(const char *text, bool *on_gpus, idm_error *error) {
    int index = 0;
    IDM_TRY(idm_choose("device", text, (const char *const[]){"cpu", "cuda", NULL}, &index, error));
    *on_gpus = index == 1;
    return IDM_OK;
}

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    arguments *a = context;
    switch (option) {
    case IDM_OPERAND:
        if (a->config_path)
            return idm_fail(error, IDM_ERR_INVALID, "plan takes one CONFIG, but got '%s' and '%s'",
                            a->config_path, value);
        a->config_path = value;
        break;
    case RANKS:
        return read_ranks(value, &a->ranks, error);
    case MEMORY:
        return read_memory(value, &a->hardware.rank_bytes, error);
    case DEVICE:
        return read_device(value, &a->hardware.on_gpus, error);
    case SHARDING:
        return idm_read_sharding(value, &a->sharding, error);
    case PLAN:
        a->plan_path = value;
        break;
    case SET:
        a->overrides[a->override_count++] = value;
        break;
    case OUT:
        a->out_path = value;
        break;
    case JSON:
        a->json = true;
        break;
    default:
        a->help = true;
    }
    return IDM_OK;
}

static idm_status read_arguments(int argc, char **argv, arguments *a, idm_error *error) {
    if (!a->overrides) return idm_out_of_memory(error, "the arguments");
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, a, error));
    if (a->help) return IDM_OK;
    if (!a->config_path || !a->ranks)
        return idm_fail(error, IDM_ERR_INVALID, "plan needs %s; try 'idembed plan --help'",
                        a->config_path ? "--ranks N" : "a CONFIG");
    return idm_plan_check_wish(a->plan_path, a->sharding, error);
}

static idm_status make_plan(const arguments *a, const idm_plan_report *report, idm_output *out,
                            idm_error *error) {
    const idm_workload *workload = &report->workload;
    const int ranks = (int)a->ranks;
    IDM_TRY(a->plan_path
                ? idm_plan_read(a->plan_path, workload->spec, ranks, report->plan, error)
                : idm_plan_choose(workload, &a->hardware, a->sharding, report->plan, error));
    const idm_status fit =
        idm_plan_check(workload, &a->hardware, report->plan, report->costs, error);
    /* The memory that is lacking is not this process's. */
    if (fit != IDM_OK) return IDM_ERR_INVALID;
    if (a->out_path) IDM_TRY(idm_plan_write(out, workload->spec, ranks, report->plan, error));
    return idm_plan_print(report, a->json, error);
}

static idm_status plan_config(const arguments *a, const idm_config *config, idm_output *out,
                              idm_error *error) {
    idm_table_spec *tables = idm_calloc(config->table_count, sizeof *tables);
    idm_feature_spec *features = idm_calloc(config->feature_count, sizeof *features);
    idm_plan_report report = {.config = config,
                              .hardware = a->hardware,
                              .plan = idm_calloc(config->table_count, sizeof(idm_placement)),
                              .costs = idm_calloc(a->ranks, sizeof(idm_cost))};
    idm_status status = IDM_OK;
    if (tables && features && report.plan && report.costs) {
        const idm_embedding_spec spec = idm_spec_of_config(config, tables, features);
        status = idm_survey_start_of_data(config, &spec, (int)a->ranks, &report.workload,
                                          &report.sampled, error);
        if (status == IDM_OK) status = make_plan(a, &report, out, error);
    } else {
        status = idm_out_of_memory(error, "the plan");
    }
    idm_workload_release(&report.workload);
    free(report.costs);
    free(report.plan);
    free(features);
    free(tables);
    return status;
}

static idm_status plan_alone(int argc, char **argv, idm_error *error) {
    arguments a = {.overrides = idm_calloc(argc, sizeof(char *)), .hardware.rank_bytes = INT64_MAX};
    idm_config *config = NULL;
    idm_status status = read_arguments(argc, argv, &a, error);
    if (status == IDM_OK && a.help) fputs(usage, stdout);
    if (status == IDM_OK && !a.help)
        status = idm_config_load(a.config_path, a.overrides, a.override_count, &config, error);
    const idm_inputs inputs = {.config_path = a.config_path, .plan = a.plan_path, .config = config};
    idm_output out = {0};
    if (config && a.out_path)
        status = idm_output_open_sparing(&out, "--out", a.out_path, &inputs, error);
    if (config && status == IDM_OK) status = plan_config(&a, config, &out, error);
    idm_output_close(&out);
    idm_config_destroy(config);
    free(a.overrides);
    return status;
}

idm_status idm_plan_command(int argc, char **argv, idm_comm *world, int *exit_status,
                            idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    return idm_comm_agree(world, idm_comm_rank(world) == 0 ? plan_alone(argc, argv, error) : IDM_OK,
                          error);
}
