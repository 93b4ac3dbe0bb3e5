/* The columns of a Parquet file, for `idembed init`. */
#include "data/parquet/columns.h"
#include "tools/draft/header.h"

static idm_status find_label(const idm_parquet_file *file, const char *label, idm_header *out,
                             idm_error *error) {
    if (label) return idm_parquet_find_column(file, label, &out->label, error);
    idm_describe(error, "%s: name the column to predict with --label COLUMN", file->path);
    for (int64_t i = 0; i < out->count; i++)
        idm_describe(error, "%s%s'%.60s'", error->message, i ? ", " : "; the columns are ",
                     out->names[i]);
    return IDM_ERR_INVALID;
}

static idm_status name_columns(const idm_parquet_file *file, idm_arena **arena, idm_header *out,
                               idm_error *error) {
    out->names = idm_arena_alloc(arena, file->names.count, sizeof *out->names);
    out->unusable = idm_arena_alloc(arena, file->names.count, sizeof *out->unusable);
    if (!out->names || !out->unusable) return idm_out_of_memory(error, "the columns");
    for (; out->count < file->names.count; out->count++) {
        const idm_span name = file->names.items[out->count];
        out->names[out->count] = idm_arena_format(arena, "%.*s", (int)name.length, name.text);
        if (!out->names[out->count]) return idm_out_of_memory(error, "the columns");
        IDM_TRY(idm_parquet_judge_column(file, out->count, &out->unusable[out->count], error));
    }
    return IDM_OK;
}

idm_status idm_init_find_parquet_header(const idm_data_config *data, const char *path,
                                        const idm_task_config *task, idm_arena **arena,
                                        idm_header *out, idm_error *error) {
    *out = (idm_header){.format = IDM_FORMAT_PARQUET};
    const char *flag = data->separator           ? "--separator"
                       : data->encoding          ? "--encoding"
                       : data->columns.count > 0 ? "--columns"
                                                 : NULL;
    if (flag)
        return idm_fail(error, IDM_ERR_INVALID, "%s is for text, but %s is Parquet", flag, path);
    idm_parquet_file file = {0};
    idm_status status = idm_parquet_open(&file, path, error);
    if (status == IDM_OK && file.rows > 0) status = name_columns(&file, arena, out, error);
    if (status == IDM_OK && file.rows > 0) status = find_label(&file, task->label, out, error);
    idm_parquet_close(&file);
    return status;
}
