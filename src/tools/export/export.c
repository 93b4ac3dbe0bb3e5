/* Text ids are written as the data shows them, and then the other rows in the file's order. So no
 * text is kept, and a row costs one byte of memory. */
#include "tools/export.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"
#include "data/id_texts.h"
#include "data/inputs.h"
#include "data/parquet/file.h"
#include "data/parquet/module.h"
#include "kernels/common/key_order.h"
#include "tools/export/key_index.h"
#include "tools/export/sources.h"
#include "tools/export/writer.h"

enum { RECENT_KEYS = 1 << 20, MOST_ANCESTORS = 10000, READING_THREADS = 2 };

typedef enum row_state { UNSEEN, IS_INTEGER, WRITTEN } row_state;

typedef struct exporter {
    const idm_export_request *request;
    char *path;
    idm_reader *file;
    idm_stored_table table;
    idm_id_source source;
    idm_vector_writer writer;
    float *vector;

    idm_key_index index;
    uint8_t *states;  /* by row */
    int64_t seen;     /* rows that are not UNSEEN */
    uint64_t *recent; /* orders of keys that need no second look, each at its low bits */
    json_t *texts;    /* of a fixed table: the hashes of the ids written */
    idm_error absence;
} exporter;

static idm_status refuse_name(const exporter *e, idm_error *error) {
    idm_error names = {""};
    for (const idm_file_tensor *t = e->file->tensors; t < e->file->tensors + e->file->count; t++) {
        const char *ending = strrchr(t->name, '.');
        const size_t start = strncmp(t->name, "tables.", 7) ? 0 : 7;
        if (!ending || strcmp(ending, ".weight") != 0 || ending < t->name + start ||
            !idm_could_be_table(t) || (start == 0 && idm_reader_text(e->file, IDM_CONFIG_KEY)))
            continue;
        idm_describe(&names, "%s%s%.*s", names.message, *names.message ? ", " : "; it has ",
                     (int)(ending - t->name - (ptrdiff_t)start), t->name + start);
    }
    return idm_fail(error, IDM_ERR_INVALID, "%s: has no table '%s'%s", e->path, e->request->table,
                    names.message);
}

static idm_status find_table(exporter *e, idm_error *error) {
    static const char *const around[][2] = {{"tables.", ".weight"}, {"", ".weight"}, {"", ""}};
    for (int64_t i = 0; i < IDM_COUNT_OF(around); i++) {
        char *name = idm_format("%s%s%s", around[i][0], e->request->table, around[i][1]);
        if (!name) return idm_out_of_memory(error, "the tensors' names");
        const idm_file_tensor *weights = idm_reader_find(e->file, name);
        free(name);
        if (weights && idm_could_be_table(weights))
            return idm_stored_table_find(e->file, weights, &e->table, error);
    }
    return refuse_name(e, error);
}

static idm_status open_output(exporter *e, idm_error *error) {
    const idm_export_request *request = e->request;
    e->writer.is_parquet = request->out && idm_has_parquet_name(request->out);
    e->writer.dim = e->table.dim;
    if (e->writer.is_parquet) IDM_TRY(idm_parquet_require(error));
    const idm_inputs inputs = {.config_path = request->config,
                               .checkpoint = e->path,
                               .config = e->source.own ? e->source.own : e->source.run.config,
                               .files = request->files,
                               .file_count = request->file_count};
    IDM_TRY(idm_output_open_sparing(&e->writer.output, "--out", request->out, &inputs, error));
    e->writer.output.reader_may_leave = true;
    return IDM_OK;
}

static idm_status write_as_text(exporter *e, int64_t row, idm_span text, idm_error *error) {
    IDM_TRY(idm_read_stored_row(&e->table, row, e->vector, error));
    return idm_write_text_id(&e->writer, text, e->vector, error);
}

static idm_status see_key(void *context, int64_t key, const char *id, int64_t length,
                          idm_error *error) {
    exporter *e = context;
    const idm_span text = {id, length};
    const uint64_t order = idm_key_order(key);
    if (e->recent[order % RECENT_KEYS] == order) return IDM_OK;
    e->recent[order % RECENT_KEYS] = order;
    int64_t row = -1;
    IDM_TRY(idm_key_index_find(&e->index, key, &row, error));
    if (row < 0 || e->states[row] != UNSEEN) return IDM_OK;
    char digits[24];
    const bool is_integer = snprintf(digits, sizeof digits, "%" PRId64, key) == text.length &&
                            !memcmp(digits, text.text, (size_t)text.length);
    e->seen++;
    e->states[row] = is_integer ? IS_INTEGER : WRITTEN;
    return is_integer ? IDM_OK : write_as_text(e, row, text, error);
}

/* Any number of ids may share a fixed table's row. */
static idm_status see_row(void *context, int64_t row, const char *id, int64_t length,
                          idm_error *error) {
    exporter *e = context;
    const idm_span text = {id, length};
    const idm_digest_digits hash = idm_digest_as_text(XXH3_64bits(text.text, (size_t)text.length));
    if (json_object_get(e->texts, hash.text)) return IDM_OK;
    if (json_object_set_new_nocheck(e->texts, hash.text, json_null()) != 0)
        return idm_out_of_memory(error, "the ids");
    return write_as_text(e, row, text, error);
}

