#include "store/backing.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/host.h"

enum {
    SEGMENT_BYTES = 2 << 20,
    PAGE_BYTES = 4096,
    /* Reading over a gap this large costs about as much as one more request. */
    GAP_BYTES = 2 * PAGE_BYTES,
    TRIMMED_BYTES = 16 << 20,
    TASK_RECORDS = 512
};

typedef struct idm_row_segment {
    char *memory;
    int64_t offset; /* in the file */
    bool in_file;
} idm_row_segment;

typedef struct byte_range {
    int64_t offset, bytes;
} byte_range;

struct idm_backing {
    char *directory;
    int fd;
    idm_threads *threads;
    int64_t memory_to_leave; /* of the host's; INT64_MAX if no segment goes there */
    int64_t placed_bytes, file_bytes;
    int64_t cached_bytes; /* an estimate of what the page cache has gained since the last trim */
    int lost_write;       /* the errno of a write that failed after it had been accepted */
    char *run;            /* has room for a segment */

    idm_threads *reader;
    bool is_reading;
    byte_range *announced;
    int64_t announced_count, announced_capacity;
};

static idm_status file_status(const idm_backing *self, const char *verb, int failure,
                              idm_error *error) {
    if (!failure) return IDM_OK;
    return idm_fail(error, IDM_ERR_IO,
                    "%s: cannot %s the file for the tables' rows: %s; choose another directory "
                    "with --table-dir, or table_dir in the options",
                    self->directory, verb, strerror(failure));
}

static idm_status open_file(idm_backing *self, idm_error *error) {
    if (self->fd >= 0) return IDM_OK;
    char *path = idm_format("%s/idembed-rows-XXXXXX", self->directory);
    if (!path) return idm_out_of_memory(error, "the tables' cache");
    int failure = idm_make_directories(self->directory);
    if (!failure) self->fd = mkostemp(path, O_CLOEXEC);
    if (!failure && self->fd < 0) failure = errno;
    if (!failure) unlink(path);
    free(path);
    IDM_TRY(file_status(self, "create", failure, error));
    posix_fadvise(self->fd, 0, 0, POSIX_FADV_RANDOM);
    return IDM_OK;
}

idm_status idm_backing_create(const char *directory, bool prefers_memory, idm_threads *threads,
                              idm_backing **out, idm_error *error) {
    *out = NULL;
    if (!directory) directory = getenv("TMPDIR");
    if (!directory || !*directory) directory = "/var/tmp";
    idm_backing *self = malloc(sizeof *self);
    if (!self) return idm_out_of_memory(error, "the tables' cache");
    *self = (idm_backing){.directory = strdup(directory),
                          .fd = -1,
                          .threads = threads,
                          .memory_to_leave =
                              prefers_memory ? idm_host_available_bytes() / 8 : INT64_MAX,
                          .run = malloc(SEGMENT_BYTES)};
    idm_status status =
        self->directory && self->run ? IDM_OK : idm_out_of_memory(error, "the tables' cache");
    if (status == IDM_OK && !prefers_memory) status = open_file(self, error);
    if (status == IDM_OK && !prefers_memory)
        status = idm_threads_create(2, false, &self->reader, error);
    if (status == IDM_OK)
        *out = self;
    else
        idm_backing_destroy(self);
    return status;
}

void idm_backing_destroy(idm_backing *backing) {
    if (!backing) return;
    idm_backing_end_read_ahead(backing);
    idm_threads_destroy(backing->reader);
    if (backing->fd >= 0) close(backing->fd);
    free(backing->announced);
    free(backing->run);
    free(backing->directory);
    free(backing);
}

bool idm_row_segments_grow(idm_row_segments *segments, int64_t rows, bool all) {
    if (!segments->items) {
        segments->row_bits = idm_highest_bit((uint64_t)(SEGMENT_BYTES / segments->record_bytes));
        if (all) segments->row_bits = (int)idm_min(segments->row_bits, idm_bits_for(rows));
    }
    const int64_t count = (rows >> segments->row_bits) + 1;
    if (count <= segments->count) return true;
    idm_row_segment *items = realloc(segments->items, (size_t)count * sizeof *items);
    if (!items) return false;
    memset(items + segments->count, 0, (size_t)(count - segments->count) * sizeof *items);
    segments->items = items;
    segments->count = count;
    return true;
}

