/* The files of all splits, in the order in which they are read, with globs expanded. */
#ifndef IDM_DATA_FILE_LIST_H
#define IDM_DATA_FILE_LIST_H

#include "config/config.h"

typedef struct idm_listed_file {
    char *path;
    idm_split split;
    const idm_file_config *entry;
} idm_listed_file;

typedef struct idm_file_list {
    idm_listed_file *items;
    int64_t count;
} idm_file_list;

/* Fails if a file cannot be read, before hours are spent on those before it. Release the list
 * either way. */
IDM_NODISCARD idm_status idm_list_files(const idm_data_config *config, idm_file_list *list,
                                        idm_error *error);
void idm_file_list_release(idm_file_list *list);

#endif
