#include "data/parquet/writer.h"

#include "data/buffer.h"

enum { WAITING_BYTES = 1 << 20 };

struct idm_parquet_writer {
    const idm_parquet_module *module;
    idm_arrow_writer *arrow;
    const char *path;
    int64_t dim;
    idm_buffer bounds, text, vectors; /* of the rows with text ids that wait to be written */
    idm_error why;
};

static idm_status checked(const idm_parquet_writer *writer, idm_status status, idm_error *error) {
    if (status == IDM_OK) return IDM_OK;
    return idm_fail(error, status, "cannot write %s: %s", writer->path, writer->why.message);
}

idm_status idm_parquet_writer_open(FILE *file, const char *path, int64_t dim, bool text_ids,
                                   idm_parquet_writer **out, idm_error *error) {
    *out = NULL;
    const idm_parquet_module *module = NULL;
    IDM_TRY(idm_parquet_load(&module, error));
    idm_parquet_writer *writer = malloc(sizeof *writer);
    if (!writer) return idm_out_of_memory(error, "writing Parquet");
    *writer = (idm_parquet_writer){.module = module, .path = path, .dim = dim};
    const idm_status status =
        checked(writer, module->create(file, dim, text_ids, &writer->arrow, &writer->why), error);
    if (status == IDM_OK)
        *out = writer;
    else
        idm_parquet_writer_destroy(writer);
    return status;
}

idm_status idm_parquet_write(idm_parquet_writer *writer, const int64_t *ids, const float *vectors,
                             int64_t count, idm_error *error) {
    return checked(writer,
                   writer->module->write(writer->arrow, ids, NULL, vectors, count, &writer->why),
                   error);
}

static idm_status write_waiting(idm_parquet_writer *w, idm_error *error) {
    if (w->bounds.size == 0) return IDM_OK;
    const int64_t count = w->bounds.size / IDM_SIZE_OF(int64_t);
    IDM_TRY(idm_buffer_append(&w->bounds, &w->text.size, sizeof(int64_t), error));
    w->bounds.size = w->text.size = w->vectors.size = 0;
    return checked(w,
                   w->module->write(w->arrow, (const int64_t *)w->bounds.bytes, w->text.bytes,
                                    (const float *)w->vectors.bytes, count, &w->why),
                   error);
}

idm_status idm_parquet_write_text(idm_parquet_writer *writer, const char *text, int64_t length,
                                  const float *vector, idm_error *error) {
    IDM_TRY(idm_buffer_append(&writer->bounds, &writer->text.size, sizeof(int64_t), error));
    IDM_TRY(idm_buffer_append(&writer->text, text, length, error));
    IDM_TRY(idm_buffer_append(&writer->vectors, vector, writer->dim * IDM_SIZE_OF(float), error));
    return writer->text.size + writer->vectors.size < WAITING_BYTES ? IDM_OK
                                                                    : write_waiting(writer, error);
}

idm_status idm_parquet_writer_finish(idm_parquet_writer *writer, idm_error *error) {
    IDM_TRY(write_waiting(writer, error));
    return checked(writer, writer->module->finish(writer->arrow, &writer->why), error);
}

void idm_parquet_writer_destroy(idm_parquet_writer *writer) {
    if (!writer) return;
    writer->module->destroy(writer->arrow);
    idm_buffer_release(&writer->bounds);
    idm_buffer_release(&writer->text);
    idm_buffer_release(&writer->vectors);
    free(writer);
}
