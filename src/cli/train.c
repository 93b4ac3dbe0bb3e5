/* idembed train */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "cli/train_options.h"

static const char usage[] =
    "usage: [mpirun -np N] idembed train CONFIG --out DIR [OPTIONS]\n"
    "\n"
    "Trains the model of the YAML file CONFIG, and writes checkpoint.safetensors, metrics.jsonl,\n"
    "trace.jsonl and run.json to DIR. An earlier run's directory can stand for its config.\n"
    "\n"
    "  --out DIR                   the output directory, shared by all ranks\n"
    "  --overwrite                 replace a checkpoint in DIR\n"
    "  --resume                    continue from the checkpoint in DIR, on any ranks, plan or "
    "device;\n"
    "                              start without one, and do nothing if the run is finished\n"
    "  --checkpoint-every STEPS    save after each multiple of STEPS, and not by the clock\n"
    "  --checkpoint-seconds N      save that often, within 5% of the time; by default 600\n"
    "  --stop-after STEP           save and stop there\n"
    "  --no-trace                  leave trace.jsonl out\n" IDM_SHARED_USAGE "\n"
    "This one changes the result, and the outputs say so:\n"
    "  --nondeterministic[=atomics|allreduce]\n"
    "                              the nondeterministic mode, for reproducibility studies: float "
    "atomics "
    "for\n"
    "                              the tables' gradients, an all-reduce for the dense ones, or "
    "both;\n"
    "                              refused under IDEMBED_REQUIRE_DETERMINISM=1\n"
    "\n"
    "SIGUSR1 or SIGTERM to any rank, or SIGUSR1 to mpirun, makes all ranks save and stop.\n"
    "\n"
    "Exit status: 0 done, 2 bad usage, config or data, 3 a failure while running, 4 saved but\n"
    "unfinished after a signal.\n";

enum {
    OUT = IDM_FIRST_OWN_OPTION,
    OVERWRITE,
    RESUME,
    CHECKPOINT_EVERY,
    CHECKPOINT_SECONDS,
    STOP_AFTER,
    NO_TRACE,
    CONTROL
};

static const struct option known_options[] = {
    {"out", required_argument, NULL, OUT},
    {"overwrite", no_argument, NULL, OVERWRITE},
    {"resume", no_argument, NULL, RESUME},
    {"checkpoint-every", required_argument, NULL, CHECKPOINT_EVERY},
    {"checkpoint-seconds", required_argument, NULL, CHECKPOINT_SECONDS},
    {"stop-after", required_argument, NULL, STOP_AFTER},
    {"no-trace", no_argument, NULL, NO_TRACE},
    {"nondeterministic", optional_argument, NULL, CONTROL},
    IDM_SHARED_OPTIONS};

typedef struct arguments {
    const char *config_path;
    idm_shared_arguments shared;
    idm_run_options run;
} arguments;

static idm_status take_operand(arguments *a, const char *text, idm_error *error) {
    if (a->config_path)
        return idm_fail(error, IDM_ERR_INVALID, "train takes one CONFIG, but got '%s' and '%s'",
                        a->config_path, text);
    a->config_path = text;
    return IDM_OK;
}

static idm_status take_option(void *context, int option, const char *value, idm_error *error) {
    arguments *a = context;
    switch (option) {
    case IDM_OPERAND:
        return take_operand(a, value, error);
    case CHECKPOINT_EVERY:
        return idm_read_positive("--checkpoint-every", value, &a->run.checkpoint_every, error);
    case CHECKPOINT_SECONDS:
        return idm_read_positive("--checkpoint-seconds", value, &a->run.checkpoint_seconds, error);
    case STOP_AFTER:
        return idm_read_positive("--stop-after", value, &a->run.stop_after, error);
    case OUT:
        a->run.directory = value;
        break;
    case OVERWRITE:
        a->run.overwrite = 1;
        break;
    case RESUME:
        a->run.resume = 1;
        break;
    case NO_TRACE:
        a->run.no_trace = 1;
        break;
    case CONTROL:
        a->shared.trainer.nondeterministic = value ? value : "all";
        break;
    default:
        return idm_take_shared_option(&a->shared, option, value, error);
    }
    return IDM_OK;
}

static idm_status read_arguments(int argc, char **argv, arguments *a, idm_error *error) {
    IDM_TRY(idm_read_options(argc, argv, known_options, take_option, a, error));
    if (a->shared.help || (a->config_path && a->run.directory)) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "train needs %s; try 'idembed train --help'",
                    a->config_path ? "--out DIR" : "a CONFIG");
}

idm_status idm_train_command(int argc, char **argv, idm_comm *world, int *exit_status,
                             idm_error *error) {
    *exit_status = IDM_EXIT_DONE;
    idm_catch_stop_signals();
    idm_progress progress = idm_progress_start();
    arguments a = {.shared = idm_shared_arguments_start(argc),
                   .run = {.size = sizeof a.run,
                           .on_event = idm_progress_show,
                           .context = &progress,
                           .should_stop = idm_stop_signal_came}};
    idm_config *config = NULL;
    idm_status status = read_arguments(argc, argv, &a, error);
    if (status == IDM_OK && !a.shared.help)
        status = idm_config_load(a.config_path, a.shared.overrides, a.shared.override_count,
                                 &config, error);
    status = idm_comm_agree(world, status, error);
    if (status == IDM_OK && a.shared.help && idm_comm_rank(world) == 0) fputs(usage, stdout);
    if (status == IDM_OK && !a.shared.help)
        status = idm_run(config, world, &a.shared.trainer, &a.run, error);
    idm_progress_end_line(&progress);
    idm_config_destroy(config);
    free(a.shared.overrides);
    if (status != IDM_STOPPED) return status;
    *exit_status = IDM_EXIT_UNFINISHED;
    return IDM_OK;
}
