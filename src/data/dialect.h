/* Records as other programs write them: with a separator of several bytes, aligned with spaces,
 * with backslashes before quotes, or with no quoting at all. Such a record is rewritten as RFC 4180
 * with a separator of one byte, which is all that cells.h and its users know. */
#ifndef IDM_DATA_DIALECT_H
#define IDM_DATA_DIALECT_H

#include "config/config.h"
#include "data/buffer.h"
#include "data/cells.h"

typedef struct idm_dialect {
    char written[IDM_MAX_SEPARATOR_BYTES + 1]; /* the file's separator; empty for single lines */
    char separator;                            /* that of the records given out */
    bool exact;                                /* every quote follows RFC 4180 */
    bool aligned;    /* a run of spaces is always one separator, not only where the count says so */
    int64_t columns; /* cells in a whole record; 0 if that is not known yet */
} idm_dialect;

typedef struct idm_record {
    const char *start, *end; /* `end` is its last LF */
    int64_t bytes, lines;    /* that it takes in the file */
} idm_record;

/* The separators that are found without being declared, in order, and then NULL. */
extern const char *const idm_separators[];

idm_dialect idm_dialect_of(const char *separator, bool exact);

/* Finds the record at the start of `text`, which is `whole` if no more can follow. Its end is NULL
 * if it does not end there. A rewritten record replaces what `rewritten` holds. */
IDM_NODISCARD idm_status idm_cut_record(idm_span text, bool whole, const idm_dialect *dialect,
                                        idm_buffer *rewritten, idm_record *record,
                                        idm_error *error);

/* Writes a cell, quoted if it needs to be, in at most twice its length and two more bytes. */
char *idm_put_cell(char *to, idm_span cell, char separator);

#endif
