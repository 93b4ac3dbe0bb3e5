#include "data/header.h"

#include "base/spelling.h"
#include "data/habits.h"
#include "data/names.h"
#include "data/text_formats.h"
#include "data/values.h"

enum {
    MAX_TITLE_LINES = 100,
    MAX_TITLE_CELLS = 4,
    TRIMMED_ONE_IN = 5 /* a file is trimmed if more of its first samples than that are short */
};

static const char *const exact_separators[] = {"\t", ",", ";", NULL};

typedef struct search {
    const idm_config *config;
    bool exact;
    const char *const *separators; /* to try */
    idm_stream *stream;
    idm_layout *layout; /* its separator is 0 until it is found */
    int64_t *positions;
    idm_buffer *header;

    idm_split_copy line;
    int64_t best_score; /* of the line most like a header so far, which `complaint` is about */
    idm_error complaint;
    bool header_optional; /* the format is Criteo's, and every line so far is plainly a title */
} search;

const char *idm_input_name(const idm_config *config, int64_t input) {
    if (input == IDM_LABEL_INPUT || input >= idm_model_inputs_end(config)) {
        if (config->labels_unused) return NULL;
        if (input >= idm_weight_input(config))
            return input < idm_group_input(config) ? config->data.weight : config->data.group;
        return config
            ->tasks[input == IDM_LABEL_INPUT ? 0 : input - idm_model_inputs_end(config) + 1]
            .label;
    }
    const int64_t past = input - idm_ids_input(config, 0);
    if (past < 0) return config->data.numeric[input - IDM_FIRST_NUMERIC_INPUT];
    return past % 2 ? config->features[past / 2].weights : config->features[past / 2].column;
}

int64_t idm_label_among_keys(const idm_config *config, idm_names keys) {
    if (config->tasks->loss != IDM_LOSS_BCE) return -1;
    int64_t key = keys.count - 1;
    while (key >= 0 && strcmp(keys.items[key], config->tasks->label) != 0) key--;
    return key;
}

static idm_span text_of(const idm_record *record) {
    return (idm_span){record->start, record->end - record->start};
}

#define refuse(s, error, format, ...)                                                              \
    idm_fail(error, IDM_ERR_DATA, "%s:%lld: " format, (s)->stream->path,                           \
             (long long)(s)->stream->line, __VA_ARGS__)

static idm_status check_cell_count(const search *s, int64_t count, idm_error *error) {
    if (count <= IDM_MAX_CELLS) return IDM_OK;
    return refuse(s, error, "the line has more than %d cells", IDM_MAX_CELLS);
}

static idm_status split(search *s, idm_span text, char separator, idm_error *error) {
    IDM_TRY(idm_split_a_copy(text, separator, &s->line, error));
    return check_cell_count(s, s->line.cells.count, error);
}

/* Fills in the positions. `*missing` is the first input with no cell, or -1. */
static idm_status match_names(search *s, int64_t *found, int64_t *missing, idm_error *error) {
    json_t *index = NULL;
    const idm_status status = idm_index_names(&s->line.cells, &index, error);
    *found = 0;
    *missing = -1;
    for (int64_t input = 0; input < idm_input_count(s->config); input++) {
        const char *name = idm_input_name(s->config, input);
        s->positions[input] = name ? idm_position_of_name(index, name) : IDM_ABSENT_NAME;
        if (name && s->positions[input] == IDM_ABSENT_NAME && *missing < 0 &&
            !idm_is_only_for_training(s->config, input))
            *missing = input;
        *found += s->positions[input] != IDM_ABSENT_NAME;
    }
    json_decref(index);
    return status;
}

