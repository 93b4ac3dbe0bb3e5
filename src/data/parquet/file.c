#include "data/parquet/file.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "base/spelling.h"
#include "data/archive.h"
#include "data/arrow.h"
#include "data/foreign.h"

#define MAGIC "PAR1"
#define ENCRYPTED_MAGIC "PARE"
#define MOST_ROWS ((int64_t)1 << 40) /* so that sums over files cannot wrap */

enum { MAGIC_BYTES = 4, START_BYTES = 512 };

/* In a file with any column, a page or the footer follows the magic, and both start so. */
bool idm_is_parquet(const char *path) {
    char start[MAGIC_BYTES + 1];
    return idm_read_start(path, start, sizeof start) == 0 &&
           !memcmp(start, MAGIC "\25", sizeof start);
}

bool idm_has_parquet_name(const char *path) {
    const char *ending = strrchr(path, '.');
    return ending && (!strcasecmp(ending, ".parquet") || !strcasecmp(ending, ".pq"));
}

static idm_status refuse_other_format(const char *start, int64_t size, idm_error *why) {
    if (!memcmp(start, ENCRYPTED_MAGIC, MAGIC_BYTES))
        return idm_fail(why, IDM_ERR_DATA, "is encrypted Parquet; write it without encryption");
    IDM_TRY(idm_refuse_foreign(start, (size_t)size, why));
    if (idm_is_compressed(start, size))
        return idm_fail(why, IDM_ERR_DATA,
                        "is compressed as a whole; if it holds text, set data.format to csv, and "
                        "if it holds Parquet, decompress it");
    if (memchr(start, 0, (size_t)size) || size < MAGIC_BYTES)
        return idm_fail(why, IDM_ERR_DATA,
                        "is not a Parquet file, or is damaged: it does not start with " MAGIC);
    return idm_fail(why, IDM_ERR_DATA,
                    "is not a Parquet file, but looks like text; set data.format to csv");
}

/* Names the usual mistakes, for which Arrow has one message. */
static idm_status check_ends(idm_parquet_file *file, idm_error *why) {
    int failure = file->fd < 0 ? errno : idm_stamp_file(file->fd, NULL, true, &file->stamp);
    if (failure) return idm_fail(why, IDM_ERR_DATA, "cannot open: %s", strerror(failure));
    if (!file->stamp.is_regular)
        return idm_fail(
            why, IDM_ERR_DATA,
            "is not a regular file, and Parquet is read from its end; save it to a file");
    const int64_t size = file->stamp.size, head = idm_min(size, START_BYTES),
                  tail = idm_min(size, MAGIC_BYTES);
    if (size == 0)
        return idm_fail(
            why, IDM_ERR_DATA,
            "the file is empty; write it again, or delete it if it is meant to have no rows");
    char start[START_BYTES] = {0}, end[MAGIC_BYTES] = {0};
    failure = idm_read_at(file->fd, start, head, 0);
    if (!failure) failure = idm_read_at(file->fd, end, tail, size - tail);
    if (failure) return idm_fail(why, IDM_ERR_DATA, "cannot read: %s", strerror(failure));
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0) return refuse_other_format(start, head, why);
    if (size > MAGIC_BYTES && !memcmp(end, MAGIC, MAGIC_BYTES)) return IDM_OK;
    return idm_fail(why, IDM_ERR_DATA,
                    "the Parquet file is truncated, or still being written: it has no footer after "
                    "its %lld bytes",
                    (long long)size);
}

static idm_status find_groups(idm_parquet_file *file, idm_error *why) {
    file->group_count = file->module->group_count(file->arrow);
    file->group_starts = idm_calloc(file->group_count + 1, sizeof *file->group_starts);
    if (!file->group_starts) return idm_out_of_memory(why, "the row groups");
    bool sound = true;
    for (int64_t group = 0; group < file->group_count && sound; group++) {
        const int64_t rows = file->module->group_rows(file->arrow, group);
        sound = rows >= 0 && rows <= MOST_ROWS - file->rows;
        file->group_starts[group + 1] = file->rows += sound ? rows : 0;
    }
    if (sound && file->rows == file->module->rows(file->arrow)) return IDM_OK;
    return idm_fail(why, IDM_ERR_DATA,
                    "the Parquet file is damaged: its footer's counts of rows do not add up");
}

