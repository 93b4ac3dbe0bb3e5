/* The one spelling of an id that exporters write in several ways; see docs/reference/data.md. */
#ifndef IDM_DATA_CANONICAL_H
#define IDM_DATA_CANONICAL_H

#include "data/cells.h"

/* Respells a trimmed value; a missing one becomes empty. The result may lie in `scratch`, until its
 * next use. For IDM_ERR_DATA, `fault` is the end of a sentence about the value, which is
 * unchanged. */
IDM_NODISCARD idm_status idm_canonical_id(idm_span *value, idm_buffer *scratch, idm_error *fault);

/* Whether the value is a long integer that has lost its last digits, such as 1.23457E+17. */
bool idm_is_rounded_id(idm_span value);

/* A quick test that a trimmed cell is one id, in its canonical spelling. It may miss some. */
bool idm_is_plain_id(idm_span cell);

#endif
