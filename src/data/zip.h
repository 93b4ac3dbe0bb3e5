/* Members of a zip archive, such as NumPy's .npz, that are stored without compression. */
#ifndef IDM_DATA_ZIP_H
#define IDM_DATA_ZIP_H

#include "base/error.h"
#include "data/cells.h"

/* Finds the bytes of `member` inside `archive`, without reading them. Messages begin
 * with `path`. */
IDM_NODISCARD idm_status idm_zip_find(idm_span archive, const char *path, const char *member,
                                      idm_span *found, idm_error *error);

#endif