static int hex_digit(char c) {
    return idm_is_digit(c)                              ? c - '0'
           : idm_lower(c) >= 'a' && idm_lower(c) <= 'f' ? idm_lower(c) - 'a' + 10
                                                        : -1;
}

/* Turns %2F into a slash, and so on, in place. */
static char *unescaped(char *text) {
    char *to = text;
    for (const char *at = text; *at; at++) {
        const bool escape = *at == '%' && hex_digit(at[1]) >= 0 && hex_digit(at[2]) >= 0;
        *to++ = (char)(escape ? hex_digit(at[1]) * 16 + hex_digit(at[2]) : *at);
        at += escape ? 2 : 0;
    }
    *to = '\0';
    return text;
}

/* A stored column hides a folder of its name, and an inner folder an outer one. */
static void add_folder(idm_parquet_file *file, char *folder) {
    char *equals = strchr(folder, '=');
    if (!equals || equals == folder) return;
    *equals = '\0';
    const idm_span name = idm_trim(idm_span_of(unescaped(folder)));
    for (const idm_span *other = file->names.items; other < file->names.items + file->names.count;
         other++)
        if (name.length > 0 && other->length == name.length &&
            !strncasecmp(other->text, name.text, (size_t)name.length))
            return;
    const char *value = unescaped(equals + 1);
    file->values[file->names.count] = strcmp(value, "__HIVE_DEFAULT_PARTITION__") ? value : "";
    file->names.items[file->names.count++] = name;
}

static idm_status name_columns(idm_parquet_file *file, idm_error *why) {
    const int64_t most = file->schema.n_children + (int64_t)strlen(file->path);
    file->names.items = idm_calloc(most, sizeof *file->names.items);
    file->values = idm_calloc(most, sizeof *file->values);
    file->folders = strdup(file->path);
    if (!file->names.items || !file->values || !file->folders)
        return idm_out_of_memory(why, "the columns");
    for (; file->names.count < file->schema.n_children; file->names.count++) {
        const char *name = file->schema.children[file->names.count]->name;
        file->names.items[file->names.count] = idm_trim(idm_span_of(name ? name : ""));
    }
    for (char *end = strrchr(file->folders, '/'), *before = NULL; end; end = before) {
        *end = '\0';
        before = strrchr(file->folders, '/');
        add_folder(file, before ? before + 1 : file->folders);
    }
    return IDM_OK;
}

/* Arrow's messages may end in a line end, or go on with a trace. */
static int first_line(const char *text) { return (int)strcspn(text, "\n"); }

static idm_status read_footer(idm_parquet_file *file, idm_error *why) {
    IDM_TRY(check_ends(file, why));
    IDM_TRY(idm_parquet_load(&file->module, why));
    /* A damaged count asks for absurd memory, so that is no failure of the machine. */
    if (file->module->open(file->fd, &file->arrow, &file->schema, why) != IDM_OK)
        return idm_fail(why, IDM_ERR_DATA,
                        "the Parquet file is damaged: its footer cannot be read (%.*s)",
                        first_line(why->message), why->message);
    IDM_TRY(find_groups(file, why));
    return name_columns(file, why);
}

