/* Reading a command's arguments. */
#ifndef IDM_CLI_OPTIONS_H
#define IDM_CLI_OPTIONS_H

#include <getopt.h>
#include <stdint.h>

#include "idembed/status.h"

/* A command numbers its own options from IDM_FIRST_OPTION. */
enum { IDM_OPERAND = 1, IDM_HELP = 'h', IDM_FIRST_OPTION = 256 };

typedef idm_status idm_option_fn(void *arguments, int option, const char *value, idm_error *error);

/* Calls `take` for each option and operand, in order. argv[0] is the command's name. */
IDM_NODISCARD idm_status idm_read_options(int argc, char **argv, const struct option *known,
                                          idm_option_fn *take, void *arguments, idm_error *error);

IDM_NODISCARD idm_status idm_read_positive(const char *option, const char *text, int64_t *number,
                                           idm_error *error);

#endif
