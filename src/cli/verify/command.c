/* idembed verify */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/choice.h"
#include "base/error.h"
#include "base/host.h"
#include "base/nondeterminism.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/scratch.h"
#include "cli/verify/launch.h"
#include "cli/verify/table.h"
#include "comm/launch.h"
#include "plan/plan.h"

static const char usage[] =
    "usage: [mpirun -np N] idembed verify CONFIG [OPTIONS]\n"
    "\n"
    "Trains CONFIG in many ways, called cells, and prints the digests of each one's checkpoint,\n"
    "metrics and trace, and the step and stage at which a cell parts from the first. It starts\n"
    "mpirun on this host itself, unless a launcher has given it ranks.\n"
    "\n"
    "  --steps N          train N steps instead of the config's\n"
    "  --set KEY=VALUE    override a config value; repeatable\n"
    "  --nondeterministic[=atomics|allreduce]\n"
    "                     run every cell in the nondeterministic mode, to see them differ\n"
    "\n"
    "The cells try each item of these lists, and each sharding on each number of ranks:\n"
    "  --ranks 1,2,...    by default 1 to 4, and all that a launcher has given\n"
    "  --threads 1,2,...  by default 1 to 3, and a rank's share of the cores\n"
    "  --sharding auto,table,column,row,replicated\n"
    "  --plan FILE        also this plan, on the ranks that it is for; repeatable\n"
    "  --isa portable,... by default the instruction sets that all ranks have; implies the CPU\n"
    "  --device cpu,cuda  by default cuda too if all ranks have a GPU\n"
    "  --comm mpi,nccl    the transports of the cuda cells\n"
    "  --all              every combination of them instead\n"
    "\n"
    "  --scratch DIR      where the runs go, shared by all ranks; by default $TMPDIR or /tmp, but\n"
    "                     on several hosts the working directory\n"
    "  --keep             keep the runs, for 'idembed diff'\n"
    "  --timeout SECONDS  end the job when a rank is this late; 1800 by default, 0 for never\n"
    "\n"
    "Exit status: 0 all the same, 1 a cell differs, 2 bad usage, config or data, 3 a failure "
    "while\n"
    "running.\n";

enum { STEPS = IDM_FIRST_OPTION, SET, CONTROL, RANKS, THREADS, SHARDING, PLAN, ISA, DEVICE, COMM };
enum { ALL = COMM + 1, SCRATCH, KEEP };

/* More than this many ranks on one host, beyond its cores, is more likely a slip than a wish. */
enum { MAX_SPARE_RANKS = 64 };

static const struct option known_options[] = {
    {"steps", required_argument, NULL, STEPS},
    {"set", required_argument, NULL, SET},
    {"nondeterministic", optional_argument, NULL, CONTROL},
    {"ranks", required_argument, NULL, RANKS},
    {"threads", required_argument, NULL, THREADS},
    {"sharding", required_argument, NULL, SHARDING},
    {"plan", required_argument, NULL, PLAN},
    {"isa", required_argument, NULL, ISA},
    {"device", required_argument, NULL, DEVICE},
    {"comm", required_argument, NULL, COMM},
    {"all", no_argument, NULL, ALL},
    {"scratch", required_argument, NULL, SCRATCH},
    {"keep", no_argument, NULL, KEEP},
    {"help", no_argument, NULL, IDM_HELP},
    {NULL, 0, NULL, 0}};

typedef struct arguments {
    const char *config_path, *scratch_parent;
    const char **overrides;
    size_t override_count;
    char steps_override[48];
    idm_verify_choices choices;
    idm_verify_job job;
    idm_error warning;
    bool help;
} arguments;

static idm_status too_many(const char *option, idm_error *error) {
    return idm_fail(error, IDM_ERR_INVALID, "%s takes at most %d values", option, IDM_MAX_CHOICES);
}

/* Adds the items of a list with commas, each once. `known`, unless NULL, are those allowed. */
static idm_status take_words(const char *option, const char *list, const char *const *known,
                             idm_words *words, idm_error *error) {
    for (const char *rest = list;; rest++) {
        const size_t length = strcspn(rest, ",");
        char word[IDM_WORD_SIZE] = "";
        int index = 0;
        if (length == 0 || length >= sizeof word)
            return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', which has an item that is %s",
                            option, list, length ? "too long" : "empty");
        memcpy(word, rest, length);
        if (known) IDM_TRY(idm_choose(option, word, known, &index, error));
        if (!idm_words_have(words, word)) {
            if (words->count == IDM_MAX_CHOICES) return too_many(option, error);
            memcpy(words->items[words->count++], word, sizeof word);
        }
        rest += length;
        if (!*rest) return IDM_OK;
    }
}

