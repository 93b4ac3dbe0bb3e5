/* From an id's text to a row, or to a key for a keyed table; `row` stands for both. This is part of
 * the numerics version; docs/reference/data.md defines it. Ids are short and many, so hashing one
 * makes no call and no division. */
#ifndef IDM_DATA_IDS_H
#define IDM_DATA_IDS_H

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/spelling.h"
#include "config/config.h"
#include "data/cells.h"
#include "data/wide.h"

typedef struct idm_id_rule {
    idm_id_mapping mapping;
    bool hexadecimal, keyed;
    uint64_t rows;
    uint64_t reciprocal; /* UINT64_MAX / rows */
} idm_id_rule;

idm_id_rule idm_id_rule_of(const idm_config *config, int64_t feature);

IDM_INLINE bool idm_is_in_range(uint64_t row, const idm_id_rule *rule) {
    return row < rule->rows || rule->keyed;
}

/* `value` mod the rows. The quotient is at most 1 too small. */
IDM_INLINE uint64_t idm_wrap_to_row(uint64_t value, const idm_id_rule *rule) {
    return idm_reduce_once(value - idm_below(rule->reciprocal, value) * rule->rows, rule->rows);
}

/* Under `ids: hash`, for an id that is not an integer or a table that is not keyed. */
IDM_INLINE uint64_t idm_hash_to_row(idm_span id, const idm_id_rule *rule) {
    const uint64_t hash = XXH3_64bits(id.text, (size_t)id.length);
    return rule->keyed ? hash : idm_wrap_to_row(hash, rule);
}

/* Whether an id that is not empty is an integer from -2^63 to 2^64 - 1 as programs print it, with
 * no plus and no leading zero. If so, `key` gets its low 64 bits. */
IDM_INLINE bool idm_is_own_key(idm_span id, uint64_t *key) {
    const bool negative = *id.text == '-';
    const char *at = id.text + negative, *end = id.text + id.length;
    if (at == end || (*at == '0' && id.length > 1)) return false;
    uint64_t number = 0;
    for (; at < end; at++)
        if (!idm_is_digit(*at) || __builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, (uint64_t)(*at - '0'), &number))
            return false;
    *key = negative ? -number : number;
    return !negative || number <= (uint64_t)1 << 63;
}

/* Turns 12.0 into 12, since pandas writes the integers of a column with missing values that way. */
IDM_INLINE idm_span idm_without_zero_decimals(idm_span value) {
    if (value.text[value.length - 1] != '0') return value;
    int64_t point = value.length - 1;
    while (point > 0 && value.text[point] == '0') point--;
    const int64_t first = *value.text == '-';
    if (value.text[point] != '.' || point == first) return value;
    for (int64_t i = first; i < point; i++)
        if (!idm_is_digit(value.text[i])) return value;
    return (idm_span){value.text, point};
}

const char *idm_parse_integer_id(idm_span value, const idm_id_rule *rule, uint64_t *row);

/* Finds an id's row. `value` is trimmed and not empty. An index that is out of range fails
 * idm_is_in_range. Returns NULL, or what is wrong as the end of a sentence about the value. */
IDM_INLINE const char *idm_parse_id(idm_span value, const idm_id_rule *rule, uint64_t *row) {
    value = idm_without_zero_decimals(value);
    if (rule->mapping != IDM_IDS_HASH) return idm_parse_integer_id(value, rule, row);
    if (!rule->keyed || !idm_is_own_key(value, row)) *row = idm_hash_to_row(value, rule);
    return NULL;
}

/* Whether the value is 1 to 18 decimal digits and nothing else, and if so their number. */
IDM_INLINE bool idm_parse_digits(idm_span value, uint64_t *number) {
    if (value.length == 0 || value.length > 18) return false;
    *number = 0;
    for (int64_t i = 0; i < value.length; i++) {
        if (!idm_is_digit(value.text[i])) return false;
        *number = *number * 10 + (uint64_t)(value.text[i] - '0');
    }
    return true;
}

/* A shortcut for such a value, which is one id under every spelling. It gives the row, or false to
 * leave the value to the general rules. */
IDM_INLINE bool idm_parse_digits_id(idm_span value, const idm_id_rule *rule, uint64_t *row) {
    if (rule->hexadecimal || !idm_parse_digits(value, row)) return false;
    if (rule->keyed) return *value.text != '0' || value.length == 1;
    if (rule->mapping == IDM_IDS_INDEX) return *row < rule->rows;
    *row =
        rule->mapping == IDM_IDS_HASH ? idm_hash_to_row(value, rule) : idm_wrap_to_row(*row, rule);
    return true;
}

#endif
