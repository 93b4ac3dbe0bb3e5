#include "data/dialect.h"

const char *const idm_separators[] = {"\t", ",", ";", "|", "::", " ", NULL};

/* One way to read a record, and what comes of it. */
typedef struct reading {
    const idm_dialect *dialect;
    bool backslashes; /* escape the quotes in a quoted cell */
    bool runs;        /* of spaces count as one */
    char *to;         /* where the rewritten record goes; NULL to only measure it */

    const char *end; /* the record's LF; NULL if a quote is not closed, or there is no line end */
    int64_t cells, lines;
    bool malformed; /* text follows a closing quote */
    bool stray;     /* a quote that starts a cell was taken as text */
} reading;

idm_dialect idm_dialect_of(const char *separator, bool exact) {
    idm_dialect dialect = {.separator = *separator, .exact = exact};
    memcpy(dialect.written, separator, strnlen(separator, IDM_MAX_SEPARATOR_BYTES));
    if (*separator == ' ' || strlen(separator) > 1) dialect.separator = '\t';
    return dialect;
}

static bool is_spaced(const idm_dialect *dialect) {
    return dialect->written[0] == ' ' && !dialect->written[1];
}

/* Programs that write commas, semicolons or spaces have to quote. Many of the others do not. */
static bool may_lack_quoting(const idm_dialect *dialect) {
    return !dialect->exact && dialect->separator != ',' && dialect->separator != ';' &&
           !is_spaced(dialect);
}

static const char *find(const char *text, const char *end, char wanted) {
    return memchr(text, wanted, (size_t)(end - text));
}

static bool is_separator(const char *at, const char *end, const idm_dialect *dialect) {
    return *at == *dialect->written &&
           (!dialect->written[1] || idm_starts_with((idm_span){at, end - at}, dialect->written));
}

/* The next separator, or `end`. */
static const char *cell_end(const char *at, const char *end, const idm_dialect *dialect) {
    while (at < end && !is_separator(at, end, dialect)) at++;
    return at;
}

static int64_t count_separators(const char *at, const char *end, const idm_dialect *dialect) {
    int64_t count = 0;
    for (; (at = cell_end(at, end, dialect)) < end; at += strlen(dialect->written)) count++;
    return count;
}

static const char *closing_quote(const reading *r, const char *at, const char *end) {
    if (!r->backslashes) return idm_closing_quote(at, end);
    for (; at < end; at += *at == '\\' && at + 1 < end ? 2 : 1)
        if (*at == '"') return at;
    return NULL;
}

/* Whether text between two quotes is rather the rest of one record and the start of a later one:
 * both lines are whole by themselves, or, as trimmed ones need not be, the text has a whole
 * record's separators or ends in the column in which it began. */
static bool spans_records(const reading *r, const char *at, const char *end, const char *line_end) {
    const idm_dialect *dialect = r->dialect;
    const char *last_line = memrchr(at, '\n', (size_t)(end - at));
    const int64_t most = dialect->columns - 1;
    if (!last_line || most == 0) return false;
    if (r->cells + count_separators(at, r->end, dialect) == most &&
        count_separators(last_line, line_end, dialect) == most)
        return true;
    return count_separators(at, end, dialect) >= idm_max(most, 1) ||
           (r->cells > 0 && count_separators(last_line, end, dialect) == r->cells);
}

char *idm_put_cell(char *to, idm_span cell, char separator) {
    bool quoted = false;
    for (int64_t i = 0; i < cell.length; i++)
        quoted |= cell.text[i] == separator || cell.text[i] == '"' || cell.text[i] == '\n';
    if (quoted) *to++ = '"';
    for (int64_t i = 0; i < cell.length; i++) {
        if (cell.text[i] == '"') *to++ = '"';
        *to++ = cell.text[i];
    }
    if (quoted) *to++ = '"';
    return to;
}

/* Copies a cell from its opening quote to `stop`. A cell with no escaped quote is copied as it is,
 * so that it reads the same whatever its neighbours hold. */
static char *put_quoted(const reading *r, const char *at, const char *closing, const char *stop) {
    char *to = r->to;
    for (const bool escaped = r->backslashes && find(at + 1, closing, '"'); escaped && at < closing;
         at++) {
        const bool escape = *at == '\\' && (at[1] == '"' || at[1] == '\\');
        at += escape;
        if (escape && *at == '"') *to++ = '"';
        *to++ = *at;
    }
    to = mempcpy(to, at, (size_t)(closing + 1 - at));
    /* Any text after the quote is refused later, and must stay in this cell until then. */
    for (at = closing + 1; at < stop; at++)
        *to++ = (char)(*at == r->dialect->separator ? ' ' : *at);
    return to;
}

/* Reads the cell at `at`, and returns where it stops; r->end follows it from line to line. NULL if
 * the text is too short to tell. */
