#include "data/amounts.h"

#include <string.h>

#include "base/spelling.h"

enum { LONGEST_PREFIX = 32 }; /* in bytes, before the first digit */

/* The spaces are the ordinary, the no-break, the thin and the narrow no-break one. */
#define SPACES " ", "\xc2\xa0", "\xe2\x80\x89", "\xe2\x80\xaf"

static const char *const spaces[] = {SPACES, NULL};
static const char *const group_marks[] = {",", ".", "'", "’", SPACES, NULL};
static const char *const signs[] = {"-", "−", "+", NULL};
static const char *const currencies[] = {"US$", "R$", "CA$", "A$", "C$", "$", "€", "£", "¥", "￥",
                                         "₹",   "₩",  "₽", "₺",  "₪",  "₫", "₴", "฿", NULL};

/* A value without what stands around its digits. */
typedef struct amount {
    idm_span digits;
    const char *sign, *currency;
    bool percent;
} amount;

/* Takes one of the words off the start of the text, and returns it; or NULL. */
static const char *take_first(idm_span *text, const char *const *words) {
    for (; *words && text->length > 0; words++) {
        if (**words != *text->text || !idm_starts_with(*text, *words)) continue;
        *text = idm_span_after(*text, (int64_t)strlen(*words));
        return *words;
    }
    return NULL;
}

static const char *take_last(idm_span *text, const char *const *words) {
    for (; *words; words++) {
        const int64_t rest = text->length - (int64_t)strlen(*words);
        if (rest < 0 || !idm_starts_with(idm_span_after(*text, rest), *words)) continue;
        text->length = rest;
        return *words;
    }
    return NULL;
}

static amount strip(idm_span text) {
    static const char *const percent[] = {"%", NULL};
    amount a = {.digits = {"", 0}};
    int64_t digit = 0;
    while (digit < idm_min(text.length, LONGEST_PREFIX) && !idm_is_digit(text.text[digit])) digit++;
    if (digit == idm_min(text.length, LONGEST_PREFIX)) return a;
    a.sign = take_first(&text, signs);
    a.currency = take_first(&text, currencies);
    while (a.currency && take_first(&text, spaces)) continue;
    if (!a.sign) a.sign = take_first(&text, signs);
    /* Accountants put a negative amount in parentheses. */
    if (!a.sign && text.length > 2 && *text.text == '(' && text.text[text.length - 1] == ')') {
        a.sign = "-";
        text = (idm_span){text.text + 1, text.length - 2};
        if (!a.currency) a.currency = take_first(&text, currencies);
    }
    if (!a.currency && text.length > 0 && !idm_is_digit(text.text[text.length - 1])) {
        a.currency = take_last(&text, currencies);
        a.percent = !a.currency && take_last(&text, percent);
        while (take_last(&text, spaces)) continue;
    }
    a.digits = text;
    return a;
}

/* Moves the digits at the start of the text to `*to`, and returns their count. */
static int64_t move_digits(idm_span *text, char **to) {
    int64_t count = 0;
    while (count < text->length && idm_is_digit(text->text[count])) *(*to)++ = text->text[count++];
    *text = idm_span_after(*text, count);
    return count;
}

/* Moves the groups that follow a first one, and returns whether their sizes are right: 3, or as in
 * India, 2 before a last of 3. */
static bool move_groups(idm_span *text, int64_t first, const char *mark, char **to) {
    const char *const marks[] = {mark, NULL};
    int64_t size = move_digits(text, to);
    const int64_t inner = size == 2 && first <= 2 && *mark == ',' ? 2 : 3;
    for (; take_first(text, marks); size = move_digits(text, to))
        if (size != inner) return false;
    return size == 3;
}

/* Whether the amount is a number if `decimal` marks its decimals. */
static bool read_with(const amount *a, char decimal, idm_plain_number *out) {
    idm_span text = a->digits;
    char *to = out->text;
    if (text.length > IDM_MAX_NUMBER_BYTES) return false;
    if (a->sign && *a->sign != '+') *to++ = '-';
    int64_t digits = move_digits(&text, &to);
    const char *group =
        text.length > 0 && *text.text != decimal ? take_first(&text, group_marks) : NULL;
    if (group && (digits < 1 || digits > 3 || *a->digits.text == '0' ||
                  !move_groups(&text, digits, group, &to)))
        return false;
    if (text.length > 0 && *text.text == decimal) {
        *to++ = '.';
        text = idm_span_after(text, 1);
        digits += move_digits(&text, &to);
    }
    if (text.length > 1 && idm_lower(*text.text) == 'e' && !group && !a->percent) {
        const int64_t length = 1 + (text.text[1] == '+' || text.text[1] == '-');
        to = mempcpy(to, text.text, (size_t)length);
        text = idm_span_after(text, length);
        if (move_digits(&text, &to) == 0) return false;
    }
    *stpcpy(to, a->percent ? "e-2" : "") = '\0';
    return digits > 0 && text.length == 0;
}

static idm_decimal_mark possible_marks(const amount *a) {
    idm_plain_number unused;
    return (idm_decimal_mark)((read_with(a, '.', &unused) ? IDM_MARK_POINT : 0) |
                              (read_with(a, ',', &unused) ? IDM_MARK_COMMA : 0));
}

idm_decimal_mark idm_possible_marks(idm_span value) {
    const amount a = strip(value);
    return possible_marks(&a);
}

const char *idm_read_amount(idm_span value, idm_decimal_mark mark, idm_plain_number *out) {
    const amount a = strip(value);
    idm_decimal_mark possible = possible_marks(&a);
    if (possible == IDM_MARK_UNKNOWN) return "is not a number; write one as 1234.5, with no unit";
    const bool point = idm_span_has(a.digits, '.'), comma = idm_span_has(a.digits, ',');
    if (possible == IDM_MARK_EITHER && (point || comma)) {
        const bool english = a.currency && (!strcmp(a.currency, "$") || !strcmp(a.currency, "£"));
        possible = mark == IDM_MARK_UNKNOWN && (point || english) ? IDM_MARK_POINT : mark;
        if (possible != IDM_MARK_POINT && possible != IDM_MARK_COMMA)
            return point ? "is ambiguous, since the file's other numbers suggest that its point "
                           "marks thousands; write them all as 1234.5, or set data.spelling: exact "
                           "if it marks decimals"
                         : "is ambiguous: its comma may mark decimals or thousands; write it as "
                           "1234.5";
    }
    /* An earlier 1.234 of this column may have been taken for a fraction. */
    if (possible == IDM_MARK_COMMA && point && !(mark & IDM_MARK_COMMA))
        return "has points between thousands, unlike the file's first lines; write all numbers as "
               "1234.5";
    read_with(&a, possible == IDM_MARK_COMMA ? ',' : '.', out);
    return NULL;
}
