#include "tools/draft/header.h"

#include "base/spelling.h"
#include "config/reader.h"
#include "data/header.h"
#include "data/labels.h"
#include "data/text_formats.h"

enum { SEARCHED_LINES = 101, CRITEO_ID_DIGITS = 8, MOST_NUMBERS_ONE_IN = 4 };

typedef struct probe {
    idm_stream stream;
    idm_layout layout;
    idm_buffer header;
    idm_split_copy line;
} probe;

static void close_probe(probe *p) {
    idm_stream_close(&p->stream);
    idm_buffer_release(&p->header);
    idm_split_copy_release(&p->line);
    *p = (probe){0};
}

static idm_status split(probe *p, idm_span text, char separator, idm_error *error) {
    IDM_TRY(idm_split_a_copy(text, separator, &p->line, error));
    p->line.cells.count = idm_min(p->line.cells.count, p->line.cells.capacity);
    return IDM_OK;
}

/* No cells if there is no such record. */
static idm_status split_next(probe *p, const idm_dialect *dialect, idm_error *error) {
    idm_record record;
    p->line.cells.count = 0;
    if (idm_read_record(&p->stream, dialect, &record, NULL) != IDM_OK || !record.start)
        return IDM_OK;
    return split(p, (idm_span){record.start, record.end - record.start}, dialect->separator, error);
}

static idm_status copy_names(const idm_cells *cells, int64_t count, idm_arena **arena,
                             idm_header *out, idm_error *error) {
    out->count = count;
    out->names = idm_arena_alloc(arena, count + 1, sizeof *out->names);
    if (!out->names) return idm_out_of_memory(error, "the header");
    for (int64_t i = 0; i < count; i++) {
        const idm_span cell = cells->items[i];
        out->names[i] = idm_arena_format(arena, "%.*s", (int)cell.length, cell.text);
        if (!out->names[i]) return idm_out_of_memory(error, "the header");
    }
    return IDM_OK;
}

static bool starts_like_a_number(idm_span cell) {
    return cell.length > 0 && (idm_is_digit(*cell.text) || *cell.text == '-');
}

/* The header is taken to be the first of the widest lines, unless many of its cells are numbers.
 * Spaces are no separator here, since titles have them. */
static idm_status guess_names(probe *p, const idm_data_config *data, idm_arena **arena,
                              idm_header *out, idm_error *error) {
    const char *const declared[] = {data->separator, NULL};
    int64_t most_cells = 1;
    for (int line = 0; line < SEARCHED_LINES; line++) {
        idm_record record;
        if (idm_stream_peek(&p->stream, 0, &record, NULL) != IDM_OK || !record.start) break;
        const idm_span text = {record.start, record.end - record.start};
        if (line == 0 && (idm_foreign_format(text) || !idm_is_utf8(text))) break;
        for (const char *const *each = *declared ? declared : idm_separators; *each; each++) {
            if (**each == ' ' && !*declared) continue;
            const idm_dialect dialect = idm_dialect_of(*each, false);
            IDM_TRY(split_next(p, &dialect, error));
            const idm_cells *cells = &p->line.cells;
            int64_t filled = 0, numbers = 0;
            for (int64_t i = 0; i < cells->count; i++) {
                filled += cells->items[i].length > 0;
                numbers += starts_like_a_number(cells->items[i]);
            }
            if (filled <= most_cells || (**each == '|' && most_cells > 1 && numbers > 0)) continue;
            most_cells = cells->count;
            IDM_TRY(copy_names(cells, numbers * MOST_NUMBERS_ONE_IN > filled ? 0 : cells->count,
                               arena, out, error));
        }
        idm_stream_skip(&p->stream, &record);
    }
    return IDM_OK;
}