static const char *read_cell(reading *r, const char *at, const char *end, bool whole) {
    const idm_dialect *dialect = r->dialect;
    const char *first = idm_skip_padding(at, r->end, *dialect->written);
    if (*first == '"') {
        const bool lenient = may_lack_quoting(dialect);
        const char *closing = closing_quote(r, first + 1, end);
        const char *line_end = closing && closing > r->end ? find(closing, end, '\n') : r->end;
        if (!line_end || (!closing && !(lenient && whole))) return NULL;
        const char *after =
            closing ? idm_skip_padding(closing + 1, line_end, *dialect->written) : 0;
        const char *stop = closing ? cell_end(after, line_end, dialect) : NULL;
        if (!lenient || (closing && stop == after && !spans_records(r, first, closing, line_end))) {
            for (; r->end < line_end; r->lines++) r->end = find(r->end + 1, end, '\n');
            r->malformed |= stop != after;
            if (r->to) r->to = put_quoted(r, first, closing, stop == after ? closing + 1 : stop);
            return stop;
        }
        r->stray = true;
    }
    const char *stop = cell_end(at, r->end, dialect);
    if (r->to) r->to = idm_put_cell(r->to, (idm_span){at, stop - at}, dialect->separator);
    return stop;
}

static const char *skip_run(const reading *r, const char *at) {
    while (r->runs && *at == ' ') at++;
    return at;
}

/* `r` says how to read; the text has a line end. */
static reading read_record(reading r, idm_span text, bool whole) {
    const char *at = skip_run(&r, text.text), *end = text.text + text.length;
    const size_t separator_bytes = strlen(r.dialect->written);
    r.end = find(at, end, '\n');
    r.lines = 1;
    for (r.cells = 0;; r.cells++) {
        at = read_cell(&r, at, end, whole);
        if (!at) r.end = NULL;
        if (!at || skip_run(&r, at) == r.end) break;
        at = skip_run(&r, at + separator_bytes);
        if (r.to) *r.to++ = r.dialect->separator;
    }
    r.cells++;
    return r;
}

/* 0 for a reading with which nothing is wrong. */
static int flaws_of(const reading *r) {
    if (!r->end) return 4;
    return 2 * (r->malformed || r->stray) +
           (r->dialect->columns > 0 && r->cells != r->dialect->columns);
}

static bool is_better(const reading *a, const reading *b) {
    return flaws_of(a) < flaws_of(b) || (flaws_of(a) == flaws_of(b) && a->lines < b->lines);
}

static reading read_spaces(reading how, idm_span text, bool whole) {
    const reading first = read_record(how, text, whole);
    if (!is_spaced(how.dialect) || how.runs || !first.end || flaws_of(&first) == 0) return first;
    how.runs = true;
    const reading second = read_record(how, text, whole);
    return is_better(&second, &first) ? second : first;
}

/* RFC 4180 comes first. The choice does not depend on how much text follows the record. */
static reading choose_reading(const idm_dialect *dialect, idm_span text, bool whole) {
    reading how = {.dialect = dialect, .runs = is_spaced(dialect) && dialect->aligned};
    const reading doubled = read_spaces(how, text, whole);
    if (dialect->exact || (!doubled.end && !whole)) return doubled;
    if (flaws_of(&doubled) == 0 &&
        (doubled.lines == 1 || !memmem(text.text, (size_t)(doubled.end - text.text), "\\\"", 2)))
        return doubled;
    how.backslashes = true;
    const reading escaped = read_spaces(how, text, whole);
    const bool better = is_better(&escaped, &doubled) && !escaped.malformed;
    return better || (!escaped.end && !whole) ? escaped : doubled;
}

idm_status idm_cut_record(idm_span text, bool whole, const idm_dialect *dialect,
                          idm_buffer *rewritten, idm_record *record, idm_error *error) {
    const char *line_end = find(text.text, text.text + text.length, '\n');
    const bool translated = *dialect->written != dialect->separator || dialect->written[1];
    *record = (idm_record){.start = text.text, .end = line_end, .lines = 1};
    if (!line_end) return IDM_OK;
    record->bytes = line_end + 1 - text.text;
    if (!translated && (!dialect->separator || !find(text.text, line_end, '"'))) return IDM_OK;

    const reading best = choose_reading(dialect, text, whole);
    record->end = best.end;
    if (!best.end) return IDM_OK;
    record->bytes = best.end + 1 - text.text;
    record->lines = best.lines;
    if (!translated && !best.backslashes && !best.stray) return IDM_OK;
    rewritten->size = 0;
    IDM_TRY(idm_buffer_reserve(rewritten, 4 * record->bytes, error));
    const reading how = {.dialect = dialect,
                         .backslashes = best.backslashes,
                         .runs = best.runs,
                         .to = rewritten->bytes};
    char *end = read_record(how, text, whole).to;
    *end = '\n';
    record->start = rewritten->bytes;
    record->end = end;
    return IDM_OK;
}
