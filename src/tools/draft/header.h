/* Reads the names of a file's columns for `idembed init`, which knows only the label's. */
#ifndef IDM_TOOLS_DRAFT_HEADER_H
#define IDM_TOOLS_DRAFT_HEADER_H

#include "config/arena.h"
#include "config/config.h"

typedef struct idm_header {
    idm_data_format format; /* csv, criteo or parquet */
    char **names;           /* trimmed, and otherwise as the file has them */
    const char **unusable;  /* for Parquet: by column, NULL or why it cannot be read */
    int64_t count;
    int64_t label; /* an index into the names */
} idm_header;

/* Finds a file's format and column names. The task's label may be NULL only for Criteo's layout. */
IDM_NODISCARD idm_status idm_init_find_header(const idm_data_config *data, const char *path,
                                              const idm_task_config *task, idm_arena **arena,
                                              idm_header *out, idm_error *error);

/* Reads the column names of a file that is known to be CSV. */
IDM_NODISCARD idm_status idm_init_find_csv_header(const idm_data_config *data, const char *path,
                                                  const idm_task_config *task, idm_arena **arena,
                                                  idm_header *out, idm_error *error);

/* The same for a Parquet file. One with no rows gives no names. */
IDM_NODISCARD idm_status idm_init_find_parquet_header(const idm_data_config *data, const char *path,
                                                      const idm_task_config *task,
                                                      idm_arena **arena, idm_header *out,
                                                      idm_error *error);

/* Finds whether a file has nothing but white space, as an empty part of a folder may. */
IDM_NODISCARD idm_status idm_init_is_blank(const idm_data_config *data, const char *path,
                                           bool *blank, idm_error *error);

#endif
