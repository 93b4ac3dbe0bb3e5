/* The flags of init that stand for keys under `data`, and have those keys' names. */
#ifndef IDM_CLI_INIT_FLAGS_H
#define IDM_CLI_INIT_FLAGS_H

#include "config/arena.h"
#include "config/config.h"

/* Each is NULL if it was not given. */
typedef struct idm_reading_flags {
    const char *columns, *encoding, *positive, *separator, *spelling;
} idm_reading_flags;

/* Checks the flags as a config's keys are checked, and sets those keys of `data`. */
IDM_NODISCARD idm_status idm_apply_reading_flags(const idm_reading_flags *flags,
                                                 idm_data_config *data, idm_arena **arena,
                                                 idm_error *error);

#endif
