/* Reads text data, and writes a commented config that trains on it as it is. */
#ifndef IDM_TOOLS_DRAFT_H
#define IDM_TOOLS_DRAFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "idembed/status.h"

typedef struct idm_draft_label {
    const char *column,
        *positive; /* either may be NULL, but the column only if it is the one label */
} idm_draft_label;

typedef struct idm_draft_request {
    const char *const *train_files, *const *test_files; /* files, globs or folders */
    size_t train_count, test_count;
    const idm_draft_label *labels; /* at least one */
    size_t label_count;
    /* These stand for the config's keys of the same names under `data`. Each may be NULL. */
    const char *columns, *encoding, *separator, *spelling;
    const char *out; /* the file to write; NULL for standard output */
    bool overwrite;
    void (*warn)(const char *text); /* of a column or label that is used in a surprising way */
} idm_draft_request;

typedef struct idm_draft_summary {
    int64_t samples;
    int64_t numeric, categorical, left_out; /* columns */
} idm_draft_summary;

/* Fails where training on the data would. It never replaces the data or a run's file. */
IDM_NODISCARD idm_status idm_write_draft(const idm_draft_request *request,
                                         idm_draft_summary *summary, idm_error *error);

#endif