/* Spoils the cells: those that other inputs have taken cannot be what `name` meant. */
static void complain_of_missing(search *s, const char *source, const char *name) {
    idm_cells *cells = &s->line.cells;
    for (int64_t input = 0; input < idm_input_count(s->config); input++)
        if (s->positions[input] >= 0) cells->items[s->positions[input]].length = 0;
    const idm_span nearest = idm_nearest_name(cells, name);
    (void)refuse(s, &s->complaint, "%s has no column '%s'", source, name);
    if (nearest.length > 0)
        idm_describe(&s->complaint, "%s; the nearest unused one is '%.*s'%s%s",
                     s->complaint.message, idm_shown_length(nearest.text, nearest.length),
                     nearest.text, idm_is_utf8(nearest) ? "" : "..., which ",
                     idm_is_utf8(nearest) ? "" : idm_not_utf8);
}

static idm_status check_positions(const search *s, idm_error *error) {
    for (int64_t input = 0; input < idm_input_count(s->config); input++) {
        const int64_t position = s->positions[input];
        const bool modelled = input != IDM_LABEL_INPUT && input < idm_model_inputs_end(s->config) &&
                              position != IDM_ABSENT_NAME;
        bool label = false;
        for (int64_t t = 0; modelled && t < s->config->task_count; t++)
            label |= position == s->positions[idm_label_input(s->config, t)];
        if (position == IDM_AMBIGUOUS_NAME || label)
            return idm_fail(
                error, IDM_ERR_DATA,
                label ? "%s:%lld: column '%s' is the label, so it cannot be an input too"
                      : "%s:%lld: the header has more than one column '%s'",
                s->stream->path, (long long)s->stream->line, idm_input_name(s->config, input));
    }
    return IDM_OK;
}

static void set_layout(search *s, idm_dialect dialect, int64_t named, int64_t columns) {
    dialect.columns = columns;
    *s->layout = (idm_layout){
        .dialect = dialect, .separator = dialect.separator, .named = named, .columns = columns};
}

/* A lone name between spaces may be a word of a title, which the lines below do not follow. */
static idm_status heads_a_table(search *s, idm_dialect dialect, bool *heads, idm_error *error) {
    idm_habits habits;
    dialect.columns = s->line.cells.count;
    IDM_TRY(idm_find_habits(s->stream, &dialect, dialect.columns, &habits, NULL, error));
    *heads = 2 * habits.full > habits.samples;
    return IDM_OK;
}

/* Sets the layout if the next record, cut by `separator`, names every input. */
static idm_status try_header(search *s, const char *separator, idm_error *error) {
    idm_dialect dialect = idm_dialect_of(separator, s->exact);
    dialect.aligned = true;
    idm_record record;
    /* A title may hold a stray quote. A lasting failure comes up again on a later line. */
    if (idm_read_record(s->stream, &dialect, &record, NULL) != IDM_OK) return IDM_OK;
    int64_t found = 0, missing = -1;
    IDM_TRY(split(s, text_of(&record), dialect.separator, error));
    IDM_TRY(match_names(s, &found, &missing, error));
    if (missing >= 0) {
        if (found > s->best_score)
            complain_of_missing(s, "the header", idm_input_name(s->config, missing));
        s->best_score = idm_max(s->best_score, found);
        return IDM_OK;
    }
    s->header->size = 0;
    IDM_TRY(idm_buffer_append(s->header, record.start, record.end - record.start, error));
    const idm_span written = idm_stream_ahead(s->stream, record.bytes);
    dialect.aligned = *written.text == ' ' || memmem(written.text, (size_t)written.length, "  ", 2);
    bool heads = true;
    if (found == 1 && *separator == ' ') IDM_TRY(heads_a_table(s, dialect, &heads, error));
    if (!heads) s->header->size = 0;
    if (!heads) return IDM_OK;
    IDM_TRY(check_positions(s, error));
    const idm_cells *cells = &s->line.cells;
    int64_t named = cells->count;
    while (named > 1 && cells->items[named - 1].length == 0) named--;
    set_layout(s, dialect, named, cells->count);
    idm_stream_skip(s->stream, &record);
    return IDM_OK;
}

static idm_status try_separators(search *s, idm_error *error) {
    for (const char *const *each = s->separators; *each && !s->layout->separator; each++)
        IDM_TRY(try_header(s, *each, error));
    return IDM_OK;
}

