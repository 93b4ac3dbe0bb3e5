/* A piece is the text that one thread parses at a time. It and its parsed result are both plain
 * bytes that can travel between ranks, and a multiple of 8 long. */
#ifndef IDM_DATA_PIECE_H
#define IDM_DATA_PIECE_H

#include "data/amounts.h"
#include "data/habits.h"
#include "data/header.h"

/* Whole records of one file. A record that is no sample has been reduced to its line ends. */
typedef struct idm_piece {
    int64_t bytes;
    idm_split split;
    int64_t file; /* counts the files opened */
    idm_layout layout;
    int64_t first_line;
    /* Lines that tell whether a short line was trimmed or damaged; 0 for none so far. */
    int64_t untrimmed_line;    /* the file's first sample that ends in a separator */
    int64_t unterminated_line; /* its last, if that has no line end */
    const struct idm_typed_rows
        *typed; /* in place of text, for Parquet; such a piece stays on its rank */
    int64_t marks_start, path_start, text_start, text_end; /* from the start of the piece */
    int64_t inputs, keys, kept; /* counts of the config's inputs, of data.split_by, and of --keep */
    int64_t label_key;          /* which of the keys is the label, or -1 */
    int64_t positions[]; /* the cell of each input, then of each key, then of each kept one */
} idm_piece;

static inline const char *idm_piece_path(const idm_piece *piece) {
    return (const char *)piece + piece->path_start;
}

/* What the file's first samples show of the column at positions[input]. */
static inline int idm_piece_habits(const idm_piece *piece, int64_t input) {
    return ((const char *)piece)[piece->marks_start + piece->positions[input]];
}

static inline idm_decimal_mark idm_piece_mark(const idm_piece *piece, int64_t input) {
    return (idm_decimal_mark)(idm_piece_habits(piece, input) & IDM_MARK_EITHER);
}

static inline bool idm_piece_shows_lists(const idm_piece *piece, int64_t input) {
    return idm_piece_habits(piece, input) & IDM_SHOWS_LISTS;
}

typedef struct idm_parsed {
    int64_t bytes;
    idm_split split;
    idm_status status;
    idm_error error;
    int64_t zero_line, minus_line; /* of the first label written 0, and -1; 0 for none */
    bool keyed;                    /* data.split_by has decided the sides */
    bool padded;                   /* some line was short, and was taken to be trimmed */
    bool portable;                 /* the samples are as portable.h has them */
    int64_t kept;                  /* cells for each sample */
    int64_t count, sample_bytes;   /* of the samples */
    /* Each as packed.h has it; then, if it is portable, the u64 hash of the sample that it gives
     * for the config; then its kept cells, each ending in NUL; then, if they are keyed, its split
     * as a byte. */
    char samples[];
} idm_parsed;

/* Replaces what `out` holds by an idm_parsed, and spoils the piece's text. `out` has room for one
 * with no samples, so that any failure can be told in it. */
void idm_parse_piece(const idm_config *config, idm_piece *piece, idm_buffer *out);

#endif
