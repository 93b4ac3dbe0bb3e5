/* Where the rows are that a cache does not hold: in host memory, or in a file.
 *
 * A shard's records lie in the order of its rows, in segments of a few MiB, which get their place
 * when they are first written. All of a rank's shards share one file. It has no name, so it goes
 * when the process does, and it keeps only a few MiB in the page cache. */
#ifndef IDM_STORE_BACKING_H
#define IDM_STORE_BACKING_H

#include "base/integers.h"
#include "base/threads.h"

typedef struct idm_backing idm_backing;

/* The records of one shard. Start it with `record_bytes` set and the rest zeroed. */
typedef struct idm_row_segments {
    int64_t record_bytes;
    int row_bits; /* of a row's number within its segment */
    int64_t count;
    struct idm_row_segment *items;
} idm_row_segments;

/* Records `stride` apart in host memory. Record i belongs to rows[i], unless that is negative.
 * Rows that ascend and lie close together take one read or write. */
typedef struct idm_records {
    const int64_t *rows;
    int64_t count;
    char *data;
    int64_t stride;
} idm_records;

/* The file is in `directory`; NULL is $TMPDIR or /var/tmp. With `prefers_memory` it takes only
 * what host memory has no room for. */
IDM_NODISCARD idm_status idm_backing_create(const char *directory, bool prefers_memory,
                                            idm_threads *threads, idm_backing **out,
                                            idm_error *error);
void idm_backing_destroy(idm_backing *backing);

/* Makes room in the list for so many rows, which are `all` that there will be, or not. Returns
 * false without memory. */
bool idm_row_segments_grow(idm_row_segments *segments, int64_t rows, bool all);
void idm_row_segments_release(idm_row_segments *segments);

/* Reads rows that have been written. `was_announced` says that they were read ahead. */
IDM_NODISCARD idm_status idm_backing_read(idm_backing *backing, const idm_row_segments *segments,
                                          const idm_records *records, bool was_announced,
                                          idm_error *error);

/* Writes distinct rows. After a failure, only those rows have unknown contents. */
IDM_NODISCARD idm_status idm_backing_write(idm_backing *backing, idm_row_segments *segments,
                                           const idm_records *records, idm_error *error);

/* Drops the file's pages from the page cache, once there are enough of them. */
IDM_NODISCARD idm_status idm_backing_trim(idm_backing *backing, idm_error *error);

/* Reading ahead. The first call lists a row that has been written. The second sets a thread to
 * bringing the listed rows into the page cache, and the third waits for it and empties the list.
 * No other call may lie between these two. */
void idm_backing_announce(idm_backing *backing, const idm_row_segments *segments, int64_t row);
void idm_backing_begin_read_ahead(idm_backing *backing);
void idm_backing_end_read_ahead(idm_backing *backing);

#endif
