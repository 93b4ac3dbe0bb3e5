#include "cli/late_ranks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/commands.h"
#include "comm/launch.h"

#define OPTION "--timeout"
#define DEFAULT_SECONDS 1800.0

int idm_timeout_words(char *const *words) {
    if (!strcmp(*words, OPTION)) return words[1] ? 2 : 1;
    return !strncmp(*words, OPTION "=", sizeof OPTION);
}

static idm_status read_seconds(const char *text, double *seconds, idm_error *error) {
    if (!text) return idm_fail(error, IDM_ERR_INVALID, OPTION " needs a value");
    char *end = NULL;
    *seconds = strtod(text, &end);
    if (end != text && !*end && isfinite(*seconds) && (*seconds == 0.0 || *seconds >= 1.0))
        return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    OPTION " is '%s', must be a number of seconds from 1, or 0 for none", text);
}

static idm_status read_timeout(char *const *argv, double *seconds, idm_error *error) {
    for (char *const *word = argv; *word && strcmp(*word, "--") != 0; word++) {
        if (idm_timeout_words(word) == 0) continue;
        const char *equals = strchr(*word, '=');
        IDM_TRY(read_seconds(equals ? equals + 1 : word[1], seconds, error));
    }
    return IDM_OK;
}

/* The job ends here and now, because this rank's main thread may be the one that is stuck. */
static void print_notice(const char *text, int is_final, void *context) {
    (void)context;
    fprintf(stderr, "idembed: %s: %s\n", is_final ? "error" : "warning", text);
    if (is_final) idm_launch_abort(IDM_EXIT_RUN_FAILED);
}

idm_status idm_watch_for_late_ranks(char *const *argv, idm_comm *world, idm_error *error) {
    double seconds = DEFAULT_SECONDS;
    idm_status status = read_timeout(argv, &seconds, error);
    if (status == IDM_OK) status = idm_launch_watch(seconds, print_notice, error);
    return idm_comm_agree(world, status, error);
}
