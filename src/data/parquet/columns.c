#include "data/parquet/columns.h"

#include "data/arrow.h"
#include "data/names.h"

typedef struct search {
    const idm_parquet_file *file;
    json_t *index;
} search;

/* `key` is the option that names the column, with a colon and a space, or empty. */
static idm_status find_column(const search *s, const char *key, const char *name, int64_t *position,
                              idm_error *error) {
    const idm_parquet_file *file = s->file;
    *position = idm_position_of_name(s->index, name);
    if (*position == IDM_AMBIGUOUS_NAME)
        return idm_fail(error, IDM_ERR_DATA, "%s: %sthe file has more than one column '%s'",
                        file->path, key, name);
    if (*position == IDM_ABSENT_NAME) {
        const idm_span nearest = idm_nearest_name(&file->names, name);
        return idm_fail(error, IDM_ERR_DATA, "%s: %sthe file has no column '%s'%s%.*s%s",
                        file->path, key, name, nearest.length ? "; the nearest is '" : "",
                        idm_shown_length(nearest.text, nearest.length), nearest.text,
                        nearest.length ? "'" : "");
    }
    const struct ArrowSchema *type = idm_parquet_type(file, *position);
    const char *why = type ? idm_unreadable_type(type) : NULL;
    if (!why) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: %scolumn '%s' %s; write it as numbers, text, or one flat list of either",
                    file->path, key, name, why);
}

static idm_status refuse_labels_as_inputs(const search *s, const idm_config *config,
                                          const int64_t *positions, idm_error *error) {
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; input < idm_model_inputs_end(config); input++)
        for (int64_t t = 0; positions[input] >= 0 && t < config->task_count; t++)
            if (positions[input] == positions[idm_label_input(config, t)])
                return idm_fail(error, IDM_ERR_DATA,
                                "%s: column '%s' is the label, so it cannot be an input too",
                                s->file->path, idm_input_name(config, input));
    return IDM_OK;
}

static idm_status find_all(const search *s, const idm_config *config, idm_names kept,
                           idm_piece *piece, idm_error *error) {
    int64_t *position = piece->positions;
    for (int64_t input = 0; input < piece->inputs; input++, position++) {
        const char *name = idm_input_name(config, input);
        const bool optional = piece->split != IDM_TRAIN && idm_is_only_for_training(config, input);
        *position = IDM_ABSENT_NAME;
        if (name && !(optional && idm_position_of_name(s->index, name) == IDM_ABSENT_NAME))
            IDM_TRY(find_column(s, "", name, position, error));
    }
    for (int64_t i = 0; i < piece->keys; i++)
        IDM_TRY(
            find_column(s, "data.split_by: ", config->data.split_by.items[i], position++, error));
    for (int64_t i = 0; i < piece->kept; i++)
        IDM_TRY(find_column(s, "--keep: ", kept.items[i], position++, error));
    return refuse_labels_as_inputs(s, config, piece->positions, error);
}

idm_status idm_parquet_find_columns(const idm_parquet_file *file, const idm_config *config,
                                    idm_names kept, idm_piece *piece, idm_error *error) {
    search s = {.file = file};
    idm_status status = idm_index_names(&file->names, &s.index, error);
    if (status == IDM_OK) status = find_all(&s, config, kept, piece, error);
    json_decref(s.index);
    return status;
}

idm_status idm_parquet_find_column(const idm_parquet_file *file, const char *name,
                                   int64_t *position, idm_error *error) {
    search s = {.file = file};
    idm_status status = idm_index_names(&file->names, &s.index, error);
    if (status == IDM_OK) status = find_column(&s, "", name, position, error);
    json_decref(s.index);
    return status;
}

static bool is_text(const idm_datum *datum) {
    for (int64_t i = 0; datum->kind == IDM_DATUM_LIST && i < datum->list.count; i++) {
        const idm_datum item = idm_datum_at(datum->list.array, datum->list.first + i);
        if (!is_text(&item)) return false;
    }
    return datum->kind != IDM_DATUM_TEXT ||
           (idm_is_utf8(datum->text) && !idm_span_has(datum->text, '\0'));
}

/* Old writers store text as plain bytes, and others store images so. The first rows tell which. */
idm_status idm_parquet_judge_column(const idm_parquet_file *file, int64_t column, const char **why,
                                    idm_error *error) {
    const struct ArrowSchema *type = idm_parquet_type(file, column);
    *why = type ? idm_unreadable_type(type) : NULL;
    if (idm_starts_with(file->names.items[column], "__index_level_")) *why = "is pandas' index";
    if (!type || *why || file->rows == 0 ||
        !strchr("zZw", *(type->n_children ? type->children[0] : type)->format))
        return IDM_OK;
    idm_parquet_column start = {0};
    idm_status status = idm_parquet_column_start(
        &start, file, column, idm_parquet_group_of(file, 0), IDM_HABIT_SAMPLES, error);
    if (status == IDM_OK) status = idm_parquet_column_next(&start, error);
    for (int64_t row = 0; status == IDM_OK && row < start.arrays->count; row++) {
        const idm_datum datum = idm_datum_at(start.arrays, row);
        if (!is_text(&datum)) *why = "holds bytes that are not text";
    }
    idm_parquet_column_stop(&start);
    return status;
}