void idm_row_segments_release(idm_row_segments *segments) {
    for (int64_t i = 0; i < segments->count; i++) free(segments->items[i].memory);
    free(segments->items);
}

static idm_row_segment *segment_of(const idm_row_segments *segments, int64_t row) {
    return &segments->items[row >> segments->row_bits];
}

static int64_t offset_in_segment(const idm_row_segments *segments, int64_t row) {
    return (row & (((int64_t)1 << segments->row_bits) - 1)) * segments->record_bytes;
}

static int64_t offset_in_file(const idm_row_segments *segments, int64_t row) {
    return segment_of(segments, row)->offset + offset_in_segment(segments, row);
}

static idm_status place_segment(idm_backing *self, const idm_row_segments *segments,
                                idm_row_segment *segment, idm_error *error) {
    if (segment->memory || segment->in_file) return IDM_OK;
    const int64_t bytes = idm_round_up(segments->record_bytes << segments->row_bits, PAGE_BYTES);
    if (self->memory_to_leave < INT64_MAX &&
        idm_host_available_bytes() - bytes > self->memory_to_leave)
        segment->memory = malloc((size_t)bytes);
    if (segment->memory) {
        /* Linux counts a page as taken only once it has been touched. */
        for (int64_t at = 0; at < bytes; at += PAGE_BYTES) segment->memory[at] = 0;
        return IDM_OK;
    }
    IDM_TRY(open_file(self, error));
    *segment = (idm_row_segment){.offset = self->placed_bytes, .in_file = true};
    self->placed_bytes += bytes;
    return IDM_OK;
}

typedef struct transfer {
    const idm_row_segments *segments;
    const idm_records *records;
    bool writes;
} transfer;

static void copy_record(const transfer *t, int64_t i, char *stored) {
    char *record = t->records->data + i * t->records->stride;
    memcpy(t->writes ? stored : record, t->writes ? record : stored,
           (size_t)t->segments->record_bytes);
}

static void copy_in_memory(void *context, int64_t task, int worker) {
    (void)worker;
    const transfer *t = context;
    const int64_t end = idm_min((task + 1) * TASK_RECORDS, t->records->count);
    for (int64_t i = task * TASK_RECORDS; i < end; i++) {
        const int64_t row = t->records->rows[i];
        char *memory = row < 0 ? NULL : segment_of(t->segments, row)->memory;
        if (memory) copy_record(t, i, memory + offset_in_segment(t->segments, row));
    }
}

/* The records from `first` to `end` lie in one range of the file, which `rows` of them fill. */
typedef struct run {
    int64_t first, end, rows;
    byte_range range;
} run;

/* Steps through the records that are in the file. Start with a zeroed run. */
static bool next_run(const transfer *t, run *r) {
    const int64_t *rows = t->records->rows, size = t->segments->record_bytes;
    int64_t i = r->end;
    while (i < t->records->count && (rows[i] < 0 || !segment_of(t->segments, rows[i])->in_file))
        i++;
    if (i == t->records->count) return false;
    *r = (run){i, i + 1, 1, {offset_in_file(t->segments, rows[i]), size}};
    for (int64_t last = rows[i++]; i < t->records->count; i++) {
        if (rows[i] < 0) continue;
        if (rows[i] <= last || (rows[i] - last - 1) * size > GAP_BYTES ||
            segment_of(t->segments, rows[i]) != segment_of(t->segments, last))
            break;
        r->range.bytes += (rows[i] - last) * size;
        r->rows++;
        r->end = i + 1;
        last = rows[i];
    }
    return true;
}

static void will_need(const idm_backing *self, byte_range range) {
    posix_fadvise(self->fd, range.offset, range.bytes, POSIX_FADV_WILLNEED);
}

