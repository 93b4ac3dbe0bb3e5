/* The unit of parsing, and its result. Both are plain bytes that can travel between ranks, and a
 * multiple of 8 long. */
#ifndef IDM_DATA_PIECE_H
#define IDM_DATA_PIECE_H

#include "data/header.h"

/* Whole records of one file. A record that is no sample has been reduced to its line ends. */
typedef struct idm_piece {
    int64_t bytes;
    idm_split split;
    int64_t file; /* counts the files opened */
    idm_layout layout;
    int64_t first_line;
    /* Lines that tell whether a short line was trimmed or damaged; 0 for none so far. */
    int64_t untrimmed_line;                   /* the file's first sample that ends in a separator */
    int64_t unterminated_line;                /* its last, if that has no line end */
    int64_t path_start, text_start, text_end; /* from the start of the piece */
    int64_t positions[];                      /* each input's cell */
} idm_piece;

typedef struct idm_parsed {
    int64_t bytes;
    idm_split split;
    idm_status status;
    idm_error error;
    int64_t zero_line, minus_line; /* of the first label written 0, and -1; 0 for none */
    int64_t sample_bytes;
    char samples[]; /* as packed.h has them */
} idm_parsed;

/* Replaces what `out` holds by an idm_parsed, and spoils the piece's text. `out` has room for one
 * with no samples, so that any failure can be told in it. */
void idm_parse_piece(const idm_config *config, idm_piece *piece, idm_buffer *out);

#endif
