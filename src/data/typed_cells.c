#include "data/typed_cells.h"

idm_status idm_append_with_plain_line_ends(idm_buffer *out, idm_span text, idm_error *error) {
    if (!idm_span_has(text, '\r')) return idm_buffer_append(out, text.text, text.length, error);
    IDM_TRY(idm_buffer_reserve(out, text.length, error));
    for (int64_t i = 0; i < text.length; i++) {
        const char c = text.text[i];
        if (c != '\n' || i == 0 || text.text[i - 1] != '\r')
            out->bytes[out->size++] = (char)(c == '\r' ? '\n' : c);
    }
    return IDM_OK;
}

static idm_status append_quoted(idm_buffer *out, idm_span text, idm_error *error) {
    IDM_TRY(idm_buffer_reserve(out, 2 * text.length + 2, error));
    const char quote = idm_span_has(text, '\'') && !idm_span_has(text, '"') ? '"' : '\'';
    char *at = out->bytes + out->size;
    *at++ = quote;
    for (int64_t i = 0; i < text.length; i++) {
        const char c = text.text[i];
        if (c == '\\' || c == quote || c == '\n' || c == '\r') *at++ = '\\';
        *at++ = (char)(c == '\n' ? 'n' : c == '\r' ? 'r' : c);
    }
    *at++ = quote;
    out->size = at - out->bytes;
    return IDM_OK;
}

static idm_status append_list(idm_buffer *out, const idm_datum *list, locale_t c_locale,
                              idm_error *error) {
    IDM_TRY(idm_buffer_append(out, "[", 1, error));
    for (int64_t i = 0; i < list->list.count; i++) {
        const idm_datum item = idm_datum_at(list->list.array, list->list.first + i);
        char room[IDM_DATUM_BYTES];
        const idm_span text = item.kind == IDM_DATUM_TEXT ? item.text
                              : item.kind == IDM_DATUM_MISSING
                                  ? idm_span_of("None")
                                  : idm_write_datum(&item, c_locale, room);
        const bool quoted = item.kind == IDM_DATUM_TEXT || item.kind == IDM_DATUM_DATE ||
                            item.kind == IDM_DATUM_TIME || item.kind == IDM_DATUM_UUID;
        if (i > 0) IDM_TRY(idm_buffer_append(out, ", ", 2, error));
        IDM_TRY(quoted ? append_quoted(out, text, error)
                       : idm_buffer_append(out, text.text, text.length, error));
    }
    return idm_buffer_append(out, "]", 1, error);
}

static idm_status append_cell(idm_buffer *out, const idm_datum *datum, locale_t c_locale,
                              idm_error *error) {
    if (datum->kind == IDM_DATUM_TEXT)
        return idm_append_with_plain_line_ends(out, datum->text, error);
    if (datum->kind == IDM_DATUM_LIST) return append_list(out, datum, c_locale, error);
    char room[IDM_DATUM_BYTES];
    const idm_span text = idm_write_datum(datum, c_locale, room);
    return idm_buffer_append(out, text.text, text.length, error);
}

idm_status idm_write_cells(const idm_typed_rows *rows, locale_t c_locale, idm_buffer *text,
                           int64_t *bounds, idm_error *error) {
    static const char slack[IDM_RECORD_SLACK] = {0};
    *bounds++ = text->size;
    for (int64_t row = rows->first; row < rows->first + rows->count; row++) {
        for (int64_t i = 0; i < rows->column_count; i++) {
            const idm_datum datum = idm_datum_at(rows->columns[i].array, row);
            IDM_TRY(append_cell(text, &datum, c_locale, error));
            *bounds++ = text->size;
        }
    }
    return idm_buffer_append(text, slack, sizeof slack, error);
}
