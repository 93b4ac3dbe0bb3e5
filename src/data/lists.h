/* The values that one cell holds; docs/reference/data.md defines the forms of a list. */
#ifndef IDM_DATA_LISTS_H
#define IDM_DATA_LISTS_H

#include "data/buffer.h"
#include "data/cells.h"

/* Start it zeroed, and use it for any number of cells. */
typedef struct idm_values {
    /* The caller sets this if the column has shown how it writes lists. Words with another mark
     * between them are then one id. */
    bool form_known;

    idm_span *items; /* trimmed, and perhaps empty; valid until the next split */
    int64_t count;
    bool listed;           /* the cell is written as a list, though maybe of one value or none */
    const char *separator; /* with which to split the cell of these values' weights */
    idm_buffer spans, unescaped;
} idm_values;

/* Splits a trimmed cell; `separator` is the feature's, or NULL. For IDM_ERR_DATA, `fault` is the
 * end of a sentence about the cell. */
IDM_NODISCARD idm_status idm_split_values(idm_span cell, const char *separator, bool exact,
                                          idm_values *values, idm_error *fault);

void idm_values_release(idm_values *values);

/* The separator to declare for a cell that looks like a list, and is neither cut by `|` nor
 * self-explanatory; NULL for any other cell. */
const char *idm_list_separator(idm_span cell);

#endif
