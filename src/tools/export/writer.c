#include "tools/export/writer.h"

#include <inttypes.h>

#include "base/text.h"
#include "data/parquet/writer.h"

static idm_status begin(idm_vector_writer *w, bool has_text, idm_error *error) {
    if (w->has_begun) return IDM_OK;
    w->has_begun = true;
    w->has_text = has_text;
    FILE *file = w->output.file;
    if (w->is_parquet)
        return idm_parquet_writer_open(file, w->output.name, w->dim, has_text, &w->parquet, error);
    fputs("id", file);
    for (int64_t column = 0; column < w->dim; column++) fprintf(file, ",v%" PRId64, column);
    fputc('\n', file);
    return IDM_OK;
}

/* Nine digits give back any fp32 value. */
static idm_status end_line(idm_vector_writer *w, const float *vector, idm_error *error) {
    FILE *file = w->output.file;
    for (int64_t column = 0; column < w->dim; column++) {
        fputc(',', file);
        fputs(idm_real_as_text((double)vector[column], 9).text, file);
    }
    fputc('\n', file);
    return ferror(file) ? idm_output_flush(&w->output, error) : IDM_OK;
}

/* The text is quoted and otherwise unchanged, since it is a key to join on. */
idm_status idm_write_text_id(idm_vector_writer *writer, idm_span id, const float *vector,
                             idm_error *error) {
    IDM_TRY(begin(writer, true, error));
    writer->count++;
    if (writer->is_parquet)
        return idm_parquet_write_text(writer->parquet, id.text, id.length, vector, error);
    FILE *file = writer->output.file;
    fputc('"', file);
    for (int64_t i = 0; i < id.length; i++) {
        if (id.text[i] == '"') fputc('"', file);
        fputc(id.text[i], file);
    }
    fputc('"', file);
    return end_line(writer, vector, error);
}

idm_status idm_write_integer_id(idm_vector_writer *writer, int64_t id, const float *vector,
                                idm_error *error) {
    IDM_TRY(begin(writer, false, error));
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, id);
    if (writer->has_text) return idm_write_text_id(writer, idm_span_of(digits), vector, error);
    writer->count++;
    if (writer->is_parquet) return idm_parquet_write(writer->parquet, &id, vector, 1, error);
    fputs(digits, writer->output.file);
    return end_line(writer, vector, error);
}

idm_status idm_vector_writer_finish(idm_vector_writer *writer, idm_error *error) {
    IDM_TRY(begin(writer, false, error));
    if (writer->is_parquet) IDM_TRY(idm_parquet_writer_finish(writer->parquet, error));
    return idm_output_finish(&writer->output, error);
}

void idm_vector_writer_close(idm_vector_writer *writer) {
    idm_parquet_writer_destroy(writer->parquet);
    idm_output_close(&writer->output);
}
