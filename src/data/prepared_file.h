/* One prepared file, mapped. Its rows are the samples of its splits, one split after another. */
#ifndef IDM_DATA_PREPARED_FILE_H
#define IDM_DATA_PREPARED_FILE_H

#include "data/joined.h"
#include "data/portable.h"
#include "data/prepared_format.h"

typedef struct idm_prepared_file {
    idm_mapped base;
    const idm_config *config;
    idm_mapping mapping;
    idm_prepared_header header;
    json_t *description, *reading;
    idm_fitter fitter;                 /* if it is portable */
    bool has_digests;                  /* for this config */
    double fractions[IDM_SPLIT_COUNT]; /* with which its held-out splits were drawn */
    int64_t first_rows[IDM_SPLIT_COUNT];
} idm_prepared_file;

/* Maps the file, and checks everything before its samples, and that the config's columns and tables
 * fit. Close `*out`, if it is set, even after a failure. */
IDM_NODISCARD idm_status idm_prepared_open(const char *path, const idm_config *config,
                                           idm_prepared_file **out, idm_error *error);

idm_stretch idm_prepared_stretch(idm_prepared_file *file, idm_split split);

/* Whether the file `path` begins as a prepared file does. */
bool idm_is_prepared_file(const char *path);

#endif