/* Replaces the message, if the file has what looks like a header without the label. */
static void suggest_label(const idm_data_config *data, const char *path, const char *label,
                          idm_arena **arena, idm_error *error) {
    probe p = {0};
    idm_header guess = {.names = data->columns.items, .count = data->columns.count};
    idm_status status = idm_stream_open_as(&p.stream, path, data->encoding, NULL);
    if (status == IDM_OK && guess.count == 0) status = guess_names(&p, data, arena, &guess, NULL);
    close_probe(&p);
    const char **names = idm_arena_alloc(arena, guess.count + 1, sizeof *names);
    if (status != IDM_OK || !names) return;
    int64_t named = 0;
    for (int64_t i = 0; i < guess.count; i++)
        if (*guess.names[i]) names[named++] = guess.names[i];
    if (!label) {
        for (int64_t i = 0; i < named; i++)
            idm_describe(error, "%s%s'%.*s'", error->message, i ? ", " : "; the columns are ",
                         idm_shown_length(names[i], (int64_t)strlen(names[i])), names[i]);
        if (named == 0)
            idm_describe(error, "%s, and the columns of a file with no header with --columns",
                         error->message);
        return;
    }
    const char *nearest = named > 0 ? idm_nearest(label, names) : label;
    if (idm_edit_distance(label, nearest) == 0) return;
    const bool declared = data->columns.count > 0;
    idm_describe(error, "%s: %s has no column '%s'; the nearest is '%.*s'%s", path,
                 declared ? "--columns" : "the header", label,
                 idm_shown_length(nearest, (int64_t)strlen(nearest)), nearest,
                 declared ? "" : "; if the file has no header, name its columns with --columns");
}

/* A title may have the label's name for a cell. So the header is the first such line that has a
 * sample below it, or failing that the widest. */
static idm_status search_header(probe *p, const idm_config *config, const idm_notation *notation,
                                idm_arena **arena, idm_header *out, idm_error *error) {
    const int most_tries = config->data.columns.count > 0 ? 1 : SEARCHED_LINES;
    for (int tries = 0; tries < most_tries; tries++) {
        int64_t position = 0;
        const idm_status status = idm_read_header(config, &p->stream, &p->layout, &position,
                                                  &p->header, tries == 0 ? error : NULL);
        if (status != IDM_OK) return tries == 0 ? status : IDM_OK;
        IDM_TRY(split_next(p, &p->layout.dialect, error));
        const idm_cells *cells = &p->line.cells;
        int label = 0;
        double number = 0.0;
        const bool above_sample =
            position < cells->count && cells->count <= 2 * p->layout.columns &&
            (!idm_read_label(cells->items[position], &config->tasks->positive, notation, &label) ||
             !idm_parse_wide_number(cells->items[position], notation, &number));
        if (p->layout.named > out->count) {
            IDM_TRY(
                split(p, (idm_span){p->header.bytes, p->header.size}, p->layout.separator, error));
            IDM_TRY(copy_names(cells, p->layout.named, arena, out, error));
            out->label = position;
        }
        if (above_sample) break;
    }
    return IDM_OK;
}

