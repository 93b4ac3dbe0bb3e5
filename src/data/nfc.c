#include "data/nfc.h"

#include "data/nfc_tables.inc"

enum {
    CODE_BITS = 21,
    CODE_MASK = (1 << CODE_BITS) - 1,
    CLASS_SHIFT = 56,
    FIRST_MARK_LEAD = 0xcc, /* the first byte of U+0300; no mark is below that */
    MOST_PARTS_PER_BYTE = 2
};

/* Hangul syllables are composed by arithmetic, from a lead, a vowel and perhaps a tail. */
enum { SYLLABLE = 0xac00, LEAD = 0x1100, VOWEL = 0x1161, TAIL = 0x11a7 };
enum { LEADS = 19, VOWELS = 21, TAILS = 28 };

/* A decomposed character: class << CLASS_SHIFT | position << CODE_BITS | code. Sorting these
 * orders marks by class and keeps the order within a class. */
typedef uint64_t part;

static uint32_t code_of(uint64_t bits) { return (uint32_t)(bits & CODE_MASK); }

static int class_of(part p) { return (int)(p >> CLASS_SHIFT); }

static uint64_t combining_class(uint32_t code) {
    int64_t low = 0, high = IDM_COUNT_OF(class_runs);
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        *(class_runs[middle] >> 8 <= code ? &low : &high) = middle;
    }
    return class_runs[low] & 0xff;
}

static int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int by_code(const void *code, const void *entry) {
    return compare(*(const uint32_t *)code, *(const uint64_t *)entry >> 2 * CODE_BITS);
}

static int by_pair(const void *pair, const void *index) {
    const uint64_t mask = ((uint64_t)1 << 2 * CODE_BITS) - 1;
    return compare(*(const uint64_t *)pair, decompositions[*(const uint16_t *)index] & mask);
}

static int by_part(const void *a, const void *b) {
    return compare(*(const part *)a, *(const part *)b);
}

/* Web pages, word processors and East Asian keyboards put these in place of what was meant. */
static uint32_t without_typography(uint32_t code) {
    enum { FULL_WIDTH = 0xfee0 };
    if (code == 0xa0 || code == 0x202f) return ' ';
    if (code == 0x2018 || code == 0x2019) return '\'';
    if (code == 0x201c || code == 0x201d) return '"';
    const uint32_t narrow = code - FULL_WIDTH;
    return narrow - '0' < 10 || (narrow | 0x20) - 'a' < 26 ? narrow : code;
}

/* Returns the new count. Hangul syllables stay whole, since they would only be composed again. */
static int64_t decompose(uint32_t code, part *parts, int64_t count) {
    const uint64_t *entry = bsearch(&code, decompositions, IDM_COUNT_OF(decompositions),
                                    sizeof *decompositions, by_code);
    if (!entry) {
        parts[count] = combining_class(code) << CLASS_SHIFT | (uint64_t)count << CODE_BITS | code;
        return count + 1;
    }
    count = decompose(code_of(*entry >> CODE_BITS), parts, count);
    return code_of(*entry) ? decompose(code_of(*entry), parts, count) : count;
}

/* 0 if the two do not compose. */
static uint32_t composite(uint32_t first, uint32_t second) {
    if (first - LEAD < LEADS && second - VOWEL < VOWELS)
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TAILS;
    if (first - SYLLABLE < LEADS * VOWELS * TAILS && (first - SYLLABLE) % TAILS == 0 &&
        second - (TAIL + 1) < TAILS - 1)
        return first + second - TAIL;
    const uint64_t pair = (uint64_t)first << CODE_BITS | second;
    const uint16_t *index =
        bsearch(&pair, compositions, IDM_COUNT_OF(compositions), sizeof *compositions, by_pair);
    return index ? code_of(decompositions[*index] >> 2 * CODE_BITS) : 0;
}

static void order_marks(part *parts, int64_t count) {
    for (int64_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && class_of(parts[end]) > 0) end++;
        if (end - first > 1) qsort(parts + first, (size_t)(end - first), sizeof *parts, by_part);
    }
}

/* Returns the new count. */
static int64_t compose(part *parts, int64_t count) {
    int64_t kept = 0, starter = -1;
    for (int64_t i = 0; i < count; i++) {
        const part next = parts[i];
        const bool reaches =
            starter >= 0 && (starter == kept - 1 || class_of(parts[kept - 1]) < class_of(next));
        const uint32_t joined = reaches ? composite(code_of(parts[starter]), code_of(next)) : 0;
        if (joined) {
            parts[starter] = joined;
            continue;
        }
        if (class_of(next) == 0) starter = kept;
        parts[kept++] = next;
    }
    return kept;
}

char *idm_put_utf8(char *at, uint32_t code) {
    static const uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *at++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0) *at++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return at;
}

idm_status idm_normalize(idm_span *text, idm_buffer *scratch, idm_error *error) {
    const unsigned char *at = (const unsigned char *)text->text, *end = at + text->length;
    const unsigned char *high = at;
    while (high < end && *high < FIRST_MARK_LEAD && !(*high == 0xc2 && high[1] == 0xa0)) high++;
    if (high == end) return IDM_OK;

    scratch->size = 0;
    IDM_TRY(
        idm_buffer_reserve(scratch, text->length * MOST_PARTS_PER_BYTE * IDM_SIZE_OF(part), error));
    part *parts = (part *)scratch->bytes;
    int64_t count = 0;
    while (at < end) {
        int more = (*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0);
        uint32_t code = *at++ & (0x7fu >> more);
        while (more-- > 0) code = code << 6 | (*at++ & 0x3fu);
        count = decompose(without_typography(code), parts, count);
    }
    order_marks(parts, count);
    count = compose(parts, count);
    /* A character is shorter than its part, so the text never overtakes the parts. */
    char *to = scratch->bytes;
    for (int64_t i = 0; i < count; i++) to = idm_put_utf8(to, code_of(parts[i]));
    *text = (idm_span){scratch->bytes, to - scratch->bytes};
    return IDM_OK;
}
