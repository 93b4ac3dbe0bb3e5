/* A window that moves over a file's text: UTF-8 with no byte-order mark, every line ending
 * in LF. */
#ifndef IDM_DATA_STREAM_H
#define IDM_DATA_STREAM_H

#include <iconv.h>

#include "data/archive.h"
#include "data/buffer.h"

enum { IDM_MAX_RECORD_BYTES = 16 << 20 };

typedef struct idm_stream {
    idm_buffer text;
    int64_t position, line; /* of the next record: in `text`, and in the file from 1 */
    bool ended;             /* `text` holds all that there will be */
    bool unterminated;      /* the last LF was not in the file */

    /* A failure waits here until the text before it has been used. */
    idm_status status;
    idm_error error;

    const char *path;
    idm_archive *archive;
    const char *encoding; /* NULL for UTF-8 */
    iconv_t converter;
    idm_buffer wide; /* still to be converted */
    bool started, after_cr;
} idm_stream;

typedef struct idm_record {
    const char *start, *end; /* `end` is its last LF. Valid until the next peek. */
    int64_t lines;
} idm_record;

/* `path` must outlive the stream. Close it either way; closing leaves it zeroed. */
IDM_NODISCARD idm_status idm_stream_open(idm_stream *stream, const char *path, idm_error *error);
void idm_stream_close(idm_stream *stream);

/* The next record, which stays next; its start is NULL at the end of the file. With a `separator`
 * of 0 it is one line, whatever quotes that holds. */
IDM_NODISCARD idm_status idm_stream_peek(idm_stream *stream, char separator, idm_record *record,
                                         idm_error *error);

static inline void idm_stream_skip(idm_stream *stream, const idm_record *record) {
    stream->position += record->end + 1 - record->start;
    stream->line += record->lines;
}

#endif
