/* A label as data.positive defines it. */
#ifndef IDM_DATA_LABELS_H
#define IDM_DATA_LABELS_H

#include "config/config.h"
#include "data/values.h"

/* Gives 1 or 0; if `positive` has no values, it is idm_parse_label. Returns NULL, or what is wrong
 * as the end of a sentence about the trimmed value. */
const char *idm_read_label(idm_span value, const idm_positive_config *positive,
                           const idm_notation *notation, int *out);

#endif
