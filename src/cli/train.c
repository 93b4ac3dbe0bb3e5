/* idembed train */
#include <signal.h>
#include <stdatomic.h>

#include "cli/command.h"
#include "cli/progress.h"

static const char usage[] =
    "usage: [mpirun -np N] idembed train CONFIG --out DIR [OPTIONS]\n"
    "\n"
    "Trains the model of the YAML file CONFIG, and writes checkpoint.safetensors, metrics.jsonl,\n"
    "trace.jsonl and run.json to DIR, and with train.patience best.safetensors. An earlier run's\n"
    "directory can stand for its config.\n"
    "\n"
    "  --out DIR                   the output directory, shared by all ranks\n"
    "  --overwrite                 replace a checkpoint in DIR\n"
    "  --resume                    continue from the checkpoint in DIR, on any ranks, plan or "
    "device;\n"
    "                              start without one, and do nothing if the run is finished\n"
    "  --checkpoint-every STEPS    save after each multiple of STEPS, and not by the clock\n"
    "  --checkpoint-seconds N      save that often, within 5% of the time; by default 600\n"
    "  --stop-after STEP           save and stop there\n"
    "  --no-trace                  leave trace.jsonl out\n" IDM_TRAINER_USAGE "\n"
    "This one changes the result, and the outputs say so:\n"
    "  --nondeterministic[=atomics|allreduce]\n"
    "                              for reproducibility studies: float atomics for the tables'\n"
    "                              gradients, an all-reduce for the dense ones, or both;\n"
    "                              refused under IDEMBED_REQUIRE_DETERMINISM=1\n"
    "\n"
    "SIGUSR1 or SIGTERM to any rank, or SIGUSR1 to mpirun, makes all ranks save and stop.\n"
    "\n"
    "Exit status: 0 done, 2 bad usage, config or data, 3 a failure while running, 4 saved but\n"
    "unfinished after a signal.\n";

/* It is atomic, because one of MPI's or CUDA's threads may take the signal. */
static atomic_int stop_requested;

/* A second signal does no more than the first, because a scheduler and mpirun may each send one. */
static void request_stop(int number) {
    (void)number;
    atomic_store(&stop_requested, 1);
}

static int should_stop(void *context) {
    (void)context;
    return atomic_load(&stop_requested);
}

static void catch_stop_signals(void) {
    /* The call that a signal interrupts, such as a read of the data, goes on. */
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static idm_progress progress;
static idm_run_options run = {.size = sizeof run,
                              .on_event = idm_progress_show,
                              .context = &progress,
                              .should_stop = should_stop};
static bool overwrite, resume, no_trace;
static const char *nondeterministic;

static const idm_option options[] = {
    {"--out", .text = &run.directory, .required = "DIR"},
    {"--overwrite", .flag = &overwrite},
    {"--resume", .flag = &resume},
    {"--checkpoint-every", .number = &run.checkpoint_every},
    {"--checkpoint-seconds", .number = &run.checkpoint_seconds},
    {"--stop-after", .number = &run.stop_after},
    {"--no-trace", .flag = &no_trace},
    {"--nondeterministic", .text = &nondeterministic, .implied = "all"},
    {0}};

static idm_status train(idm_invocation *call, idm_error *error) {
    /* MPI's start may have replaced the handlers that were set before it. */
    catch_stop_signals();
    run.overwrite = overwrite;
    run.resume = resume;
    run.no_trace = no_trace;
    call->trainer.nondeterministic = nondeterministic;
    IDM_TRY(
        idm_comm_agree(call->world, idm_load_config(call, call->operands.items[0], error), error));
    progress = idm_progress_start();
    const idm_status status = idm_run(call->config, call->world, &call->trainer, &run, error);
    idm_progress_end_line(&progress);
    if (status != IDM_STOPPED) return status;
    call->exit_status = IDM_EXIT_UNFINISHED;
    return IDM_OK;
}

const idm_command idm_train_command = {"train",
                                       "CONFIG --out DIR",
                                       "train a model",
                                       usage,
                                       options,
                                       IDM_TAKES_ONE_CONFIG,
                                       .has_trainer_options = true,
                                       .before_launch = catch_stop_signals,
                                       .run = train};