/* In a file with no header, a line of tabs may be a sample to predict. */
static bool may_be_empty_sample(const search *s, const idm_record *line) {
    const idm_data_config *data = &s->config->data;
    if (!s->config->labels_unused || s->exact) return false;
    int64_t tabs = 0;
    for (const char *at = line->start; at < line->end; at++) tabs += *at == '\t';
    return s->header_optional ? tabs >= IDM_CRITEO_COLUMNS - 2
                              : data->columns.count > 0 && tabs > 0;
}

static idm_status skip_blank_lines(search *s, idm_record *line, idm_error *error) {
    for (;; idm_stream_skip(s->stream, line)) {
        IDM_TRY(idm_stream_peek(s->stream, 0, line, error));
        if (!line->start || !idm_record_is_blank(line->start, line->end, 0) ||
            may_be_empty_sample(s, line))
            return IDM_OK;
    }
}

/* Criteo's test.txt has no label, but a trimmed line is short too. Its ids have eight digits, which
 * shows where the numbers end. */
static bool lacks_criteo_label(const idm_cells *cells, bool starts_like_label) {
    if (cells->count >= IDM_CRITEO_COLUMNS) return false;
    if (!starts_like_label) return true;
    for (int i = IDM_CRITEO_FIRST_ID - 1; i <= IDM_CRITEO_FIRST_ID && i < cells->count; i++)
        if (cells->items[i].length == 8) return i < IDM_CRITEO_FIRST_ID;
    return cells->count == IDM_CRITEO_COLUMNS - 1;
}

static int64_t count_filled(const idm_cells *cells) {
    int64_t filled = 0;
    for (int64_t i = 0; i < cells->count; i++) filled += cells->items[i].length > 0;
    return filled;
}

/* Criteo's own files have no header. Sets the layout if `line` starts like a sample. Below a title
 * it must plainly be one, and no line that might be one is passed over. */
static idm_status try_criteo_sample(search *s, idm_record line, bool below_title,
                                    idm_error *error) {
    static const char *const labels[] = {"0",    "1",     "-1",  "0.0", "1.0",
                                         "true", "false", "yes", "no",  NULL};
    const char *const *separator = s->config->data.separator ? s->separators : exact_separators;
    while (*separator && !idm_span_has(text_of(&line), **separator)) separator++;
    const idm_dialect dialect = idm_dialect_of(*separator ? *separator : *s->separators, s->exact);
    if (s->config->data.separator) IDM_TRY(idm_read_record(s->stream, &dialect, &line, error));
    IDM_TRY(split(s, text_of(&line), dialect.separator, error));
    const idm_cells *cells = &s->line.cells;
    const idm_span first = cells->items[0];
    const bool label = idm_is_one_of(first.text, first.length, labels);
    const bool number = idm_is_missing(first) || idm_is_digit(*first.text) || *first.text == '-' ||
                        *first.text == '+';
    const bool crowded = count_filled(cells) > MAX_TITLE_CELLS;
    s->header_optional = !label && !crowded;
    if (below_title ? !label || !crowded : !label && !number) return IDM_OK;
    const int64_t lost = s->config->labels_unused && lacks_criteo_label(cells, label);
    set_layout(s, dialect, IDM_CRITEO_COLUMNS - lost, IDM_CRITEO_COLUMNS - lost);
    for (int64_t input = 0; input < idm_input_count(s->config); input++) {
        const char *name = idm_input_name(s->config, input);
        s->positions[input] = name ? idm_criteo_column(name) - lost : IDM_ABSENT_NAME;
    }
    return IDM_OK;
}

static idm_status find_header(search *s, idm_error *error) {
    for (int titles = 0; titles <= MAX_TITLE_LINES; titles++) {
        idm_record line;
        const idm_status status = skip_blank_lines(s, &line, error);
        if (status != IDM_OK && s->best_score == 0) return status;
        if (status != IDM_OK || !line.start) break;
        if (s->header_optional) IDM_TRY(try_criteo_sample(s, line, titles > 0, error));
        IDM_TRY(try_separators(s, error));
        if (s->layout->separator) return IDM_OK;
        idm_stream_skip(s->stream, &line);
    }
    return idm_fail(error, IDM_ERR_DATA, "%s", s->complaint.message);
}