static idm_status take_numbers(const char *option, const char *list, int64_t most,
                               idm_numbers *numbers, idm_error *error) {
    idm_words words = {.count = 0};
    IDM_TRY(take_words(option, list, NULL, &words, error));
    for (int i = 0; i < words.count; i++) {
        int64_t number = 0;
        IDM_TRY(idm_read_positive(option, words.items[i], &number, error));
        if (number > most)
            return idm_fail(error, IDM_ERR_INVALID, "%s is %s, must be at most %" PRId64, option,
                            words.items[i], most);
        if (numbers->count == IDM_MAX_CHOICES) return too_many(option, error);
        numbers->items[numbers->count++] = number;
    }
    return IDM_OK;
}

/* Only its ranks are needed here; the trainer checks the rest. */
static idm_status take_plan(const char *path, idm_verify_choices *choices, idm_error *error) {
    if (choices->plan_ranks.count == IDM_MAX_CHOICES) return too_many("--plan", error);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return idm_fail(error, IDM_ERR_INVALID, "%s: cannot read the plan: %s", path,
                        strerror(errno));
    char mark[4] = ""; /* of byte order, which some editors write */
    if (!fgets(mark, sizeof mark, file) || strcmp(mark, "\xef\xbb\xbf") != 0) rewind(file);
    json_t *plan = json_loadf(file, 0, NULL);
    const int64_t ranks = json_integer_value(json_object_get(plan, "ranks"));
    json_decref(plan);
    fclose(file);
    if (ranks < 1)
        return idm_fail(error, IDM_ERR_INVALID,
                        "%s: not a plan, which is JSON with a number of 'ranks'; write one with "
                        "'idembed plan'",
                        path);
    choices->plans[choices->plan_ranks.count] = path;
    choices->plan_ranks.items[choices->plan_ranks.count++] = ranks;
    return IDM_OK;
}

static idm_status take_steps(arguments *a, const char *value, idm_error *error) {
    int64_t steps = 0;
    IDM_TRY(idm_read_positive("--steps", value, &steps, error));
    snprintf(a->steps_override, sizeof a->steps_override, "train.steps=%" PRId64, steps);
    return IDM_OK;
}

static idm_status take_control(arguments *a, const char *mode, idm_error *error) {
    idm_nondeterminism control;
    a->job.nondeterministic = mode;
    IDM_TRY(idm_nondeterminism_read(mode, &control, error));
    return idm_nondeterminism_permit(control, "verify", &a->warning, error);
}

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    static const char *const devices[] = {"cpu", "cuda", NULL}, *const comms[] = {"mpi", "nccl",
                                                                                  NULL};
    arguments *a = context;
    idm_verify_choices *choices = &a->choices;
    switch (option) {
    case IDM_OPERAND:
        if (a->config_path)
            return idm_fail(error, IDM_ERR_INVALID,
                            "verify takes one CONFIG, but got '%s' and '%s'", a->config_path,
                            value);
        a->config_path = value;
        break;
    case STEPS:
        return take_steps(a, value, error);
    case RANKS:
        return take_numbers("--ranks", value, INT32_MAX, &choices->ranks, error);
    case THREADS:
        return take_numbers("--threads", value, IDM_MAX_THREADS, &choices->threads, error);
    case SHARDING:
        return take_words("--sharding", value, idm_sharding_names, &choices->shardings, error);
    case PLAN:
        return take_plan(value, choices, error);
    case ISA:
        return take_words("--isa", value, NULL, &choices->isas, error);
    case DEVICE:
        return take_words("--device", value, devices, &choices->devices, error);
    case COMM:
        return take_words("--comm", value, comms, &choices->comms, error);
    case CONTROL:
        return take_control(a, value ? value : "all", error);
    case SET:
        a->overrides[a->override_count++] = value;
        break;
    case ALL:
        choices->every_combination = true;
        break;
    case SCRATCH:
        a->scratch_parent = value;
        break;
    case KEEP:
        a->job.keep = true;
        break;
    default:
        a->help = true;
    }
    return IDM_OK;
}

