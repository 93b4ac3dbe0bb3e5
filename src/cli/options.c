#include "cli/options.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/late_ranks.h"

idm_status idm_read_options(int argc, char **argv, const struct option *known, idm_option_fn *take,
                            void *arguments, idm_error *error) {
    while (optind < argc) {
        /* The program has read this option before it chose the command. */
        const int skipped = idm_timeout_words(argv + optind);
        optind += skipped;
        if (skipped > 0) continue;
        const char *word = argv[optind];
        int index = -1;
        const int option = getopt_long(argc, argv, "-:h", known, &index);
        if (option == -1) break;
        /* No abbreviations: a later option could make them ambiguous. */
        if (option == '?' || (index >= 0 && strcspn(word + 2, "=") != strlen(known[index].name)))
            return idm_fail(error, IDM_ERR_INVALID, "unknown option '%s'; try 'idembed %s --help'",
                            word, argv[0]);
        if (option == ':') return idm_fail(error, IDM_ERR_INVALID, "%s needs a value", word);
        IDM_TRY(take(arguments, option, optarg, error));
    }
    for (; optind < argc; optind++) IDM_TRY(take(arguments, IDM_OPERAND, argv[optind], error));
    return IDM_OK;
}

idm_status idm_read_positive(const char *option, const char *text, int64_t *number,
                             idm_error *error) {
    char *end = NULL;
    *number = strtoll(text, &end, 10);
    if (*number >= 1 && !*end) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', must be a whole number from 1", option,
                    text);
}
