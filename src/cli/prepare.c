/* idembed prepare */
#include "data/prepare.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/files.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "data/inputs.h"
#include "runtime/context.h"
#include "train/consistency.h"
#include "train/inherited_reading.h"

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

enum { OUT = IDM_FIRST_OPTION, OVERWRITE, SET, THREADS };

static const struct option known_options[] = {
    {"out", required_argument, NULL, OUT}, {"overwrite", no_argument, NULL, OVERWRITE},
    {"set", required_argument, NULL, SET}, {"threads", required_argument, NULL, THREADS},
    {"help", no_argument, NULL, IDM_HELP}, {0}};

typedef struct arguments {
    const char *config_path, *out;
    const char **overrides;
    size_t override_count;
    int64_t threads;
    bool overwrite, help;
} arguments;

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    arguments *a = context;
    switch (option) {
    case IDM_OPERAND:
        if (a->config_path)
            return idm_fail(error, IDM_ERR_INVALID,
                            "prepare takes one CONFIG, but got '%s' and '%s'", a->config_path,
                            value);
        a->config_path = value;
        break;
    case THREADS:
        IDM_TRY(idm_read_positive("--threads", value, &a->threads, error));
        if (a->threads <= IDM_MAX_THREADS) break;
        return idm_fail(error, IDM_ERR_INVALID, "--threads is %s, must be from 1 to %d", value,
                        IDM_MAX_THREADS);
    case OUT:
        a->out = value;
        break;
    case OVERWRITE:
        a->overwrite = true;
        break;
    case SET:
        a->overrides[a->override_count++] = value;
        break;
    default:
        a->help = true;
    }
    return IDM_OK;
}

static idm_status read_arguments(int argc, char **argv, arguments *a, idm_error *error) {
    if (!a->overrides) return idm_out_of_memory(error, "the arguments");
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, a, error));
    if (a->help || (a->config_path && a->out && *a->out)) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "prepare needs %s; try 'idembed prepare --help'",
                    a->config_path ? "--out FILE" : "a CONFIG");
}

static idm_status check_out(const arguments *a, const idm_config *config, idm_error *error) {
    struct stat info;
    const bool exists = stat(a->out, &info) == 0;
    if (exists ? !S_ISREG(info.st_mode) : a->out[strlen(a->out) - 1] == '/')
        return idm_fail(error, IDM_ERR_INVALID, "--out %s must name a regular file", a->out);
    char *copy = strdup(a->out);
    /* If the folder cannot be made, opening the file will say why. */
    if (copy) (void)idm_make_directories(dirname(copy));
    free(copy);
    const idm_inputs inputs = {.config_path = a->config_path, .config = config};
    IDM_TRY(idm_spare_inputs("--out", a->out, &inputs, error));
    if (!exists || a->overwrite) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s exists; replace it with --overwrite", a->out);
}

static void print_result(const char *path, const idm_preparation *result) {
    if (*result->warning.message)
        fprintf(stderr, "idembed: warning: %s\n", result->warning.message);
    idm_put_text(path);
    printf(": %" PRId64 " bytes", result->bytes);
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
        if (result->samples[split] > 0)
            printf(", %" PRId64 " %s samples", result->samples[split], idm_split_name(split));
    printf(", data digest %016" PRIx64 "\n", result->digest);
}

static idm_status prepare(const arguments *a, idm_config *config, idm_comm *world,
                          idm_error *error) {
    const bool speaks = world->rank == 0;
    IDM_TRY(idm_check_same_settings(world, idm_config_to_json(config, false), error));
    IDM_TRY(idm_comm_agree(world, speaks ? check_out(a, config, error) : IDM_OK, error));
    IDM_TRY(idm_inherit_parent_reading(world, config, error));
    const idm_context_options request = {
        .size = sizeof request, .device = "cpu", .threads = a->threads};
    idm_context *device = NULL;
    idm_preparation result;
    idm_status status = idm_context_create(world, &request, &device, error);
    if (status == IDM_OK && speaks && *device->warning.message)
        fprintf(stderr, "idembed: warning: %s\n", device->warning.message);
    if (status == IDM_OK)
        status = idm_prepare(config, a->out, 0, world, device->threads, &result, error);
    if (status == IDM_OK && speaks) print_result(a->out, &result);
    idm_context_destroy(device);
    return status;
}

idm_status idm_prepare_command(int argc, char **argv, idm_comm *world, int *exit_status,
                               idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    arguments a = {.overrides = idm_calloc(argc, sizeof(char *))};
    idm_config *config = NULL;
    idm_status status = read_arguments(argc, argv, &a, error);
    if (status == IDM_OK && !a.help)
        status = idm_config_load(a.config_path, a.overrides, a.override_count, &config, error);
    status = idm_agree(world, status, error);
    if (status == IDM_OK && a.help && world->rank == 0) fputs(usage, stdout);
    if (status == IDM_OK && !a.help) status = prepare(&a, config, world, error);
    idm_config_destroy(config);
    free(a.overrides);
    return status;
}
