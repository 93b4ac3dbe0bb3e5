#include "data/parquet/cutter.h"

#include <sys/stat.h>

#include "data/frame.h"
#include "data/known.h"
#include "data/parquet/columns.h"
#include "data/typed_cells.h"

/* The size of a batch is fixed, so that the first fault does not depend on the threads. */
enum { BATCH_ROWS = 8192, PIECES_PER_THREAD = 4 };

/* A column that the config uses. */
typedef struct used_column {
    int64_t position;
    idm_parquet_column values; /* a folder's column has only the arrays */
    bool needs_cells;
    idm_status status;
    idm_error error;
} used_column;

struct idm_parquet_cutter {
    idm_parquet_reading reading;
    idm_frame frame;
    idm_bag_packer bags;
    idm_known_column *known; /* by input */
    int32_t *zeros;          /* the indices of a folder's one value */

    /* Of the open file. */
    idm_parquet_file file;
    idm_buffer model; /* the piece that the others are copies of; empty while no file is open */
    used_column *used;
    int64_t used_count;
    idm_typed_column *cells;
    int64_t cell_count;
    bool has_marks;

    int64_t batch_start, batch_end, group_end; /* the rows that were read last */
    int64_t next, end;                         /* those that are still to be cut */
    idm_buffer pieces;
    idm_typed_rows rows[IDM_PARQUET_PIECES];
};

idm_status idm_parquet_cutter_create(const idm_parquet_reading *reading, idm_parquet_cutter **out,
                                     idm_error *error) {
    idm_parquet_cutter *c = calloc(1, sizeof *c);
    *out = NULL;
    if (!c) return idm_out_of_memory(error, "the data");
    c->reading = *reading;
    c->known = idm_calloc(idm_model_inputs_end(reading->config), sizeof *c->known);
    c->zeros = idm_calloc(BATCH_ROWS, sizeof *c->zeros);
    idm_status status = idm_frame_init(&c->frame, reading->config, error);
    if (status == IDM_OK) status = idm_bag_packer_init(&c->bags, reading->config, error);
    if (status == IDM_OK && !(c->known && c->zeros)) status = idm_out_of_memory(error, "the data");
    c->frame.known = c->known;
    if (status == IDM_OK)
        *out = c;
    else
        idm_parquet_cutter_destroy(c);
    return status;
}

static void close_file(idm_parquet_cutter *c) {
    for (int64_t i = 0; i < c->used_count; i++) idm_parquet_column_stop(&c->used[i].values);
    idm_parquet_close(&c->file);
    free(c->used);
    free(c->cells);
    c->used = NULL;
    c->cells = NULL;
    c->model.size = c->used_count = c->cell_count = 0;
    c->batch_start = c->batch_end = c->group_end = c->next = c->end = 0;
    c->has_marks = false;
}

void idm_parquet_cutter_destroy(idm_parquet_cutter *cutter) {
    if (!cutter) return;
    close_file(cutter);
    for (int64_t i = 0; cutter->known && i < idm_model_inputs_end(cutter->reading.config); i++)
        idm_buffer_release(&cutter->known[i].values);
    idm_frame_release(&cutter->frame);
    idm_bag_packer_release(&cutter->bags);
    idm_buffer_release(&cutter->model);
    idm_buffer_release(&cutter->pieces);
    free(cutter->known);
    free(cutter->zeros);
    free(cutter);
}

static idm_piece *model_of(const idm_parquet_cutter *c) { return (idm_piece *)c->model.bytes; }

static char *marks_of(const idm_parquet_cutter *c) {
    return c->model.bytes + model_of(c)->marks_start;
}

static bool is_in_frame(const idm_parquet_cutter *c, int64_t input) {
    return !c->reading.all_cells && input != IDM_LABEL_INPUT &&
           input < idm_model_inputs_end(c->reading.config);
}