/* Takes the separator with which most lines have a cell for each of data.columns. */
static idm_status choose_separator(search *s, idm_error *error) {
    const int64_t columns = s->config->data.columns.count;
    int64_t most_full = 0, most_cells = 0;
    for (const char *const *separator = s->separators; *separator; separator++) {
        idm_dialect dialect = idm_dialect_of(*separator, s->exact);
        dialect.columns = columns;
        idm_habits habits;
        IDM_TRY(idm_find_habits(s->stream, &dialect, columns, &habits, NULL, error));
        most_cells = idm_max(most_cells, habits.first_cells);
        /* Lines of only this separator are no samples, but nothing else cuts them either. */
        if (habits.samples == 0 && most_full == 0) set_layout(s, dialect, columns, columns);
        if (habits.full <= most_full) continue;
        most_full = habits.full;
        set_layout(s, dialect, columns, columns);
    }
    if (s->layout->separator) return IDM_OK;
    return refuse(s, error,
                  "%lld cells, but data.columns names %lld; list all the file's columns, in order, "
                  "or give the file a header; if its separator is unusual, set data.separator",
                  (long long)most_cells, (long long)columns);
}

/* data.columns stands for the header, unless the file starts with one after all. */
static idm_status name_columns(search *s, idm_error *error) {
    IDM_TRY(try_separators(s, error));
    if (s->layout->separator) return IDM_OK;
    if (s->best_score > 1) return idm_fail(error, IDM_ERR_DATA, "%s", s->complaint.message);
    IDM_TRY(choose_separator(s, error));
    const idm_names *columns = &s->config->data.columns;
    idm_buffer *header = s->header;
    for (int64_t i = 0; i < columns->count; i++) {
        const idm_span name = idm_span_of(columns->items[i]);
        IDM_TRY(idm_buffer_reserve(header, 2 * name.length + 3, error));
        if (i > 0) header->bytes[header->size++] = s->layout->separator;
        header->size =
            idm_put_cell(header->bytes + header->size, name, s->layout->separator) - header->bytes;
    }
    int64_t found = 0, missing = -1;
    IDM_TRY(split(s, (idm_span){header->bytes, header->size}, s->layout->separator, error));
    IDM_TRY(match_names(s, &found, &missing, error));
    if (missing < 0) return check_positions(s, error);
    complain_of_missing(s, "data.columns", idm_input_name(s->config, missing));
    return idm_fail(error, IDM_ERR_DATA, "%s", s->complaint.message);
}

/* Database shells draw a line such as ----+---- under the header. */
static void skip_rule(search *s) {
    idm_record line;
    if (idm_stream_peek(s->stream, 0, &line, NULL) != IDM_OK || !line.start) return;
    const size_t length = (size_t)(line.end - line.start);
    if (strspn(line.start, "-+|:,; \t") == length && memmem(line.start, length, "---", 3))
        idm_stream_skip(s->stream, &line);
}

static idm_status measure_samples(search *s, idm_error *error) {
    idm_layout *layout = s->layout;
    idm_habits habits;
    IDM_TRY(idm_find_habits(s->stream, &layout->dialect, layout->named, &habits, NULL, error));
    IDM_TRY(check_cell_count(s, habits.first_cells, error));
    layout->width = idm_max(layout->columns, habits.first_cells);
    /* Where every line is short, a whole column may be missing, and not the last. */
    layout->trimmed =
        s->exact || (habits.short_ones * TRIMMED_ONE_IN > habits.samples &&
                     (habits.full > 0 || s->config->data.format == IDM_FORMAT_CRITEO));
    return IDM_OK;
}

/* Sets the complaint for a file in which no line is like a header. Returns whether it is not a
 * table at all. */
