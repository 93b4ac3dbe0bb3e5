/* Names the binary formats that people give in place of text. */
#ifndef IDM_DATA_FOREIGN_H
#define IDM_DATA_FOREIGN_H

#include <stddef.h>

#include "idembed/status.h"

/* Returns IDM_ERR_DATA if a file's first bytes are those of such a format. The message says what
 * the file is and what to do; the caller knows the place. */
IDM_NODISCARD idm_status idm_refuse_foreign(const void *start, size_t size, idm_error *error);

#endif