static idm_status make_model(idm_parquet_cutter *c, const idm_listed_file *listed, int64_t index,
                             idm_error *error) {
    const idm_config *config = c->reading.config;
    const bool divided = listed->split == IDM_TRAIN && idm_has_fractions(&config->data);
    const idm_names keys = divided ? config->data.split_by : (idm_names){0};
    const int64_t columns = c->file.names.count, path_bytes = (int64_t)strlen(listed->path) + 1;
    idm_piece piece = {
        .split = listed->split,
        .file = index,
        .layout = {.dialect = idm_dialect_of(",", config->data.spelling == IDM_SPELLING_EXACT),
                   .separator = ',',
                   .named = columns,
                   .columns = columns,
                   .width = columns},
        .inputs = idm_input_count(config),
        .keys = keys.count,
        .kept = c->reading.kept.count,
        .label_key = idm_label_among_keys(config, keys)};
    piece.marks_start =
        IDM_SIZE_OF(piece) + (piece.inputs + piece.keys + piece.kept) * IDM_SIZE_OF(int64_t);
    piece.path_start = piece.marks_start + columns;
    piece.text_start = piece.text_end = piece.path_start + path_bytes;
    piece.bytes = idm_round_up(piece.text_end, sizeof(int64_t));
    IDM_TRY(idm_buffer_reserve(&c->model, piece.bytes, error));
    memset(c->model.bytes, 0, (size_t)piece.bytes);
    memcpy(c->model.bytes, &piece, sizeof piece);
    memcpy(c->model.bytes + piece.path_start, listed->path, (size_t)path_bytes);
    return idm_parquet_find_columns(&c->file, config, c->reading.kept, model_of(c), error);
}

static idm_status list_used(idm_parquet_cutter *c, idm_error *error) {
    const idm_piece *piece = model_of(c);
    const int64_t uses = piece->inputs + piece->keys + piece->kept;
    c->used = idm_calloc(idm_min(uses, c->file.names.count), sizeof *c->used);
    c->cells = idm_calloc(uses, sizeof *c->cells);
    if (!c->used || !c->cells) return idm_out_of_memory(error, "the columns");
    for (int64_t use = 0; use < uses; use++) {
        if (piece->positions[use] < 0) continue;
        used_column *column = c->used;
        while (column < c->used + c->used_count && column->position != piece->positions[use])
            column++;
        if (column == c->used + c->used_count)
            c->used[c->used_count++].position = piece->positions[use];
        if (is_in_frame(c, use) || column->needs_cells) continue;
        column->needs_cells = true;
        c->cells[c->cell_count++] = (idm_typed_column){column->position, column->values.arrays};
    }
    return IDM_OK;
}

/* Old versions of such a table's rows stay in its folder until they are vacuumed. */
static idm_status refuse_delta_table(const idm_file_config *entry, idm_error *error) {
    char *log = idm_format("%s/_delta_log", entry->path);
    if (!log) return idm_out_of_memory(error, "paths");
    struct stat info;
    const bool is_delta = stat(log, &info) == 0;
    free(log);
    if (!is_delta) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: is a Delta Lake table, whose files may hold deleted rows; export it as "
                    "plain Parquet, or name its files by a glob if it was only added to",
                    entry->path);
}

idm_status idm_parquet_cutter_open(idm_parquet_cutter *cutter, const idm_file_list *list,
                                   int64_t index, const idm_parquet_file **file, idm_error *error) {
    *file = &cutter->file;
    if (cutter->model.size > 0 && model_of(cutter)->file == index) return IDM_OK;
    close_file(cutter);
    if (index == 0 || list->items[index].entry != list->items[index - 1].entry)
        IDM_TRY(refuse_delta_table(list->items[index].entry, error));
    IDM_TRY(idm_parquet_open(&cutter->file, list->items[index].path, error));
    /* A partition with no rows may be written with no columns, or other types. */
    if (cutter->file.rows == 0) return IDM_OK;
    IDM_TRY(make_model(cutter, &list->items[index], index, error));
    IDM_TRY(list_used(cutter, error));
    cutter->model.size = model_of(cutter)->bytes;
    return IDM_OK;
}

static idm_status read_column(idm_parquet_cutter *c, used_column *column) {
    idm_parquet_column *values = &column->values;
    if (idm_parquet_type(&c->file, column->position)) {
        IDM_TRY(idm_parquet_column_next(values, &column->error));
    } else {
        values->arrays[0] = (idm_array){.kind = IDM_ARRAY_SIGNED,
                                        .width = sizeof *c->zeros,
                                        .count = c->batch_end - c->batch_start,
                                        .values = c->zeros,
                                        .inner = values->arrays + 1};
        values->arrays[1] = (idm_array){
            .kind = IDM_ARRAY_C_STRINGS, .count = 1, .values = &c->file.values[column->position]};
    }
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; is_in_frame(c, input); input++) {
        if (model_of(c)->positions[input] != column->position) continue;
        *idm_frame_array(&c->frame, input) = values->arrays[0];
        IDM_TRY(idm_learn_column(&c->known[input], &c->bags, input, values->arrays,
                                 values->old_values, &column->error));
    }
    return IDM_OK;
}

static void column_task(void *context, int64_t task, int worker) {
    (void)worker;
    idm_parquet_cutter *c = context;
    c->used[task].status = read_column(c, &c->used[task]);
}

