/* Reads an option whose value is one of a few words. */
#ifndef IDM_BASE_CHOICE_H
#define IDM_BASE_CHOICE_H

#include "idembed/status.h"

/* Finds `word` among the NULL-ended `choices`. A NULL word stands for the first of them. */
IDM_NODISCARD idm_status idm_choose(const char *option, const char *word,
                                    const char *const *choices, int *index, idm_error *error);

#endif
