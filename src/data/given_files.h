/* The files given with --data replace one of a config's splits. */
#ifndef IDM_DATA_GIVEN_FILES_H
#define IDM_DATA_GIVEN_FILES_H

#include "config/config.h"

/* Makes `paths`, of which there is at least one, the files of `split`. If the format is CSV or
 * Parquet, the first file decides between the two. `data` borrows the paths and `*entries`, which
 * the caller frees either way. */
IDM_NODISCARD idm_status idm_use_given_files(idm_data_config *data, idm_split split,
                                             const char *const *paths, size_t count,
                                             idm_file_config **entries, idm_error *error);

#endif