static bool complain_of_first_line(search *s, idm_span line) {
    const char *format = idm_foreign_format(line);
    if (format)
        (void)refuse(s, &s->complaint,
                     "the file is %s, which idembed does not read; convert it to CSV with a header",
                     format);
    else if (!idm_is_utf8(line))
        (void)refuse(s, &s->complaint, "expected a header, but the line %s", idm_not_utf8);
    else
        (void)refuse(s, &s->complaint,
                     "expected %sa header with '%s' and the config's other columns; found '%.*s'; "
                     "%sset data.separator if that is not a tab, a comma or a semicolon%s",
                     s->header_optional ? "a sample, or " : "",
                     s->config->labels_unused ? s->config->features->column
                                              : s->config->tasks->label,
                     idm_shown_length(line.text, line.length), line.text,
                     s->header_optional ? ""
                                        : "name the columns of a file with no header in "
                                          "data.columns (for init, --columns), and ",
                     s->exact ? "" : ", |, :: or spaces");
    return format != NULL;
}

static idm_status find_layout(search *s, idm_error *error) {
    const bool named = s->config->data.columns.count > 0;
    s->header_optional = s->config->data.format == IDM_FORMAT_CRITEO;
    idm_record line;
    IDM_TRY(skip_blank_lines(s, &line, error));
    if (!line.start) return idm_fail(error, IDM_ERR_DATA, "%s: the file is empty", s->stream->path);
    /* Where a header must follow, such a line may be a title. */
    if (complain_of_first_line(s, text_of(&line)) && (named || (s->header_optional && !s->exact)))
        return idm_fail(error, IDM_ERR_DATA, "%s", s->complaint.message);
    IDM_TRY(named ? name_columns(s, error) : find_header(s, error));
    if (!s->exact) skip_rule(s);
    return measure_samples(s, error);
}

idm_status idm_read_header(const idm_config *config, idm_stream *stream, idm_layout *layout,
                           int64_t *positions, idm_buffer *header, idm_error *error) {
    const char *const declared[] = {config->data.separator, NULL};
    search s = {.config = config,
                .exact = config->data.spelling == IDM_SPELLING_EXACT,
                .stream = stream,
                .layout = layout,
                .positions = positions,
                .header = header};
    s.separators = *declared ? declared : s.exact ? exact_separators : idm_separators;
    *layout = (idm_layout){0};
    header->size = 0;
    const idm_status status = find_layout(&s, error);
    idm_split_copy_release(&s.line);
    return status;
}

idm_status idm_find_columns(const char *path, const idm_layout *layout, const idm_buffer *header,
                            const char *key, idm_names names, int64_t *positions,
                            idm_error *error) {
    idm_split_copy line = {0};
    json_t *index = NULL;
    idm_status status = IDM_OK;
    if (header->size > 0 && names.count > 0)
        status = idm_split_a_copy((idm_span){header->bytes, header->size}, layout->separator, &line,
                                  error);
    if (status == IDM_OK) status = idm_index_names(&line.cells, &index, error);
    for (int64_t i = 0; i < names.count && status == IDM_OK; i++) {
        const char *name = names.items[i];
        const int64_t lost = IDM_CRITEO_COLUMNS - layout->columns;
        positions[i] = header->size > 0 ? idm_position_of_name(index, name)
                                        : idm_max(idm_criteo_column(name) - lost, IDM_ABSENT_NAME);
        if (positions[i] >= 0 && positions[i] < layout->named) continue;
        const bool several = positions[i] == IDM_AMBIGUOUS_NAME;
        const idm_span nearest =
            several || !header->size ? (idm_span){"", 0} : idm_nearest_name(&line.cells, name);
        status = idm_fail(error, IDM_ERR_DATA, "%s: %s: the file has %s column '%s'%s%.*s%s", path,
                          key, several ? "more than one" : "no", name,
                          nearest.length ? "; the nearest is '" : "",
                          idm_shown_length(nearest.text, nearest.length), nearest.text,
                          nearest.length ? "'" : "");
    }
    json_decref(index);
    idm_split_copy_release(&line);
    return status;
}
