/* The program's commands. argv[0] is the command's name. Each returns one status on all ranks. */
#ifndef IDM_CLI_COMMANDS_H
#define IDM_CLI_COMMANDS_H

#include "idembed/idembed.h"

idm_status idm_train_command(int argc, char **argv, idm_comm *world, idm_error *error);
idm_status idm_bench_command(int argc, char **argv, idm_comm *world, idm_error *error);

#endif