static idm_status visit_source(exporter *e, idm_error *error) {
    const idm_config *config = e->source.config;
    if (!config) {
        if (!*e->absence.message) e->absence = e->source.absence;
        return IDM_OK;
    }
    const idm_table_config *table = &config->tables[e->source.table];
    if (e->table.of_keys[IDM_KEYS] ? !table->keyed : table->rows != e->table.rows)
        return idm_fail(error, IDM_ERR_INVALID, "%s: table '%s' has other rows than in %s",
                        table->place, table->name, e->path);
    return idm_data_visit_ids(config, e->source.table, READING_THREADS,
                              table->keyed ? see_key : see_row, e, error);
}

/* A parent that is gone or damaged only leaves its ids as numbers. */
static idm_status visit_ancestors(exporter *e, idm_error *error) {
    for (int i = 0; i < MOST_ANCESTORS && e->seen < e->table.rows; i++) {
        const char *parent = idm_id_source_parent(&e->source);
        if (!parent) break;
        char *path = idm_checkpoint_in(parent);
        if (!path) return idm_out_of_memory(error, "paths");
        idm_id_source_close(&e->source);
        if (idm_id_source_open(&e->source, path, e->request, &e->source.absence) != IDM_OK)
            e->source.config = NULL;
        free(path);
        IDM_TRY(visit_source(e, error));
    }
    return IDM_OK;
}

static idm_status write_texts_of_keys(exporter *e, bool names_data, idm_error *error) {
    IDM_TRY(idm_key_index_build(&e->index, &e->table, error));
    const idm_saved_run *run = &e->source.run;
    const bool had_text =
        run->settings && (!run->config || idm_comes_from_text(run->config->data.format));
    if (!names_data && !(had_text && e->index.has_large_key)) return IDM_OK;
    e->states = idm_calloc(e->table.rows, sizeof *e->states);
    e->recent = idm_calloc(RECENT_KEYS, sizeof *e->recent);
    if (!e->states || !e->recent) return idm_out_of_memory(error, "the ids");
    e->recent[0] = 1; /* no order is found in a place that its low bits do not name */
    IDM_TRY(visit_source(e, error));
    return names_data ? IDM_OK : visit_ancestors(e, error);
}

static idm_status write_other_rows(exporter *e, idm_row_cursor *rows, idm_error *error) {
    int64_t doubtful = 0;
    do {
        IDM_TRY(idm_read_next_rows(rows, error));
        for (int64_t i = 0; i < rows->count; i++) {
            const row_state state = e->states ? e->states[rows->first + i] : IS_INTEGER;
            if (state == WRITTEN) continue;
            doubtful += state == UNSEEN && idm_could_be_hash(rows->keys[i]);
            IDM_TRY(idm_write_integer_id(&e->writer, rows->keys[i], rows->values + i * e->table.dim,
                                         error));
        }
    } while (rows->count > 0);
    if (doubtful == 0) return IDM_OK;
    idm_error warning;
    idm_describe(&warning,
                 "%" PRId64 " of %" PRId64
                 " keys are written as numbers, but may be hashes of text: "
                 "%s; pass --data FILE for each file that has such ids",
                 doubtful, e->table.rows,
                 *e->absence.message ? e->absence.message : "the data does not have them");
    e->request->warn(warning.message);
    return IDM_OK;
}

static idm_status write_ids(exporter *e, idm_error *error) {
    const idm_export_request *request = e->request;
    const bool names_data = request->config || request->file_count > 0;
    e->vector = idm_calloc(e->table.dim, sizeof *e->vector);
    e->texts = json_object();
    if (!e->vector || !e->texts) return idm_out_of_memory(error, "the ids");
    if (!e->table.of_keys[IDM_KEYS] && names_data) return visit_source(e, error);
    if (e->table.of_keys[IDM_KEYS] && !request->keys_only)
        IDM_TRY(write_texts_of_keys(e, names_data, error));
    idm_row_cursor rows = {.table = &e->table};
    const idm_status status = write_other_rows(e, &rows, error);
    idm_row_cursor_release(&rows);
    return status;
}

static idm_status run(exporter *e, idm_error *error) {
    e->path = idm_checkpoint_in(e->request->checkpoint);
    if (!e->path) return idm_out_of_memory(error, "paths");
    IDM_TRY(idm_reader_open(e->path, &e->file, error));
    IDM_TRY(find_table(e, error));
    IDM_TRY(idm_id_source_open(&e->source, e->path, e->request, error));
    IDM_TRY(open_output(e, error));
    IDM_TRY(idm_reader_verify(e->file, e->table.weights, error));
    if (e->table.of_keys[IDM_KEYS])
        IDM_TRY(idm_reader_verify(e->file, e->table.of_keys[IDM_KEYS], error));
    IDM_TRY(idm_stored_table_check(&e->table, error));
    IDM_TRY(write_ids(e, error));
    return idm_vector_writer_finish(&e->writer, error);
}

idm_status idm_export(const idm_export_request *request, int64_t *count, idm_error *error) {
    exporter e = {.request = request};
    const idm_status status = run(&e, error);
    *count = e.writer.count;
    idm_vector_writer_close(&e.writer);
    json_decref(e.texts);
    free(e.recent);
    free(e.states);
    free(e.vector);
    idm_key_index_release(&e.index);
    idm_id_source_close(&e.source);
    idm_reader_close(e.file);
    free(e.path);
    return status;
}
