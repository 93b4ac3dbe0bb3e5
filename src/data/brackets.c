#include "data/brackets.h"

#include "base/spelling.h"
#include "data/nfc.h"
#include "data/values.h"

typedef enum item_kind { BROKEN, QUOTED, LITERAL, WORD, ELLIPSIS, BRACKET } item_kind;

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\n'; }

static bool is_in(char c, const char *set) { return c && strchr(set, c); }

static idm_span skip_blanks(idm_span text) {
    while (text.length > 0 && is_blank(*text.text)) text = idm_span_after(text, 1);
    return text;
}

/* Whether a value that has no quotes needs none. Drops the end of numpy's 1. and of R's 1L. */
static bool is_literal(idm_span *value) {
    static const char *const truths[] = {"true", "false", NULL};
    int64_t at = value->length > 0 && *value->text == '-';
    if (at == value->length || !idm_is_digit(value->text[at]))
        return idm_is_missing(*value) || idm_is_one_of(value->text, value->length, truths);
    while (at < value->length && idm_is_digit(value->text[at])) at++;
    if (at + 1 == value->length && is_in(value->text[at], ".L")) value->length--;
    return at == value->length ||
           (is_in(value->text[at], ".eE") && idm_possible_marks(*value) & IDM_MARK_POINT);
}

static item_kind take_value(idm_span *rest, char delimiter, idm_span *value) {
    const char *text = rest->text;
    int64_t at = 0;
    if (rest->length > 0 && is_in(*text, "'\"")) {
        for (at = 1; at < rest->length && text[at] != *text; at++) at += text[at] == '\\';
        if (at >= rest->length) return BROKEN;
        *value = (idm_span){text + 1, at - 1};
        *rest = idm_span_after(*rest, at + 1);
        return QUOTED;
    }
    if (rest->length > 0 && is_in(*text, "[({")) return BRACKET;
    int64_t depth = 0;
    for (; at < rest->length && (delimiter == ' ' ? !is_blank(text[at]) : text[at] != delimiter);
         at++) {
        if (idm_is_digit(text[at])) continue;
        depth += is_in(text[at], "[({") - is_in(text[at], "])}");
        if (depth < 0) return BROKEN;
    }
    *value = idm_trim((idm_span){text, at});
    *rest = idm_span_after(*rest, at);
    if (value->length == 3 && idm_starts_with(*value, "...")) return ELLIPSIS;
    return is_literal(value) ? LITERAL : WORD;
}

/* Takes an item and its delimiter off `rest`. numpy 2 prints a list's items as np.int64(1). */
static item_kind take_item(idm_span *rest, char delimiter, idm_span *value) {
    int64_t name = idm_starts_with(*rest, "np.") ? 3 : 0;
    while (name > 0 && name < rest->length && !is_in(rest->text[name], "(, ")) name++;
    const bool wrapped = name > 0 && name < rest->length && rest->text[name] == '(';
    if (wrapped) *rest = idm_span_after(*rest, name + 1);
    const item_kind kind = take_value(rest, (char)(wrapped ? ')' : delimiter), value);
    if (kind == BROKEN || kind == BRACKET) return kind;
    if (wrapped && !idm_starts_with(*rest, ")")) return BROKEN;
    const idm_span after = idm_span_after(*rest, wrapped);
    *rest = skip_blanks(after);
    if (rest->length == 0) return kind;
    if (delimiter == ' ') return rest->length < after.length ? kind : BROKEN;
    if (*rest->text != delimiter) return BROKEN;
    *rest = skip_blanks(idm_span_after(*rest, 1));
    return kind;
}

/* Any unquoted word gives IDM_LIST_OF_WORDS here. */
static idm_brackets scan(idm_span inside, char delimiter) {
    idm_brackets list = {.kind = IDM_LIST, .inside = skip_blanks(inside), .delimiter = delimiter};
    bool elided = false;
    for (idm_span rest = list.inside, value; rest.length > 0; list.count++) {
        const item_kind kind = take_item(&rest, delimiter, &value);
        if (kind == BROKEN) return (idm_brackets){.kind = IDM_NO_LIST};
        if (kind == BRACKET) return (idm_brackets){.kind = IDM_LIST_NESTED};
        if (kind == WORD) list.kind = IDM_LIST_OF_WORDS;
        elided |= kind == ELLIPSIS;
    }
    if (elided && list.count > 1 && (list.kind == IDM_LIST || delimiter == ','))
        list.kind = IDM_LIST_ELIDED;
    else if (elided)
        list.kind = IDM_LIST_OF_WORDS;
    return list;
}

