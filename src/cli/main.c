/* The idembed program: picks the command, and turns its status into a message and an exit status.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "cli/commands.h"
#include "comm/launch.h"

enum { EXIT_DONE = 0, EXIT_BAD_INPUT = 2, EXIT_RUN_FAILED = 3 };

static const char usage[] =
    "usage: [mpirun -np N] idembed COMMAND [OPTIONS]\n"
    "\n"
    "Trains recommendation models with sharded embedding tables. The config and the data decide\n"
    "the bits; flags, ranks and hardware decide only the speed.\n"
    "\n"
    "  train CONFIG --out DIR   train a model\n"
    "  bench                    time the segment ops\n"
    "  --version                print the version\n"
    "\n"
    "Every command has --help.\n";

static idm_status dispatch(int argc, char **argv, idm_comm *world, idm_error *error) {
    const int speaks = idm_comm_rank(world) == 0;
    if (argc < 2) return idm_fail(error, IDM_ERR_INVALID, "no command; try 'idembed --help'");
    const char *command = argv[1];
    if (!strcmp(command, "train")) return idm_train_command(argc - 1, argv + 1, world, error);
    if (!strcmp(command, "bench")) return idm_bench_command(argc - 1, argv + 1, world, error);
    if (!strcmp(command, "--help") || !strcmp(command, "-h") || !strcmp(command, "help")) {
        if (speaks) fputs(usage, stdout);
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
    idm_error error = {""};
    idm_comm *world = NULL;
    idm_status status = idm_launch(&argc, &argv, &world, &error);
    if (status == IDM_OK) status = dispatch(argc, argv, world, &error);

    const int unshared = !world || status == IDM_ERR_COMM;
    if (status != IDM_OK && (unshared || idm_comm_rank(world) == 0))
        fprintf(stderr, "idembed: error: %s\n", error.message);
    fflush(stdout);
    if (unshared) idm_launch_abort(EXIT_RUN_FAILED);
    idm_launch_end(world);
    if (status == IDM_OK) return EXIT_DONE;
    return status == IDM_ERR_INVALID || status == IDM_ERR_DATA ? EXIT_BAD_INPUT : EXIT_RUN_FAILED;
}
