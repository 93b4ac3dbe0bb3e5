/* Writes ids and their vectors as a Parquet file, with the columns `id` (int64 or text) and
 * `vector` (a list of floats). It holds one row group of a few MiB in memory. */
#ifndef IDM_DATA_PARQUET_WRITER_H
#define IDM_DATA_PARQUET_WRITER_H

#include "data/parquet/module.h"

typedef struct idm_parquet_writer idm_parquet_writer;

/* `file` may be a pipe. It and `path`, its name in messages, must outlive the writer. */
IDM_NODISCARD idm_status idm_parquet_writer_open(FILE *file, const char *path, int64_t dim,
                                                 bool text_ids, idm_parquet_writer **out,
                                                 idm_error *error);

/* Appends any number of rows with integer ids. `vectors` has `dim` numbers for each. */
IDM_NODISCARD idm_status idm_parquet_write(idm_parquet_writer *writer, const int64_t *ids,
                                           const float *vectors, int64_t count, idm_error *error);

/* Appends one row of a file with `text_ids`. */
IDM_NODISCARD idm_status idm_parquet_write_text(idm_parquet_writer *writer, const char *text,
                                                int64_t length, const float *vector,
                                                idm_error *error);

/* Writes the footer. The caller then flushes the file. */
IDM_NODISCARD idm_status idm_parquet_writer_finish(idm_parquet_writer *writer, idm_error *error);

/* A file that was not finished gets no footer, so no reader takes it for whole. */
void idm_parquet_writer_destroy(idm_parquet_writer *writer);

#endif
