#include "data/ids.h"

/* One more than each character's value as a digit; 0 for what is none. */
static const unsigned char digit_values[256] = {
    ['0'] = 1,  ['1'] = 2,  ['2'] = 3,  ['3'] = 4,  ['4'] = 5,  ['5'] = 6,  ['6'] = 7,  ['7'] = 8,
    ['8'] = 9,  ['9'] = 10, ['A'] = 11, ['B'] = 12, ['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16,
    ['a'] = 11, ['b'] = 12, ['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16};

const char *idm_parse_integer_id(idm_span value, const idm_id_rule *rule, uint64_t *row) {
    const char *end = value.text + value.length;
    const bool negative = *value.text == '-', wraps = rule->mapping == IDM_IDS_MOD;
    const char *at = value.text + (negative || *value.text == '+');
    const uint64_t base = rule->hexadecimal ? 16 : 10, large = (uint64_t)1 << 59;
    uint64_t number = 0;
    bool valid = at < end;
    for (; at < end; at++) {
        const uint64_t digit = (uint64_t)digit_values[(unsigned char)*at] - 1;
        valid &= digit < base;
        if (number >= large) number = wraps ? number % rule->rows : large;
        number = number * base + digit;
    }
    if (!valid)
        return rule->hexadecimal ? "is not a hexadecimal integer; ids: hash takes any text"
                                 : "is not an integer; ids: hash takes any text";
    if (wraps) number %= rule->rows;
    *row = !negative || number == 0 ? number : wraps ? rule->rows - number : rule->rows;
    return NULL;
}
