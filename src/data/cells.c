#include "data/cells.h"

#include <endian.h>
#include <string.h>

enum { SHOWN_BYTES = 60 };

static const char *find(const char *text, const char *end, char wanted) {
    return memchr(text, wanted, (size_t)(end - text));
}

static const char *skip_padding(const char *text, const char *end, char separator) {
    while (text < end && (*text == ' ' || *text == '\t') && *text != separator) text++;
    return text;
}

/* `text` follows an opening quote. NULL if the closing one is not before `end`. */
static const char *closing_quote(const char *text, const char *end) {
    while ((text = find(text, end, '"')) && text + 1 < end && text[1] == '"') text += 2;
    return text;
}

const char *idm_record_end(const char *text, int64_t length, char separator, int64_t *lines) {
    const char *end = text + length, *line_end = find(text, end, '\n');
    *lines = 1;
    if (!line_end || !separator || !find(text, line_end, '"')) return line_end;
    for (;; text++) {
        text = skip_padding(text, line_end, separator);
        if (*text == '"' && !(text = closing_quote(text + 1, end))) return NULL;
        for (; line_end < text; ++*lines)
            if (!(line_end = find(line_end + 1, end, '\n'))) return NULL;
        while (text < line_end && *text != separator) text++;
        if (text == line_end) return line_end;
    }
}

bool idm_record_is_blank(const char *text, const char *end, char separator) {
    for (; text < end; text++) {
        if (*text == '"' && text[1] == '"')
            text++;
        else if (*text != separator && *text != ' ' && *text != '\t' &&
                 *text != '\x1a') /* Ctrl-Z */
            return false;
    }
    return true;
}

/* Eight bytes at a time: most records have no quote, and short cells. */
static void split_unquoted(const char *text, const char *end, char separator, idm_cells *cells) {
    const uint64_t ones = 0x0101010101010101u, low_bits = ones * 0x7f;
    idm_span *const items = cells->items;
    const int64_t capacity = cells->capacity;
    const char *start = text;
    uint64_t seen = 0;
    int64_t count = 0;
    for (; text < end; text += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, text, sizeof word);
        word = le64toh(word);
        if (end - text < 8) word &= ((uint64_t)1 << 8 * (end - text)) - 1;
        seen |= word;
        word ^= ones * (unsigned char)separator;
        uint64_t zero_bytes = ~(((word & low_bits) + low_bits) | word | low_bits);
        for (; zero_bytes; zero_bytes &= zero_bytes - 1, count++) {
            const char *stop = text + idm_lowest_bit(zero_bytes) / 8;
            if (count < capacity) items[count] = (idm_span){start, stop - start};
            start = stop + 1;
        }
    }
    if (count < capacity) items[count] = (idm_span){start, end - start};
    cells->count = count + 1;
    cells->ascii = (seen & ~low_bits) == 0;
}

static idm_span unquote(char *text, const char *closing) {
    char *to = text;
    for (const char *from = text; from < closing; from += *from == '"' ? 2 : 1) *to++ = *from;
    return (idm_span){text, to - text};
}

void idm_split_record(char *text, const char *end, char separator, idm_cells *cells) {
    cells->count = 0;
    cells->ascii = cells->malformed = false;
    if (!find(text, end, '"')) {
        split_unquoted(text, end, separator, cells);
        return;
    }
    for (const char *start = text; start <= end && !cells->malformed; cells->count++) {
        const char *first = skip_padding(start, end, separator);
        const char *closing = *first == '"' ? closing_quote(first + 1, end) : NULL;
        const char *after = closing ? skip_padding(closing + 1, end, separator) : first;
        const char *stop = after;
        while (stop < end && *stop != separator) stop++;
        cells->malformed = closing && stop != after;
        if (cells->count < cells->capacity)
            cells->items[cells->count] = closing && !cells->malformed
                                             ? unquote(text + (first + 1 - text), closing)
                                             : (idm_span){first, stop - first};
        start = stop + 1;
    }
}

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n'; }

static bool is_no_break_space(const char *text) { return text[0] == '\xc2' && text[1] == '\xa0'; }

idm_span idm_trim_padding(idm_span span) {
    const char *start = span.text, *end = start + span.length;
    while (start < end) {
        if (is_space(*start))
            start++;
        else if (is_space(end[-1]))
            end--;
        else if (end - start >= 2 && is_no_break_space(start))
            start += 2;
        else if (end - start >= 2 && is_no_break_space(end - 2))
            end -= 2;
        else
            break;
    }
    return (idm_span){start, end - start};
}

int64_t idm_utf8_length(const char *text, int64_t length) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    int64_t at = 0;
    while (at < length) {
        const unsigned lead = bytes[at];
        if (lead < 0x80) {
            at++;
            continue;
        }
        const int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
        if (lead < 0xc0 || lead > 0xf4 || at + more >= length) break;
        uint32_t code = lead & (0x3fu >> more);
        for (int i = 1; i <= more; i++) {
            if ((bytes[at + i] & 0xc0) != 0x80) return at;
            code = code << 6 | (bytes[at + i] & 0x3fu);
        }
        if (code < least[more] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) break;
        at += more + 1;
    }
    return at;
}

int idm_shown_length(const char *text, int64_t length) {
    length = idm_min(length, SHOWN_BYTES);
    const char *line_end = find(text, text + length, '\n');
    return (int)idm_utf8_length(text, line_end ? line_end - text : length);
}