/* Opening a pipe must not wait for a writer. */
idm_status idm_parquet_open(idm_parquet_file *file, const char *path, idm_error *error) {
    idm_error why = {""};
    *file = (idm_parquet_file){.path = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    const idm_status status = read_footer(file, &why);
    return status == IDM_OK ? IDM_OK : idm_fail(error, status, "%s: %s", path, why.message);
}

void idm_parquet_close(idm_parquet_file *file) {
    if (file->schema.release) file->schema.release(&file->schema);
    if (file->arrow) file->module->close(file->arrow);
    if (file->path && file->fd >= 0) close(file->fd);
    free(file->names.items);
    free(file->values);
    free(file->folders);
    free(file->group_starts);
    *file = (idm_parquet_file){0};
}

int64_t idm_parquet_group_of(const idm_parquet_file *file, int64_t row) {
    int64_t low = 0;
    for (int64_t count = file->group_count + 1; count > 1; count -= count / 2)
        low += file->group_starts[low + count / 2] <= row ? count / 2 : 0;
    return low;
}

idm_status idm_parquet_check_unchanged(const idm_parquet_file *file, idm_error *error) {
    idm_file_stamp now;
    idm_error why;
    if (idm_stamp_file(file->fd, NULL, true, &now) != 0 ||
        idm_compare_stamps(&file->stamp, &now, &why) == IDM_OK)
        return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: %s", file->path, why.message);
}

static const char *name_of(const idm_parquet_column *column) {
    return idm_parquet_type(column->file, column->request.column)->name;
}

/* A fault in a file that has changed is only a symptom, so the change is reported instead. */
static idm_status refuse_column(const idm_parquet_column *column, const char *why,
                                idm_error *error) {
    IDM_TRY(idm_parquet_check_unchanged(column->file, error));
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: the Parquet file is damaged: column '%s' cannot be read (%.*s)",
                    column->file->path, name_of(column), first_line(why), why);
}

static idm_status refuse_stream(idm_parquet_column *column, int failure, idm_error *error) {
    if (failure == ENOMEM)
        return idm_fail(error, IDM_ERR_NOMEM,
                        "%s: out of memory for column '%s'; the file may be damaged",
                        column->file->path, name_of(column));
    const char *why = column->stream.get_last_error(&column->stream);
    return refuse_column(column, why ? why : strerror(failure), error);
}

idm_status idm_parquet_column_start(idm_parquet_column *column, const idm_parquet_file *file,
                                    int64_t index, int64_t group, int64_t batch_rows,
                                    idm_error *error) {
    idm_parquet_column_stop(column);
    *column = (idm_parquet_column){.file = file,
                                   .request = {index, group, batch_rows, &column->lasting_values},
                                   .rows_left =
                                       file->group_starts[group + 1] - file->group_starts[group]};
    idm_error why = {""};
    if (file->module->read(file->arrow, &column->request, &column->stream, &why) != IDM_OK)
        return refuse_column(column, why.message, error);
    const int failure = column->stream.get_schema(&column->stream, &column->schema);
    return failure ? refuse_stream(column, failure, error) : IDM_OK;
}

void idm_parquet_column_stop(idm_parquet_column *column) {
    if (column->batch.release) column->batch.release(&column->batch);
    if (column->schema.release) column->schema.release(&column->schema);
    if (column->stream.release) column->stream.release(&column->stream);
    *column = (idm_parquet_column){0};
}

idm_status idm_parquet_column_next(idm_parquet_column *column, idm_error *error) {
    const int64_t rows = idm_min(column->request.batch_rows, column->rows_left);
    struct ArrowArray *batch = &column->batch;
    if (batch->release) batch->release(batch);
    column->old_values = column->lasting_values;
    const int failure = column->stream.get_next(&column->stream, batch);
    if (failure) return refuse_stream(column, failure, error);
    if (!batch->release || batch->length != rows || batch->n_children != 1 ||
        batch->children[0]->length != rows)
        return refuse_column(column, "its count of rows is not the footer's", error);
    column->rows_left -= rows;
    idm_error why;
    if (idm_describe_arrow(name_of(column), column->schema.children[0], batch->children[0],
                           column->arrays, &why) == IDM_OK)
        return IDM_OK;
    return refuse_column(column, why.message, error);
}
