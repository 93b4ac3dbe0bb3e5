/* Ids with their vectors, as CSV or as Parquet. */
#ifndef IDM_TOOLS_EXPORT_WRITER_H
#define IDM_TOOLS_EXPORT_WRITER_H

#include "base/output.h"
#include "data/cells.h"

/* Start it zeroed, with the first three fields set. All ids are text if the first one is. */
typedef struct idm_vector_writer {
    idm_output output;
    bool is_parquet;
    int64_t dim;
    bool has_begun, has_text;
    int64_t count;
    struct idm_parquet_writer *parquet;
} idm_vector_writer;

IDM_NODISCARD idm_status idm_write_text_id(idm_vector_writer *writer, idm_span id,
                                           const float *vector, idm_error *error);
IDM_NODISCARD idm_status idm_write_integer_id(idm_vector_writer *writer, int64_t id,
                                              const float *vector, idm_error *error);

IDM_NODISCARD idm_status idm_vector_writer_finish(idm_vector_writer *writer, idm_error *error);

/* Discards a file that was not finished. */
void idm_vector_writer_close(idm_vector_writer *writer);

#endif
