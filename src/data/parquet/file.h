/* An open Parquet file: its row groups, and its columns. The folders of a path such as
 * day=3/part-0.parquet, as Hive and Spark name them, each add a column that has one value. */
#ifndef IDM_DATA_PARQUET_FILE_H
#define IDM_DATA_PARQUET_FILE_H

#include "data/array.h"
#include "data/file_stamp.h"
#include "data/parquet/module.h"

/* Start it zeroed. Closing leaves it so. */
typedef struct idm_parquet_file {
    const char *path;
    int fd;
    idm_file_stamp stamp;
    const idm_parquet_module *module;
    idm_arrow_reader *arrow;
    struct ArrowSchema schema; /* has a child for each stored column */

    idm_cells names;     /* trimmed: of the stored columns, and then of the folders' */
    const char **values; /* by column: that of a folder, or NULL */
    char *folders;       /* holds the text of both */
    int64_t rows, group_count;
    int64_t *group_starts; /* and the end of the last group */
} idm_parquet_file;

/* Whether a file starts as Parquet does. */
bool idm_is_parquet(const char *path);

/* Whether a name ends in .parquet or .pq, in any case. */
bool idm_has_parquet_name(const char *path);

/* Reads the footer. `path` must outlive the file. Close the file even after a failure. */
IDM_NODISCARD idm_status idm_parquet_open(idm_parquet_file *file, const char *path,
                                          idm_error *error);
void idm_parquet_close(idm_parquet_file *file);

/* Returns the type of a stored column, or NULL for a folder's. */
static inline const struct ArrowSchema *idm_parquet_type(const idm_parquet_file *file,
                                                         int64_t column) {
    return column < file->schema.n_children ? file->schema.children[column] : NULL;
}

/* Returns the group that has `row`, or the count of groups for the end of the file. */
int64_t idm_parquet_group_of(const idm_parquet_file *file, int64_t row);

/* Fails if the file has been written to since it was opened. */
IDM_NODISCARD idm_status idm_parquet_check_unchanged(const idm_parquet_file *file,
                                                     idm_error *error);

/* Reads one stored column of a row group, a batch at a time. Start it zeroed. Stopping leaves it
 * so. */
typedef struct idm_parquet_column {
    const idm_parquet_file *file;
    idm_column_request request;
    int64_t rows_left, lasting_values;
    struct ArrowArrayStream stream;
    struct ArrowSchema schema;
    struct ArrowArray batch;
    idm_array arrays[IDM_ARRAY_DEPTH]; /* the batch's values */
    int64_t old_values; /* at the start of its dictionary, which the last batch had too */
} idm_parquet_column;

/* Stop the column before its file is closed, even after a failure. */
IDM_NODISCARD idm_status idm_parquet_column_start(idm_parquet_column *column,
                                                  const idm_parquet_file *file, int64_t index,
                                                  int64_t group, int64_t batch_rows,
                                                  idm_error *error);
void idm_parquet_column_stop(idm_parquet_column *column);

/* Replaces the batch by the next, which the group must have. Different threads may read different
 * columns. */
IDM_NODISCARD idm_status idm_parquet_column_next(idm_parquet_column *column, idm_error *error);

#endif
