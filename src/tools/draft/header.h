/* The names of a file's columns, when only the label's is known. */
#ifndef IDM_TOOLS_DRAFT_HEADER_H
#define IDM_TOOLS_DRAFT_HEADER_H

#include "config/arena.h"
#include "config/config.h"

typedef struct idm_header {
    idm_data_format format; /* csv or criteo */
    char **names;           /* trimmed, and otherwise as the file has them */
    int64_t count;
    int64_t label; /* an index into the names */
} idm_header;

/* Takes a click log in Criteo's layout for what it is; only for that may the label be NULL. */
IDM_NODISCARD idm_status idm_init_find_header(const idm_data_config *data, const char *path,
                                              idm_arena **arena, idm_header *out, idm_error *error);

/* The header of a csv file. */
IDM_NODISCARD idm_status idm_init_find_csv_header(const idm_data_config *data, const char *path,
                                                  const char *label, idm_arena **arena,
                                                  idm_header *out, idm_error *error);

/* Whether a file has nothing but white space, as an empty part of a folder may. */
IDM_NODISCARD idm_status idm_init_is_blank(const idm_data_config *data, const char *path,
                                           bool *blank, idm_error *error);

#endif
