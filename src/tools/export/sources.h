/* Finds the data that holds the text of a stored table's ids. */
#ifndef IDM_TOOLS_EXPORT_SOURCES_H
#define IDM_TOOLS_EXPORT_SOURCES_H

#include "tools/export.h"
#include "train/saved_run.h"

/* Start it zeroed. */
typedef struct idm_id_source {
    idm_saved_run run;
    idm_config *own;    /* made for the request, if the run's config does not serve */
    idm_config reading; /* a copy of one of the two, with only the files to read */
    idm_config *config; /* points to that, or is NULL if there is no data */
    idm_file_config *files;
    int64_t table;
    idm_error absence; /* why there is no config */
} idm_id_source;

/* Takes the data that the request names, or else that of the run which wrote `checkpoint`. Only the
 * first must exist. Close the source even if this fails. */
IDM_NODISCARD idm_status idm_id_source_open(idm_id_source *source, const char *checkpoint,
                                            const idm_export_request *request, idm_error *error);
void idm_id_source_close(idm_id_source *source);

/* The checkpoint or directory that the source's run began from, or NULL. */
const char *idm_id_source_parent(const idm_id_source *source);

#endif
