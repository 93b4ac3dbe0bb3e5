/* The idembed program: picks the command, does what all commands share, and turns the command's
 * status into a message and an exit status. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/terminal.h"
#include "comm/comm.h"
#include "comm/launch.h"

#define DEFAULT_TIMEOUT_SECONDS 1800.0

enum { SYNOPSIS_WIDTH = 25 };

static const idm_command *const commands[] = {&idm_init_command,    &idm_prepare_command,
                                              &idm_train_command,   &idm_eval_command,
                                              &idm_predict_command, &idm_export_command,
                                              &idm_report_command,  &idm_plan_command,
                                              &idm_diff_command,    &idm_verify_command,
                                              &idm_inspect_command, &idm_selftest_command,
                                              &idm_bench_command,   NULL};

static const idm_command *find_command(const char *name) {
    const idm_command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0) command++;
    return *command;
}

static void print_usage(void) {
    puts("usage: [mpirun -np N] idembed COMMAND [OPTIONS]\n"
         "\n"
         "Trains recommendation models with sharded embedding tables. The config and the data "
         "decide\n"
         "the bits; flags, ranks and hardware decide only the speed.\n");
    for (const idm_command *const *c = commands; *c; c++)
        printf("  %s %-*s %s\n", (*c)->name, SYNOPSIS_WIDTH - (int)strlen((*c)->name),
               (*c)->synopsis, (*c)->purpose);
    printf("  %-*s  print the version\n\nEvery command has --help, and under mpirun --timeout "
           "SECONDS.\n",
           SYNOPSIS_WIDTH, "--version");
}

/* Answers a first word that names no command. */
static idm_status answer(const char *word, bool is_rank_0, idm_error *error) {
    if (!word) return idm_fail(error, IDM_ERR_INVALID, "no command; try 'idembed --help'");
    if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help")) {
        if (is_rank_0) print_usage();
        return IDM_OK;
    }
    if (strcmp(word, "--version") != 0)
        return idm_fail(error, IDM_ERR_INVALID, "unknown command '%s'; try 'idembed --help'", word);
    if (is_rank_0)
        printf("idembed %s, numerics version %d\n", idm_version(), idm_numerics_version());
    return IDM_OK;
}

/* A timeout ends the job at once, because this rank's main thread may be the one that is stuck. */
static void report_late_rank(const char *text, int is_final, void *context) {
    (void)context;
    fprintf(stderr, "idembed: %s: %s\n", is_final ? "error" : "warning", text);
    if (is_final) idm_launch_abort(IDM_EXIT_RUN_FAILED);
}

static idm_status watch_for_late_ranks(const char *timeout, idm_error *error) {
    char *end = NULL;
    const double seconds = timeout ? strtod(timeout, &end) : DEFAULT_TIMEOUT_SECONDS;
    if (timeout &&
        (end == timeout || *end || !isfinite(seconds) || (seconds != 0.0 && seconds < 1.0)))
        return idm_fail(error, IDM_ERR_INVALID,
                        "--timeout is '%s', must be a number of seconds from 1, or 0 for none",
                        timeout);
    return idm_launch_watch(seconds, report_late_rank, error);
}

static idm_status run(const idm_command *command, idm_invocation *call, idm_error *error) {
    idm_comm *world = call->world;
    const idm_status parsed = idm_read_arguments(command, call, error);
    /* Even a rank with bad arguments must not wait for ever to agree on them. */
    const idm_status watched = watch_for_late_ranks(call->timeout, error);
    IDM_TRY(idm_agree(world, watched == IDM_OK ? parsed : watched, error));
    if (call->help) {
        if (call->is_rank_0) fputs(command->usage, stdout);
        return IDM_OK;
    }
    if (!command->on_rank_0) return command->run(call, error);
    IDM_TRY(idm_agree(world, call->is_rank_0 ? command->run(call, error) : IDM_OK, error));
    return idm_comm_broadcast(world, &call->exit_status, sizeof call->exit_status, 0, error);
}

int main(int argc, char **argv) {
    /* A closed pipe or a file size limit must not end a run without a word. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const idm_command *command = argc > 1 ? find_command(argv[1]) : NULL;
    if (command && command->before_launch) command->before_launch();
    idm_error error = {""};
    idm_invocation call = {.trainer.size = sizeof call.trainer};
    idm_status status = idm_launch(&argc, &argv, &call.world, &error);
    call.argc = argc - 1;
    call.argv = argv + 1;
    call.is_rank_0 = call.world && idm_comm_rank(call.world) == 0;
    if (status == IDM_OK)
        status = command ? run(command, &call, &error)
                         : answer(argc > 1 ? argv[1] : NULL, call.is_rank_0, &error);
    if (command) idm_release_arguments(command, &call);

    const bool unshared = !call.world || status == IDM_ERR_COMM;
    if (status != IDM_OK && (unshared || call.is_rank_0))
        fprintf(stderr, "idembed: error: %s\n", error.message);
    fflush(stdout);
    if (unshared) idm_launch_abort(IDM_EXIT_RUN_FAILED);
    idm_launch_end(call.world);
    if (status == IDM_OK) return call.exit_status;
    return status == IDM_ERR_INVALID || status == IDM_ERR_DATA ? IDM_EXIT_BAD_INPUT
                                                               : IDM_EXIT_RUN_FAILED;
}
