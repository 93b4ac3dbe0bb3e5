#include "data/habits.h"

#include "config/spelling.h"
#include "data/amounts.h"
#include "data/brackets.h"

enum { MOST_SAMPLES = 1000, WINDOW_BYTES = 1 << 18 };

/* What a column's cells have shown, beside the two bits of idm_decimal_mark. */
enum { INTEGER = 4, LIST = 8 };

typedef struct survey {
    const idm_dialect *dialect;
    int64_t named;
    idm_habits *habits;
    char *marks;
    idm_buffer rewritten;
    idm_split_copy line;
} survey;

static int evidence_of(idm_span cell) {
    if (idm_span_has(cell, '|') || idm_find_brackets(cell, NULL).kind == IDM_LIST)
        return IDM_SHOWS_LISTS;
    bool digits = cell.length > 0, marked = false, comma = false;
    for (int64_t i = 0; i < cell.length; i++) {
        digits &= idm_is_digit(cell.text[i]);
        marked |= cell.text[i] == '.';
        comma |= cell.text[i] == ',';
    }
    if (!marked && !comma) return digits ? INTEGER : 0;
    const idm_decimal_mark possible = idm_possible_marks(cell);
    if (possible == IDM_MARK_UNKNOWN) return comma ? LIST : 0;
    return possible == IDM_MARK_EITHER ? 0 : (int)possible;
}

static void add_sample(survey *s) {
    const idm_cells *cells = &s->line.cells;
    const int64_t held = idm_min(cells->count, cells->capacity);
    int64_t filled = held;
    while (filled > 0 && cells->items[filled - 1].length == 0) filled--;
    if (s->habits->samples++ == 0) s->habits->first_cells = cells->count;
    s->habits->short_ones += cells->count < s->named;
    s->habits->full += cells->count >= s->named && filled <= s->dialect->columns;
    for (int64_t i = 0; s->marks && !cells->bare && i < idm_min(held, s->dialect->columns); i++)
        s->marks[i] = (char)(s->marks[i] | evidence_of(cells->items[i]));
    for (int64_t i = 0; s->marks && cells->bare && i < idm_min(held, s->dialect->columns); i++)
        if (cells->items[i].length > 0) s->marks[i] |= INTEGER;
}

static idm_status read_window(survey *s, idm_span text, idm_error *error) {
    while (s->habits->samples < MOST_SAMPLES) {
        idm_record record;
        IDM_TRY(idm_cut_record(text, true, s->dialect, &s->rewritten, &record, error));
        if (!record.end) break;
        text = idm_span_after(text, record.bytes);
        if (idm_record_is_blank(record.start, record.end, s->dialect->separator)) continue;
        IDM_TRY(idm_split_a_copy((idm_span){record.start, record.end - record.start},
                                 s->dialect->separator, &s->line, error));
        add_sample(s);
    }
    return IDM_OK;
}

/* A column that shows no mark of its own follows the others. It follows them to a comma only as far
 * as doubt, since files with decimal commas often have a column that was copied in as text. */
static void decide_marks(char *marks, int64_t columns, char separator) {
    int seen = 0;
    for (int64_t i = 0; i < columns; i++)
        if (!(marks[i] & LIST)) seen |= marks[i] & IDM_MARK_EITHER;
    for (int64_t i = 0; i < columns; i++) {
        int mark = marks[i] & LIST ? IDM_MARK_UNKNOWN : marks[i] & IDM_MARK_EITHER;
        if (!mark && seen == IDM_MARK_COMMA && separator != ',') mark = IDM_MARK_EITHER;
        if (!mark && seen == IDM_MARK_POINT) mark = IDM_MARK_POINT;
        if (!mark && !seen && separator == ',' && marks[i] & INTEGER) mark = IDM_MARK_POINT;
        marks[i] = (char)(mark | (marks[i] & IDM_SHOWS_LISTS));
    }
}

idm_status idm_find_habits(idm_stream *stream, const idm_dialect *dialect, int64_t named,
                           idm_habits *habits, char *marks, idm_error *error) {
    survey s = {.dialect = dialect, .named = named, .habits = habits, .marks = marks};
    *habits = (idm_habits){0};
    if (marks) memset(marks, 0, (size_t)dialect->columns);
    idm_status status = IDM_OK;
    for (int64_t bytes = WINDOW_BYTES;
         status == IDM_OK && habits->samples == 0 && bytes <= IDM_MAX_RECORD_BYTES; bytes *= 8)
        status = read_window(&s, idm_stream_ahead(stream, bytes), error);
    if (marks) decide_marks(marks, dialect->columns, dialect->separator);
    idm_buffer_release(&s.rewritten);
    idm_split_copy_release(&s.line);
    return status;
}