idm_status idm_init_find_csv_header(const idm_data_config *data, const char *path,
                                    const idm_task_config *task, idm_arena **arena, idm_header *out,
                                    idm_error *error) {
    *out = (idm_header){.format = IDM_FORMAT_CSV};
    idm_config config = {.data = *data, .tasks = (idm_task_config *)task, .task_count = 1};
    config.data.format = IDM_FORMAT_CSV;
    const idm_notation notation = {.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    if (!notation.c_locale) return idm_out_of_memory(error, "the header");
    probe p = {0};
    idm_status status = idm_stream_open_as(&p.stream, path, data->encoding, error);
    if (status == IDM_OK) status = search_header(&p, &config, &notation, arena, out, error);
    close_probe(&p);
    freelocale(notation.c_locale);
    if (status == IDM_ERR_DATA) suggest_label(data, path, task->label, arena, error);
    return status;
}

/* A line of the right width, or one whose empty last cells were trimmed. */
static bool is_criteo_sample(const idm_cells *cells) {
    bool hexadecimal = cells->count > IDM_CRITEO_FIRST_ID;
    for (int64_t i = IDM_CRITEO_FIRST_ID; i < cells->count; i++)
        hexadecimal &= cells->items[i].length == 0 || cells->items[i].length == CRITEO_ID_DIGITS;
    return hexadecimal || cells->count == IDM_CRITEO_COLUMNS;
}

static idm_status name_criteo_columns(idm_arena **arena, idm_header *out, idm_error *error) {
    *out = (idm_header){.format = IDM_FORMAT_CRITEO, .count = IDM_CRITEO_COLUMNS};
    out->names = idm_arena_alloc(arena, out->count, sizeof *out->names);
    if (!out->names) return idm_out_of_memory(error, "the header");
    for (int i = 0; i < IDM_CRITEO_COLUMNS; i++) {
        out->names[i] = i == 0 ? idm_arena_format(arena, "label")
                        : i < IDM_CRITEO_FIRST_ID
                            ? idm_arena_format(arena, "I%d", i)
                            : idm_arena_format(arena, "C%d", i - IDM_CRITEO_FIRST_ID + 1);
        if (!out->names[i]) return idm_out_of_memory(error, "the header");
    }
    return IDM_OK;
}

static bool has_criteo_layout(probe *p, const idm_data_config *data, const idm_header *criteo) {
    if (data->columns.count > 0) return false;
    idm_task_config task = {.label = criteo->names[0]};
    idm_config config = {.data = *data, .tasks = &task, .task_count = 1};
    config.data.format = IDM_FORMAT_CRITEO;
    config.data.numeric = criteo->names + 1;
    config.data.numeric_count = IDM_CRITEO_COLUMNS - 1;
    int64_t positions[IDM_CRITEO_COLUMNS];
    if (idm_read_header(&config, &p->stream, &p->layout, positions, &p->header, NULL) != IDM_OK)
        return false;
    if (p->header.size > 0) return p->layout.named == IDM_CRITEO_COLUMNS;
    return split_next(p, &p->layout.dialect, NULL) == IDM_OK && is_criteo_sample(&p->line.cells);
}

/* Without a label there is no header to look for, but the format can still be named. */
static idm_status refuse_no_label(const idm_data_config *data, const char *path, const char *format,
                                  idm_arena **arena, idm_error *error) {
    if (format)
        return idm_fail(error, IDM_ERR_DATA, "%s: the file is %s; convert it to CSV with a header",
                        path, format);
    idm_describe(error, "%s: name the column to predict with --label COLUMN", path);
    suggest_label(data, path, NULL, arena, error);
    return IDM_ERR_INVALID;
}

idm_status idm_init_find_header(const idm_data_config *data, const char *path,
                                const idm_task_config *task, idm_arena **arena, idm_header *out,
                                idm_error *error) {
    const char *label = task->label;
    IDM_TRY(name_criteo_columns(arena, out, error));
    probe p = {0};
    idm_record first = {0};
    idm_status opened = idm_stream_open_as(&p.stream, path, data->encoding, error);
    if (opened == IDM_OK) opened = idm_stream_peek(&p.stream, 0, &first, error);
    const char *format =
        first.start ? idm_foreign_format((idm_span){first.start, first.end - first.start}) : NULL;
    const bool criteo = opened == IDM_OK && has_criteo_layout(&p, data, out);
    const bool headerless = criteo && p.header.size == 0;
    close_probe(&p);
    IDM_TRY(opened);
    if (criteo && (!label || idm_is_one_of(label, (int64_t)strlen(label), IDM_WORDS("label"))))
        return IDM_OK;
    if (!label) return refuse_no_label(data, path, format, arena, error);
    const idm_status status = idm_init_find_csv_header(data, path, task, arena, out, error);
    if (status == IDM_OK || !headerless) return status;
    return idm_fail(error, IDM_ERR_DATA,
                    "%s: there is no column '%s': the file has Criteo's layout and no header, so "
                    "its label is the first column; leave out --label, or name all its columns "
                    "with --columns",
                    path, label);
}

idm_status idm_init_is_blank(const idm_data_config *data, const char *path, bool *blank,
                             idm_error *error) {
    idm_stream stream;
    idm_status status = idm_stream_open_as(&stream, path, data->encoding, error);
    if (status == IDM_OK) status = idm_stream_is_blank(&stream, blank, error);
    idm_stream_close(&stream);
    return status;
}