static idm_status read_arguments(int argc, char **argv, arguments *a, idm_config **config,
                                 idm_error *error) {
    if (!a->overrides) return idm_out_of_memory(error, "the arguments");
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, a, error));
    if (a->help) return IDM_OK;
    if (!a->config_path)
        return idm_fail(error, IDM_ERR_INVALID,
                        "verify needs a CONFIG; try 'idembed verify --help'");
    if (*a->steps_override) a->overrides[a->override_count++] = a->steps_override;
    return idm_config_load(a->config_path, a->overrides, a->override_count, config, error);
}

static idm_status verify_on(idm_comm *world, arguments *a, int *exit_status, idm_error *error) {
    const char *provided = idm_relaunch_directory();
    const char *parent = provided && !a->job.keep ? provided : a->scratch_parent;
    if (provided && world->size == 1)
        return idm_fail(error, IDM_ERR_INVALID,
                        "the ranks did not find each other; the mpirun on PATH must belong to the "
                        "MPI that idembed was built with");
    if (*a->warning.message && world->rank == 0)
        fprintf(stderr, "idembed: warning: %s\n", a->warning.message);
    idm_verify_engines engines;
    idm_verify_cells cells;
    idm_scratch scratch = {.is_mine = false};
    IDM_TRY(idm_verify_find_engines(&a->choices, world, &engines, error));
    idm_status status = idm_verify_choose_cells(&a->choices, &engines, world, &cells, error);
    if (status == IDM_OK) status = idm_scratch_create(world, parent, a->job.keep, &scratch, error);
    if (status == IDM_OK && a->job.keep && world->rank == 0) {
        idm_error note;
        idm_describe(&note, "the run of cell N stays in %s/N", scratch.path);
        fprintf(stderr, "idembed: note: %s\n", note.message);
    }
    idm_verify_job job = a->job;
    job.directory = scratch.path;
    bool differ = false;
    if (status == IDM_OK) status = idm_verify_run_cells(&job, &cells, world, &differ, error);
    *exit_status = differ ? IDM_EXIT_DIFFERENT : IDM_EXIT_DONE;
    idm_scratch_remove(&scratch);
    free(cells.items);
    return status;
}

static void verify(int argc, char **argv, arguments *a, idm_comm *world, idm_outcome *outcome) {
    const int64_t ranks = idm_verify_ranks_wanted(&a->choices);
    if (ranks > 1 && !idm_has_launcher() && !idm_relaunch_directory()) {
        const idm_cores cores = idm_host_cores();
        if (ranks > idm_cores_count(&cores) + MAX_SPARE_RANKS) {
            outcome->status =
                idm_fail(&outcome->error, IDM_ERR_INVALID,
                         "%" PRId64 " ranks are too many for this host's %d cores; "
                         "start them with 'mpirun -np %" PRId64 " idembed verify ...'",
                         ranks, idm_cores_count(&cores), ranks);
            return;
        }
        if (idm_relaunch(argc, argv, ranks, world, a->scratch_parent, outcome)) return;
        fputs("idembed: warning: there is no mpirun on PATH, so there is only one rank\n", stderr);
    }
    outcome->status = verify_on(world, a, &outcome->exit_status, &outcome->error);
}

idm_status idm_verify_command(int argc, char **argv, idm_comm *world, int *exit_status,
                              idm_error *error) {
    arguments a = {.overrides = idm_calloc(argc, sizeof(char *))};
    idm_config *config = NULL;
    idm_outcome outcome = {.exit_status = IDM_EXIT_DONE};
    outcome.status =
        idm_agree(world, read_arguments(argc, argv, &a, &config, &outcome.error), &outcome.error);
    a.job.config = config;
    if (outcome.status == IDM_OK && a.help && world->rank == 0) fputs(usage, stdout);
    if (outcome.status == IDM_OK && !a.help) verify(argc, argv, &a, world, &outcome);
    idm_config_destroy(config);
    free(a.overrides);
    idm_hand_back(world, &outcome);
    *exit_status = outcome.exit_status;
    *error = outcome.error;
    return outcome.status;
}
