/* Writes one table of a checkpoint as ids with their vectors, in one process. */
#ifndef IDM_TOOLS_EXPORT_H
#define IDM_TOOLS_EXPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "idembed/status.h"

typedef struct idm_export_request {
    const char *checkpoint; /* or a run's directory */
    const char *table;
    const char *out;    /* NULL for standard output; Parquet if it ends in .parquet, and else CSV */
    const char *config; /* says how to read the data; NULL for the run's own */
    const char *const *files; /* the data that holds the ids' text; none for the config's */
    size_t file_count;
    bool keys_only; /* no data is read */
    void (*warn)(const char *text);
} idm_export_request;

/* `*count` receives the number of ids written. */
IDM_NODISCARD idm_status idm_export(const idm_export_request *request, int64_t *count,
                                    idm_error *error);

#endif