static idm_status start_group(idm_parquet_cutter *c, int64_t group, idm_error *error) {
    c->batch_start = c->batch_end = c->file.group_starts[group];
    c->group_end = c->file.group_starts[group + 1];
    for (used_column *column = c->used; column < c->used + c->used_count; column++)
        if (idm_parquet_type(&c->file, column->position))
            IDM_TRY(idm_parquet_column_start(&column->values, &c->file, column->position, group,
                                             idm_min(BATCH_ROWS, c->group_end - c->batch_start),
                                             error));
    return IDM_OK;
}

/* Reads the batch that has `row`, unless it is at hand. A group is read from its start. */
static idm_status read_batch_of(idm_parquet_cutter *c, int64_t row, idm_error *error) {
    if (row < c->batch_start || row >= c->group_end)
        IDM_TRY(start_group(c, idm_parquet_group_of(&c->file, row), error));
    while (c->batch_end <= row) {
        c->batch_start = c->batch_end;
        c->batch_end = idm_min(c->batch_start + BATCH_ROWS, c->group_end);
        idm_threads_run(c->reading.threads, c->used_count, column_task, c);
        for (const used_column *column = c->used; column < c->used + c->used_count; column++)
            if (column->status != IDM_OK)
                return idm_fail(error, column->status, "%s", column->error.message);
    }
    return IDM_OK;
}

static bool holds_text(const idm_parquet_file *file, int64_t position) {
    const struct ArrowSchema *type = idm_parquet_type(file, position);
    return !type || strchr("uUzZvw", *(type->n_children ? type->children[0] : type)->format);
}

/* The file's first rows show how its text is written, as in a CSV file. Typed numbers are written
 * with a point. */
static idm_status find_marks(idm_parquet_cutter *c, idm_error *error) {
    char *marks = marks_of(c);
    const int64_t rows = idm_min(c->file.rows, IDM_HABIT_SAMPLES);
    for (int64_t first = 0; first < rows; first = c->batch_end) {
        IDM_TRY(read_batch_of(c, first, error));
        for (const used_column *column = c->used; column < c->used + c->used_count; column++) {
            for (int64_t row = first; row < idm_min(rows, c->batch_end); row++) {
                const idm_datum datum = idm_datum_at(column->values.arrays, row - c->batch_start);
                marks[column->position] =
                    (char)idm_seen_with_cell(marks[column->position], idm_cell_like(&datum), false);
            }
        }
    }
    idm_decide_marks(marks, c->file.names.count, ',');
    for (const used_column *column = c->used; column < c->used + c->used_count; column++)
        if (!holds_text(&c->file, column->position))
            marks[column->position] =
                (char)((marks[column->position] & IDM_SHOWS_LISTS) | IDM_MARK_POINT);
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; is_in_frame(c, input); input++)
        if (model_of(c)->positions[input] >= 0)
            c->frame.marks[input] = marks[model_of(c)->positions[input]];
    atomic_store(&c->frame.has_marks, true);
    c->has_marks = true;
    return IDM_OK;
}

idm_status idm_parquet_cutter_seek(idm_parquet_cutter *cutter, int64_t first, int64_t end,
                                   idm_error *error) {
    cutter->next = first;
    cutter->end = end;
    return cutter->has_marks || first == end ? IDM_OK : find_marks(cutter, error);
}

idm_status idm_parquet_cutter_next(idm_parquet_cutter *cutter, int64_t *pieces, idm_error *error) {
    idm_parquet_cutter *c = cutter;
    *pieces = c->pieces.size = 0;
    if (c->next == c->end) return idm_parquet_check_unchanged(&c->file, error);
    IDM_TRY(read_batch_of(c, c->next, error));
    const int64_t end = idm_min(c->batch_end, c->end);
    const int64_t most = idm_min(PIECES_PER_THREAD * (int64_t)idm_threads_count(c->reading.threads),
                                 IDM_PARQUET_PIECES);
    for (int64_t count = idm_ceil_div(BATCH_ROWS, most); c->next < end;
         c->next += count, ++*pieces) {
        count = idm_min(count, end - c->next);
        c->rows[*pieces] = (idm_typed_rows){.first = c->next - c->batch_start,
                                            .count = count,
                                            .columns = c->cells,
                                            .column_count = c->cell_count,
                                            .frame = c->reading.all_cells ? NULL : &c->frame};
        model_of(c)->typed = &c->rows[*pieces];
        model_of(c)->first_line = c->next + 1;
        IDM_TRY(idm_buffer_append(&c->pieces, c->model.bytes, c->model.size, error));
    }
    return IDM_OK;
}

idm_piece *idm_parquet_piece(const idm_parquet_cutter *cutter, int64_t index) {
    return (idm_piece *)(cutter->pieces.bytes + index * cutter->model.size);
}
