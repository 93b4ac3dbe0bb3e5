/* The option --timeout, which every command takes, and the notices about late ranks. */
#ifndef IDM_CLI_LATE_RANKS_H
#define IDM_CLI_LATE_RANKS_H

#include "idembed/comm.h"

#define IDM_TIMEOUT_USAGE                                                                          \
    "  --timeout SECONDS           end the job when a rank is this late; 1800 by default, 0 for "  \
    "never\n"

/* The number of words that --timeout and its value take at the start of `words`, or 0. */
int idm_timeout_words(char *const *words);

/* Collective: keeps watch over the job as its command line says. At a timeout one rank prints the
 * error and ends the job. */
IDM_NODISCARD idm_status idm_watch_for_late_ranks(char *const *argv, idm_comm *world,
                                                  idm_error *error);

#endif
