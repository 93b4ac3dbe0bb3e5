#include "data/ids.h"

/* One more than each character's value as a digit; 0 for what is none. */
static const unsigned char digit_values[256] = {
    ['0'] = 1,  ['1'] = 2,  ['2'] = 3,  ['3'] = 4,  ['4'] = 5,  ['5'] = 6,  ['6'] = 7,  ['7'] = 8,
    ['8'] = 9,  ['9'] = 10, ['A'] = 11, ['B'] = 12, ['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16,
    ['a'] = 11, ['b'] = 12, ['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16};

idm_id_rule idm_id_rule_of(const idm_config *config, int64_t f) {
    const idm_feature_config *feature = &config->features[f];
    const idm_table_config *table = &config->tables[feature->table];
    const idm_data_format format = config->data.format;
    /* TorchRec's ids are hashes already. */
    const bool hashed = format == IDM_FORMAT_TORCHREC && feature->ids == IDM_IDS_HASH;
    return (idm_id_rule){.mapping = hashed ? IDM_IDS_MOD : feature->ids,
                         .hexadecimal = format == IDM_FORMAT_CRITEO &&
                                        idm_criteo_column(feature->column) >= IDM_CRITEO_FIRST_ID,
                         .keyed = table->keyed,
                         .rows = (uint64_t)table->rows,
                         .reciprocal = table->keyed ? 0 : UINT64_MAX / (uint64_t)table->rows};
}

static const char *not_an_integer(const idm_id_rule *rule) {
    return rule->hexadecimal ? "is not a hexadecimal integer; ids: hash takes any text"
                             : "is not an integer; ids: hash takes any text";
}

static const char *parse_integer_key(idm_span value, const idm_id_rule *rule, uint64_t *key) {
    const char *end = value.text + value.length;
    const bool negative = *value.text == '-';
    const char *at = value.text + (negative || *value.text == '+');
    const uint64_t base = rule->hexadecimal ? 16 : 10;
    uint64_t number = 0;
    bool valid = at < end, overflows = false;
    for (; at < end; at++) {
        const uint64_t digit = (uint64_t)digit_values[(unsigned char)*at] - 1;
        valid &= digit < base;
        overflows |= __builtin_mul_overflow(number, base, &number) ||
                     __builtin_add_overflow(number, digit, &number);
    }
    if (!valid) return not_an_integer(rule);
    if (overflows || (negative && number > (uint64_t)1 << 63))
        return "does not fit in a key of 64 bits; ids: hash takes any text";
    *key = negative ? -number : number;
    return NULL;
}

const char *idm_parse_integer_id(idm_span value, const idm_id_rule *rule, uint64_t *row) {
    if (rule->keyed) return parse_integer_key(value, rule, row);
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
    if (!valid) return not_an_integer(rule);
    if (wraps) number %= rule->rows;
    *row = !negative || number == 0 ? number : wraps ? rule->rows - number : rule->rows;
    return NULL;
}
