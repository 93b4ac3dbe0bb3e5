/* The idembed program: picks the command, and turns its status into a message and an
 * exit status. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/late_ranks.h"
#include "cli/signals.h"
#include "comm/launch.h"

static const struct command {
    const char *name, *operands, *purpose;
    idm_command *run;
} commands[] = {
    {"init", "DATA --label COLUMN", "print a config that suits a file", idm_init_command},
    {"prepare", "CONFIG --out FILE", "parse the data once, into a binary file",
     idm_prepare_command},
    {"train", "CONFIG --out DIR", "train a model", idm_train_command},
    {"eval", "[CONFIG] RUN", "measure a model on held-out data", idm_eval_command},
    {"predict", "[CONFIG] RUN", "print a probability for each sample", idm_predict_command},
    {"report", "DIR...", "write an HTML page about runs", idm_report_command},
    {"plan", "CONFIG --ranks N", "place the tables, and show each rank's share", idm_plan_command},
    {"diff", "DIR_A DIR_B", "find where two runs part", idm_diff_command},
    {"verify", "CONFIG", "rerun a config in many ways, and compare", idm_verify_command},
    {"inspect", "CHECKPOINT", "describe and check a checkpoint", idm_inspect_command},
    {"selftest", "", "check this machine and build against pinned bits", idm_selftest_command},
    {"bench", "", "time the segment ops", idm_bench_command}};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands, SYNOPSIS_WIDTH = 25 };

static void print_usage(void) {
    puts("usage: [mpirun -np N] idembed COMMAND [OPTIONS]\n"
         "\n"
         "Trains recommendation models with sharded embedding tables. The config and the data "
         "decide\n"
         "the bits; flags, ranks and hardware decide only the speed.\n");
    for (const struct command *c = commands; c < commands + COMMAND_COUNT; c++)
        printf("  %s %-*s %s\n", c->name, SYNOPSIS_WIDTH - (int)strlen(c->name), c->operands,
               c->purpose);
    printf("  %-*s  print the version\n\nEvery command has --help, and under mpirun --timeout "
           "SECONDS.\n",
           SYNOPSIS_WIDTH, "--version");
}

static idm_status dispatch(int argc, char **argv, idm_comm *world, int *exit_status,
                           idm_error *error) {
    const int speaks = idm_comm_rank(world) == 0;
    if (argc < 2) return idm_fail(error, IDM_ERR_INVALID, "no command; try 'idembed --help'");
    const char *command = argv[1];
    for (const struct command *c = commands; c < commands + COMMAND_COUNT; c++)
        if (!strcmp(command, c->name)) return c->run(argc - 1, argv + 1, world, exit_status, error);
    if (!strcmp(command, "--help") || !strcmp(command, "-h") || !strcmp(command, "help")) {
        if (speaks) print_usage();
        return IDM_OK;
    }
    if (!strcmp(command, "--version")) {
        if (speaks)
            printf("idembed %s, numerics version %d\n", idm_version(), idm_numerics_version());
        return IDM_OK;
    }
    return idm_fail(error, IDM_ERR_INVALID, "unknown command '%s'; try 'idembed --help'", command);
}

int main(int argc, char **argv) {
    /* A closed pipe or a file size limit must not end a run without a word. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Before MPI starts, which can take seconds. */
    if (argc > 1 && !strcmp(argv[1], "train")) idm_catch_stop_signals();
    idm_error error = {""};
    idm_comm *world = NULL;
    int exit_status = IDM_EXIT_DONE;
    idm_status status = idm_launch(&argc, &argv, &world, &error);
    if (status == IDM_OK) status = idm_watch_for_late_ranks(argv, world, &error);
    if (status == IDM_OK) status = dispatch(argc, argv, world, &exit_status, &error);

    const int unshared = !world || status == IDM_ERR_COMM;
    if (status != IDM_OK && (unshared || idm_comm_rank(world) == 0))
        fprintf(stderr, "idembed: error: %s\n", error.message);
    fflush(stdout);
    if (unshared) idm_launch_abort(IDM_EXIT_RUN_FAILED);
    idm_launch_end(world);
    if (status == IDM_OK) return exit_status;
    return status == IDM_ERR_INVALID || status == IDM_ERR_DATA ? IDM_EXIT_BAD_INPUT
                                                               : IDM_EXIT_RUN_FAILED;
}
