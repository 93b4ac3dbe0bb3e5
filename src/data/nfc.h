/* Unicode's normalisation form C, after a few look-alikes of ASCII have been replaced by it. Hashed
 * rows depend on this, so its tables are frozen. */
#ifndef IDM_DATA_NFC_H
#define IDM_DATA_NFC_H

#include "data/buffer.h"
#include "data/cells.h"

/* Normalises valid UTF-8. The result is the text itself, or replaces what `scratch` holds. */
IDM_NODISCARD idm_status idm_normalize(idm_span *text, idm_buffer *scratch, idm_error *error);

/* Writes a code point below 2^21 as UTF-8, and returns where it ends. */
char *idm_put_utf8(char *at, uint32_t code);

#endif
