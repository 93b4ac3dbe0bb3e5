/* The samples of a piece, one at a time, as cells whose count has been checked. */
#ifndef IDM_DATA_RECORDS_H
#define IDM_DATA_RECORDS_H

#include "data/piece.h"
#include "data/typed_cells.h"
#include "data/values.h"

typedef struct idm_records {
    const idm_piece *piece;
    int64_t line;    /* of the sample at hand */
    idm_cells cells; /* its cells, which lie in the piece */

    idm_notation notation;
    char *next;
    const char *end;
    int64_t next_line;
    bool padded;  /* some line so far was short */
    char quoting; /* the separator, or 0 if the piece has no quote */

    idm_buffer text; /* of the cells of typed rows */
    int64_t *bounds;
} idm_records;

/* Starts on a piece, whose text the reading will overwrite. Close the records even after a
 * failure. */
IDM_NODISCARD idm_status idm_records_open(idm_records *records, idm_piece *piece, idm_error *error);
void idm_records_close(idm_records *records);

/* `*found` is false after the last sample. */
IDM_NODISCARD idm_status idm_records_next(idm_records *records, bool *found, idm_error *error);

/* Returns the trimmed cell of one input: the label, a numeric column, or a feature's ids or
 * weights. */
IDM_INLINE idm_span idm_input_cell(const idm_records *records, int64_t input) {
    return idm_trim(records->cells.items[records->piece->positions[input]]);
}

/* Returns the rules by which to read an input's numbers. They are valid until the next call. */
IDM_INLINE const idm_notation *idm_input_notation(idm_records *records, int64_t input) {
    records->notation.mark = idm_piece_mark(records->piece, input);
    return &records->notation;
}

/* Fails with the place of the sample at hand before the message. */
#define idm_refuse_record(records, error, format, ...)                                             \
    idm_fail(error, IDM_ERR_DATA, "%s:%s%lld: " format, idm_piece_path((records)->piece),          \
             (records)->piece->typed ? " row " : "", (long long)(records)->line, __VA_ARGS__)

#endif
