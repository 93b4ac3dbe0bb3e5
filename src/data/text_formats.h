/* Text that is not a table of separated cells, recognised so that a message can name it. */
#ifndef IDM_DATA_TEXT_FORMATS_H
#define IDM_DATA_TEXT_FORMATS_H

#include "data/cells.h"

/* The name of the format in which `line` would be a file's first, or NULL. */
const char *idm_foreign_format(idm_span line);

#endif