/* A write needs the old bytes between its records, and those that share their pages. */
static int move_run(idm_backing *self, const transfer *t, const run *r) {
    const int64_t *rows = t->records->rows, size = t->segments->record_bytes;
    const int64_t offset = r->range.offset, bytes = r->range.bytes;
    self->cached_bytes += bytes + PAGE_BYTES;
    if (!t->writes || r->rows * size < bytes) {
        const int64_t present = idm_max(idm_min(bytes, self->file_bytes - offset), 0);
        const int failure = idm_read_at(self->fd, self->run, present, offset);
        if (failure) return failure;
        memset(self->run + present, 0, (size_t)(bytes - present));
    }
    for (int64_t i = r->first; i < r->end; i++)
        if (rows[i] >= 0) copy_record(t, i, self->run + (rows[i] - rows[r->first]) * size);
    const int failure = t->writes ? idm_write_at(self->fd, self->run, bytes, offset) : 0;
    if (t->writes && !failure) self->file_bytes = idm_max(self->file_bytes, offset + bytes);
    return failure;
}

static idm_status move(idm_backing *self, transfer t, bool was_announced, idm_error *error) {
    if (self->memory_to_leave < INT64_MAX)
        idm_threads_run(self->threads, idm_ceil_div(t.records->count, TASK_RECORDS), copy_in_memory,
                        &t);
    if (self->placed_bytes == 0) return IDM_OK;
    /* The disk gets all requests at once, and not one after the other. */
    for (run r = {0}; !was_announced && next_run(&t, &r);)
        if (!t.writes || r.rows == 1 || r.rows * t.segments->record_bytes < r.range.bytes)
            will_need(self, r.range);
    int failure = self->lost_write;
    for (run r = {0}; !failure && next_run(&t, &r);) failure = move_run(self, &t, &r);
    return file_status(self, t.writes || self->lost_write ? "write" : "read", failure, error);
}

idm_status idm_backing_read(idm_backing *backing, const idm_row_segments *segments,
                            const idm_records *records, bool was_announced, idm_error *error) {
    return move(backing, (transfer){segments, records, false}, was_announced, error);
}

idm_status idm_backing_write(idm_backing *backing, idm_row_segments *segments,
                             const idm_records *records, idm_error *error) {
    for (const int64_t *row = records->rows; row < records->rows + records->count; row++)
        if (*row >= 0) IDM_TRY(place_segment(backing, segments, segment_of(segments, *row), error));
    return move(backing, (transfer){segments, records, true}, false, error);
}

/* The advice starts the writing of dirty pages, which the next trim waits for and drops. A write
 * that failed on its way to the disk shows only in that wait. */
idm_status idm_backing_trim(idm_backing *backing, idm_error *error) {
    if (backing->cached_bytes < TRIMMED_BYTES) return IDM_OK;
    backing->cached_bytes = 0;
    if (sync_file_range(backing->fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT))
        backing->lost_write = errno;
    posix_fadvise(backing->fd, 0, 0, POSIX_FADV_DONTNEED);
    return file_status(backing, "write", backing->lost_write, error);
}

/* Without memory for the list, the row is simply read when it is needed. */
void idm_backing_announce(idm_backing *backing, const idm_row_segments *segments, int64_t row) {
    if (!backing->reader) return;
    if (backing->announced_count == backing->announced_capacity) {
        const int64_t capacity = idm_with_headroom(backing->announced_capacity);
        byte_range *larger = realloc(backing->announced, (size_t)capacity * sizeof *larger);
        if (!larger) return;
        backing->announced = larger;
        backing->announced_capacity = capacity;
    }
    backing->announced[backing->announced_count++] =
        (byte_range){offset_in_file(segments, row), segments->record_bytes};
}

static void read_ahead(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_backing *self = context;
    const int64_t end = idm_min((task + 1) * TASK_RECORDS, self->announced_count);
    for (int64_t i = task * TASK_RECORDS; i < end; i++) will_need(self, self->announced[i]);
}

void idm_backing_begin_read_ahead(idm_backing *backing) {
    if (backing->announced_count == 0) return;
    backing->is_reading = idm_threads_start(
        backing->reader, idm_ceil_div(backing->announced_count, TASK_RECORDS), read_ahead, backing);
}

void idm_backing_end_read_ahead(idm_backing *backing) {
    if (backing->is_reading) idm_threads_finish(backing->reader);
    backing->is_reading = false;
    backing->announced_count = 0;
}
