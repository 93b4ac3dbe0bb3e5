/* Writes a config's data as one prepared file, with the checks that keep other files safe. */
#ifndef IDM_TOOLS_PREPARATION_H
#define IDM_TOOLS_PREPARATION_H

#include "data/prepare.h"

typedef struct idm_preparation_request {
    const char *config_path, *out;
    int64_t threads; /* 0 for the rank's share of the cores */
    bool overwrite;
    void (*warn)(const char *text); /* called on rank 0 */
} idm_preparation_request;

/* Collective, with one status on all ranks. If `config` builds on a checkpoint, it takes over that
 * checkpoint's way of reading text. */
IDM_NODISCARD idm_status idm_write_prepared(const idm_preparation_request *request,
                                            idm_config *config, idm_comm *world,
                                            idm_preparation *result, idm_error *error);

#endif
