#include "data/cells.h"

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { SHOWN_BYTES = 60 };

const char idm_not_utf8[] = "is not UTF-8; save the file as UTF-8, or name its encoding, such as "
                            "latin1 or cp1252, in data.encoding (for init, --encoding)";

static const char *find(const char *text, const char *end, char wanted) {
    return memchr(text, wanted, (size_t)(end - text));
}

const char *idm_closing_quote(const char *text, const char *end) {
    while ((text = find(text, end, '"')) && text + 1 < end && text[1] == '"') text += 2;
    return text;
}

const char *idm_record_end(const char *text, int64_t length, char separator, int64_t *lines) {
    const char *end = text + length, *line_end = find(text, end, '\n');
    *lines = 1;
    if (!line_end || !separator || !find(text, line_end, '"')) return line_end;
    for (;; text++) {
        text = idm_skip_padding(text, line_end, separator);
        if (*text == '"' && !(text = idm_closing_quote(text + 1, end))) return NULL;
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

typedef signed char lanes __attribute__((vector_size(16)));

/* A bit for each lane of a comparison. */
IDM_INLINE uint64_t bits_of(lanes truths) {
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)truths);
#else
    const uint64_t weights = 0x8040201008040201u, ones = 0x0101010101010101u;
    uint64_t halves[2];
    memcpy(halves, &truths, sizeof halves);
    return (le64toh(halves[0]) & weights) * ones >> 56 |
           (le64toh(halves[1]) & weights) * ones >> 56 << 8;
#endif
}

/* What the 64 bytes from some place on are, as a bit for each. */
typedef struct byte_kinds {
    uint64_t separators, unusual; /* the second are all that a bare record lacks */
} byte_kinds;

IDM_INLINE byte_kinds classify(const char *text, char separator) {
    byte_kinds kinds = {0};
#pragma GCC unroll 4
    for (int at = 0; at < 64; at += (int)sizeof(lanes)) {
        lanes bytes;
        memcpy(&bytes, text + at, sizeof bytes);
        kinds.separators |= bits_of(bytes == (signed char)separator) << at;
        kinds.unusual |=
            bits_of((bytes <= ',') | (bytes == '.') | (bytes == ';') | ((bytes | 0x20) > 'z'))
            << at;
    }
    kinds.unusual &= ~kinds.separators;
    return kinds;
}

/* 64 bytes at a time, as if there were no quote: most records have none, and short cells. */
static void split_unquoted(const char *text, const char *end, char separator, idm_cells *cells) {
    idm_span *const items = cells->items;
    const int64_t capacity = cells->capacity;
    const char *start = text;
    uint64_t unusual = 0;
    int64_t count = 0;
    for (; text < end; text += 64) {
        const byte_kinds kinds = classify(text, separator);
        const uint64_t inside = UINT64_MAX >> (64 - idm_min(end - text, 64));
        unusual |= kinds.unusual & inside;
        for (uint64_t stops = kinds.separators & inside; stops; stops &= stops - 1, count++) {
            const char *stop = text + idm_lowest_bit(stops);
            if (count < capacity) items[count] = (idm_span){start, stop - start};
            start = stop + 1;
        }
    }
    if (count < capacity) items[count] = (idm_span){start, end - start};
    cells->count = count + 1;
    cells->bare = !unusual;
}

static idm_span unquote(char *text, const char *closing) {
    char *to = text;
    for (const char *from = text; from < closing; from += *from == '"' ? 2 : 1) *to++ = *from;
    return (idm_span){text, to - text};
}

void idm_split_record(char *text, const char *end, char separator, idm_cells *cells) {
    split_unquoted(text, end, separator, cells);
    cells->malformed = false;
    if (cells->bare || !find(text, end, '"')) return;
    cells->count = 0;
    for (const char *start = text; start <= end && !cells->malformed; cells->count++) {
        const char *first = idm_skip_padding(start, end, separator);
        const char *closing = *first == '"' ? idm_closing_quote(first + 1, end) : NULL;
        const char *after = closing ? idm_skip_padding(closing + 1, end, separator) : first;
        const char *stop = after;
        while (stop < end && *stop != separator) stop++;
        cells->malformed = closing && stop != after;
        if (cells->count < cells->capacity)
            cells->items[cells->count] = closing && !cells->malformed
                                             ? unquote(text + (first + 1 - text), closing)
                                             : (idm_span){start, stop - start};
        start = stop + 1;
    }
}

idm_status idm_split_a_copy(idm_span record, char separator, idm_split_copy *copy,
                            idm_error *error) {
    static const char ending[1 + IDM_RECORD_SLACK] = "\n";
    idm_cells *cells = &copy->cells;
    *cells = (idm_cells){.capacity = idm_min(record.length + 1, IDM_MAX_CELLS)};
    copy->text.size = 0;
    IDM_TRY(idm_buffer_append(&copy->text, record.text, record.length, error));
    IDM_TRY(idm_buffer_append(&copy->text, ending, sizeof ending, error));
    IDM_TRY(idm_buffer_reserve(&copy->spans, cells->capacity * IDM_SIZE_OF(idm_span), error));
    cells->items = (idm_span *)copy->spans.bytes;
    idm_split_record(copy->text.bytes, copy->text.bytes + record.length, separator, cells);
    for (int64_t i = 0; i < idm_min(cells->count, cells->capacity); i++)
        cells->items[i] = idm_trim(cells->items[i]);
    return IDM_OK;
}

void idm_split_copy_release(idm_split_copy *copy) {
    idm_buffer_release(&copy->text);
    idm_buffer_release(&copy->spans);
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
