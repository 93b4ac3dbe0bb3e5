/* Numbers as they are formatted for people: grouped, with a currency, a percent sign or a decimal
 * comma. */
#ifndef IDM_DATA_AMOUNTS_H
#define IDM_DATA_AMOUNTS_H

#include "data/cells.h"

enum { IDM_MAX_NUMBER_BYTES = 512 };

/* What marks the decimals in a column. It decides between the two readings of 1,234 and 1.234. */
typedef enum idm_decimal_mark {
    IDM_MARK_UNKNOWN = 0,
    IDM_MARK_POINT = 1,
    IDM_MARK_COMMA = 2,
    IDM_MARK_EITHER = IDM_MARK_POINT | IDM_MARK_COMMA
} idm_decimal_mark;

/* A number as strtod takes it in the C locale. */
typedef struct idm_plain_number {
    char text[IDM_MAX_NUMBER_BYTES + sizeof "-e-2"];
} idm_plain_number;

/* The decimal marks with which a trimmed value is a number; IDM_MARK_UNKNOWN if it is none. */
idm_decimal_mark idm_possible_marks(idm_span value);

/* Returns NULL, or what is wrong as the end of a sentence about the value. */
const char *idm_read_amount(idm_span value, idm_decimal_mark mark, idm_plain_number *out);

#endif
