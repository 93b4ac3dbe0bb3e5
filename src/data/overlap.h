/* Noticing that a model would be evaluated on rows that it was trained on. */
#ifndef IDM_DATA_OVERLAP_H
#define IDM_DATA_OVERLAP_H

#include "base/files.h"
#include "config/config.h"

typedef struct idm_file_use {
    idm_split split;
    const char *path, *place;
    idm_file_identity identity;
    int64_t from, to;
    /* Rows that count through several files can be compared only with those of the same files. */
    bool counts_through;
    uint64_t files; /* a hash of all the files of its entry */
} idm_file_use;

/* Describes the first overlap in `warning`. The uses are in the order of their splits. */
void idm_warn_of_overlap(const idm_file_use *uses, int64_t count, idm_error *warning);

/* The same for a config's text files, without reading them. */
void idm_warn_of_text_overlap(const idm_data_config *config, idm_error *warning);

#endif
