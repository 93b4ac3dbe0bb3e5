#include "data/records.h"

static idm_status write_typed_cells(idm_records *r, idm_error *error) {
    const idm_typed_rows *rows = r->piece->typed;
    r->bounds = idm_calloc(rows->count * rows->column_count + 1, sizeof *r->bounds);
    if (!r->bounds) return idm_out_of_memory(error, "parsing");
    return idm_write_cells(rows, r->notation.c_locale, &r->text, r->bounds, error);
}

static bool next_typed_row(idm_records *r) {
    const idm_typed_rows *rows = r->piece->typed;
    const int64_t row = r->next_line - r->piece->first_line;
    if (row == rows->count) return false;
    r->line = r->next_line++;
    const int64_t *bounds = r->bounds + row * rows->column_count;
    for (int64_t i = 0; i < rows->column_count; i++)
        r->cells.items[rows->columns[i].position] =
            (idm_span){r->text.bytes + bounds[i], bounds[i + 1] - bounds[i]};
    return true;
}

idm_status idm_records_open(idm_records *records, idm_piece *piece, idm_error *error) {
    const idm_layout *layout = &piece->layout;
    char *text = (char *)piece + piece->text_start;
    const idm_span all = {text, piece->text_end - piece->text_start};
    *records = (idm_records){
        .piece = piece,
        .cells = {.items = idm_calloc(layout->width, sizeof(idm_span)), .capacity = layout->width},
        .notation = {.c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0),
                     .exact = layout->dialect.exact,
                     .decimal_comma = layout->separator != ','},
        .next = text,
        .end = text + all.length,
        .next_line = piece->first_line,
        .quoting = (char)(idm_span_has(all, '"') ? layout->separator : 0)};
    if (!records->cells.items || !records->notation.c_locale)
        return idm_out_of_memory(error, "parsing");
    return piece->typed ? write_typed_cells(records, error) : IDM_OK;
}

void idm_records_close(idm_records *records) {
    if (records->notation.c_locale) freelocale(records->notation.c_locale);
    free(records->cells.items);
    free(records->bounds);
    idm_buffer_release(&records->text);
    *records = (idm_records){0};
}

/* A line that lost a cell has the rest in the wrong columns, and hashed ids would hide that. So a
 * line may be short only where the file looks trimmed. */
static idm_status pad_short_line(idm_records *r, idm_error *error) {
    const idm_piece *piece = r->piece;
    const long long count = r->cells.count, wanted = piece->layout.named;
    if (piece->untrimmed_line > 0 && piece->untrimmed_line <= r->line)
        return idm_refuse_record(r, error,
                                 "%lld cells, expected %lld; they were not just trimmed, since "
                                 "line %lld keeps an empty last cell; put the missing cell back",
                                 count, wanted, (long long)piece->untrimmed_line);
    if (piece->unterminated_line == r->line)
        return idm_refuse_record(r, error,
                                 "%lld cells, expected %lld, and no line end: the file looks "
                                 "truncated; if it is whole, end the line",
                                 count, wanted);
    if (!piece->layout.trimmed)
        return idm_refuse_record(r, error,
                                 "%lld cells, expected %lld, so some may be in the wrong column; "
                                 "put the missing cell back, even if it is empty, or, if only "
                                 "empty last cells were left out, set data.spelling: exact",
                                 count, wanted);
    r->padded = true;
    for (int64_t i = count; i < wanted; i++)
        r->cells.items[i] = (idm_span){r->cells.items->text, 0};
    return IDM_OK;
}

static idm_status check_shape(idm_records *r, idm_error *error) {
    const idm_layout *layout = &r->piece->layout;
    const long long count = r->cells.count, columns = layout->columns;
    if (count > layout->width)
        return idm_refuse_record(
            r, error, "%lld cells, expected %lld; quote a value that holds the separator", count,
            columns);
    if (r->cells.malformed) {
        const idm_span cell = idm_trim(r->cells.items[count - 1]);
        return idm_refuse_record(r, error,
                                 "column %lld: '%.*s' goes on after its closing quote; write a "
                                 "quote inside a quoted cell twice",
                                 count, idm_shown_length(cell.text, cell.length), cell.text);
    }
    for (int64_t i = columns; i < count; i++) {
        const idm_span cell = idm_trim(r->cells.items[i]);
        if (cell.length > 0)
            return idm_refuse_record(
                r, error, "%lld cells, expected %lld; column %lld holds '%.*s'", count, columns,
                (long long)i + 1, idm_shown_length(cell.text, cell.length), cell.text);
    }
    return count >= layout->named ? IDM_OK : pad_short_line(r, error);
}

idm_status idm_records_next(idm_records *records, bool *found, idm_error *error) {
    if (records->piece->typed) {
        *found = next_typed_row(records);
        return IDM_OK;
    }
    for (; records->next < records->end && *records->next == '\n'; records->next++)
        records->next_line++;
    *found = records->next < records->end;
    if (!*found) return IDM_OK;
    char *text = records->next;
    int64_t lines = 0;
    const char *stop = idm_record_end(text, records->end - text, records->quoting, &lines);
    records->line = records->next_line;
    records->next_line += lines;
    records->next += stop + 1 - text;
    idm_split_record(text, stop, records->piece->layout.separator, &records->cells);
    return check_shape(records, error);
}