/* Of a cell that starts with `opening` and ends with the bracket that closes it. */
static idm_brackets classify(idm_span inside, const char *opening, const char *separator) {
    const bool square = *opening == '[', round = opening[strlen(opening) - 1] == '(';
    const bool commas = separator && *separator == ',', blanks = separator && *separator == ' ';
    idm_brackets list = scan(inside, ',');
    if (list.kind == IDM_LIST_NESTED) {
        const bool data =
            inside.length > 1 && (idm_is_digit(inside.text[1]) || is_in(inside.text[1], "'\"") ||
                                  idm_span_has(inside, ','));
        return square && data ? list : (idm_brackets){.kind = IDM_NO_LIST};
    }
    /* (1995) is text; a tuple of one has a comma. */
    if (*opening == '(' && list.count == 1 && !commas && !blanks &&
        inside.text[inside.length - 1] != ',')
        return (idm_brackets){.kind = IDM_NO_LIST};
    if (list.kind == IDM_LIST || list.kind == IDM_LIST_ELIDED) return list;
    if (square || blanks) {
        idm_brackets spaced = scan(inside, ' ');
        if (spaced.kind == IDM_LIST_OF_WORDS && blanks && list.count <= 1) spaced.kind = IDM_LIST;
        if (spaced.kind == IDM_LIST || spaced.kind == IDM_LIST_ELIDED) return spaced;
    }
    if (list.kind == IDM_LIST_OF_WORDS && commas) list.kind = IDM_LIST;
    if (list.kind == IDM_LIST_OF_WORDS && (list.count < 2 || round)) list.kind = IDM_NO_LIST;
    return list;
}

/* A spreadsheet cuts a cell at 32,767 characters, in the middle of any item. */
static bool is_cut_short(idm_span inside) {
    idm_span value;
    for (int i = 0; i < 2; i++) {
        const item_kind kind = take_item(&inside, ',', &value);
        if ((kind != QUOTED && kind != LITERAL) || inside.length == 0) return false;
    }
    return !idm_span_has(inside, ']');
}

idm_brackets idm_find_brackets(idm_span cell, const char *separator) {
    static const char *const empty[] = {"set()",      "character(0)", "integer(0)",
                                        "numeric(0)", "logical(0)",   NULL};
    static const char *const openings[] = {"[", "{", "(", "c(", "list(", "WrappedArray(", NULL};
    if (cell.length < 2) return (idm_brackets){.kind = IDM_NO_LIST};
    if (cell.text[cell.length - 1] == ')') {
        if (idm_is_one_of(cell.text, cell.length, empty)) return (idm_brackets){.kind = IDM_LIST};
        if (idm_starts_with(cell, "array([") || idm_starts_with(cell, "tensor([")) {
            const char *open = memchr(cell.text, '[', (size_t)cell.length);
            const char *close = memrchr(cell.text, ']', (size_t)cell.length);
            if (close) cell = (idm_span){open, close + 1 - open};
        }
    }
    const char last = cell.text[cell.length - 1];
    for (const char *const *opening = openings; *opening; opening++) {
        if (**opening != *cell.text || !idm_starts_with(cell, *opening)) continue;
        idm_span inside = idm_span_after(cell, (int64_t)strlen(*opening));
        if (last != (**opening == '[' ? ']' : **opening == '{' ? '}' : ')')) {
            const bool cut = **opening == '[' && is_cut_short(inside);
            return (idm_brackets){.kind = cut ? IDM_LIST_UNCLOSED : IDM_NO_LIST};
        }
        inside.length--;
        return classify(inside, *opening, separator);
    }
    return (idm_brackets){.kind = IDM_NO_LIST};
}

/* Takes \xHH, \uHHHH or \UHHHHHHHH off the text, if it starts with one. */
static bool take_code(idm_span *text, uint32_t *code) {
    static const char hexadecimal[] = "0123456789abcdef";
    if (text->length < 2 || *text->text != '\\' || !is_in(text->text[1], "xuU")) return false;
    const int64_t end = text->text[1] == 'x' ? 4 : text->text[1] == 'u' ? 6 : 10;
    *code = 0;
    for (int64_t at = 2; at < end; at++) {
        if (at == text->length || !is_in(idm_lower(text->text[at]), hexadecimal)) return false;
        *code =
            *code << 4 | (uint32_t)(strchr(hexadecimal, idm_lower(text->text[at])) - hexadecimal);
    }
    if (*code > 0x10ffff) return false;
    *text = idm_span_after(*text, end);
    return true;
}

static char *unescape(idm_span text, char *to) {
    static const char letters[] = "\\'\"/ntrbf", meanings[] = "\\'\"/\n\t\n\b\f";
    while (text.length > 0) {
        uint32_t code = 0, low = 0;
        if (take_code(&text, &code)) {
            idm_span after = text;
            if (code >> 10 == 0xd800 >> 10 && take_code(&after, &low) &&
                low >> 10 == 0xdc00 >> 10) {
                code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
                text = after;
            }
            to = idm_put_utf8(to, code);
            continue;
        }
        /* Every line end is read as LF. */
        if (idm_starts_with(text, "\\r\\n")) text = idm_span_after(text, 2);
        const bool escape = *text.text == '\\' && text.length > 1 && is_in(text.text[1], letters);
        *to++ = *(escape ? meanings + (strchr(letters, text.text[1]) - letters) : text.text);
        text = idm_span_after(text, 1 + escape);
    }
    return to;
}

void idm_list_items(const idm_brackets *list, idm_span *items, char *unescaped) {
    idm_span rest = list->inside;
    for (idm_span *item = items; item < items + list->count; item++) {
        if (take_item(&rest, list->delimiter, item) == QUOTED && idm_span_has(*item, '\\')) {
            char *end = unescape(*item, unescaped);
            *item = (idm_span){unescaped, end - unescaped};
            unescaped = end;
        }
        *item = idm_trim(*item);
    }
}
