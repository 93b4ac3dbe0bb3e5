/* Rows of typed columns as the cells of a CSV file, for all that reads cells: labels, weights,
 * groups, data.split_by, --keep and `init`. */
#ifndef IDM_DATA_TYPED_CELLS_H
#define IDM_DATA_TYPED_CELLS_H

#include "data/array.h"

typedef struct idm_typed_column {
    int64_t position; /* among a record's cells */
    const idm_array *array;
} idm_typed_column;

/* What a piece has in place of text. */
typedef struct idm_typed_rows {
    int64_t first, count;
    const idm_typed_column *columns; /* whose cells are needed */
    int64_t column_count;
    struct idm_frame *frame; /* if set, the model's inputs are read from here, and need no cells */
} idm_typed_rows;

/* Appends the cells to `text`, row by row and with IDM_RECORD_SLACK after them. `bounds` gets where
 * each starts, and where the last ends. A list is written as Python prints it. */
IDM_NODISCARD idm_status idm_write_cells(const idm_typed_rows *rows, locale_t c_locale,
                                         idm_buffer *text, int64_t *bounds, idm_error *error);

/* Appends text with every line end as LF, as a file's reader gives it. */
IDM_NODISCARD idm_status idm_append_with_plain_line_ends(idm_buffer *out, idm_span text,
                                                         idm_error *error);

#endif
