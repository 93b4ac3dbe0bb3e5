#include "base/choice.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

idm_status idm_choose(const char *option, const char *word, const char *const *choices, int *index,
                      idm_error *error) {
    char list[512] = "";
    for (*index = 0; choices[*index]; ++*index) {
        if (!word || !strcmp(word, choices[*index])) return IDM_OK;
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? ", " : "", choices[*index]);
    }
    return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', must be one of %s", option, word, list);
}
