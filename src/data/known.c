#include "data/known.h"

#include <math.h>

enum {
    BEYOND_WORDS = IDM_LONGEST_WORD + 1,
    EIGHT_DIGITS = 100000000,
    BLOCK_ROWS = 64,
    INDICES_IN_LINE = 16
};

IDM_INLINE void learn_number(const idm_datum *datum, idm_known *out) {
    const bool missing = datum->kind == IDM_DATUM_MISSING;
    const float number = missing ? idm_float_from_bits(IDM_NAN_BITS) : idm_datum_as_number(datum);
    out->size = missing || !isnan(number) ? sizeof number : IDM_UNKNOWN;
    idm_store_u32(out->bytes, idm_float_bits(number));
}

/* Returns a number below 10^8 as eight bytes of 0 to 9, in the order of its text. */
IDM_INLINE uint64_t eight_digits(uint64_t number) {
    const uint64_t fours = number / 10000 | number % 10000 << 32;
    const uint64_t hundreds = (fours * 10486 >> 20) & 0x0000007f0000007fu;
    const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    const uint64_t tens = (twos * 103 >> 10) & 0x000f000f000f000fu;
    return tens | (twos - 10 * tens) << 8;
}

IDM_INLINE uint64_t hash_integer(uint64_t number, const idm_id_rule *rule) {
    char room[IDM_DATUM_BYTES];
    if (number >= EIGHT_DIGITS)
        return idm_hash_to_row(
            idm_write_datum(&(idm_datum){.kind = IDM_DATUM_INTEGER, .magnitude = number},
                            (locale_t)0, room),
            rule);
    const uint64_t digits = eight_digits(number);
    const int zeros = __builtin_ctzll(digits | (uint64_t)1 << 56) / 8;
    const uint64_t text = (digits | IDM_EACH_BYTE('0')) >> 8 * zeros;
    memcpy(room, &text, sizeof text);
    return idm_hash_to_row((idm_span){room, 8 - zeros}, rule);
}

/* These three return where the id ends, or NULL. */
IDM_INLINE char *put_row(char *at, const idm_bag_rule *rule, uint64_t row) {
    memcpy(at, &row, sizeof row);
    return at + rule->row_bytes;
}

IDM_INLINE char *put_integer(char *at, const idm_bag_rule *rule, bool portable, uint64_t number) {
    const idm_id_rule *ids = &rule->ids;
    if (ids->mapping == IDM_IDS_INDEX && !idm_is_in_range(number, ids)) return NULL;
    if (portable) return idm_put_integer_id(at, number, false, 0);
    if (ids->keyed || ids->mapping == IDM_IDS_INDEX) return put_row(at, rule, number);
    return put_row(at, rule,
                   ids->mapping == IDM_IDS_MOD ? idm_wrap_to_row(number, ids)
                                               : hash_integer(number, ids));
}

static inline idm_bytes16 others_than_in_names(idm_bytes16 b) {
    return ~(idm_bytes16)(((b | 0x20) - 'a' <= 'z' - 'a') | (b - '0' <= 9) | (b == '_'));
}

IDM_INLINE char *put_text(char *at, const idm_bag_rule *rule, bool portable, idm_span text) {
    uint64_t row = 0;
    /* Such a name is one id in its canonical spelling. */
    if (rule->ids.mapping == IDM_IDS_HASH && text.length >= BEYOND_WORDS &&
        !idm_classify_text(text, others_than_in_names)) {
        if (portable) return idm_put_portable_id(at, text, &rule->ids);
        return put_row(at, rule,
                       rule->ids.keyed && idm_is_own_key(text, &row)
                           ? row
                           : idm_hash_to_row(text, &rule->ids));
    }
    text = idm_trim(text);
    if (text.length == 0) return at;
    if (idm_span_has(text, '\r')) return NULL;
    if (!portable) return idm_parse_single_id(text, rule, &row) ? put_row(at, rule, row) : NULL;
    char bag[1 + IDM_LONGEST_PORTABLE_ID];
    const char *end = idm_put_single_portable_id(bag, rule, text);
    return end ? (char *)memcpy(at, bag + 1, (size_t)(end - bag - 1)) + (end - bag - 1) : NULL;
}

/* pandas holds integers as reals once one is missing. */
IDM_INLINE bool is_natural(const idm_datum *datum, uint64_t *number) {
    *number = datum->magnitude;
    if (datum->kind == IDM_DATUM_INTEGER) return !datum->negative;
    if (datum->kind != IDM_DATUM_FP32 && datum->kind != IDM_DATUM_FP64) return false;
    if (signbit(datum->real) || datum->real >= (datum->kind == IDM_DATUM_FP32 ? 0x1p24 : 0x1p53))
        return false;
    *number = (uint64_t)(int64_t)datum->real;
    return (double)(int64_t)*number == datum->real;
}

IDM_INLINE void learn_id(const idm_datum *datum, const idm_bag_rule *rule, bool portable,
                         bool may_be_cut, idm_known *out) {
    char *end = NULL, room[IDM_DATUM_BYTES];
    uint64_t number = 0;
    if (datum->kind == IDM_DATUM_MISSING)
        end = out->bytes;
    else if (may_be_cut)
        end = NULL;
    else if (datum->kind == IDM_DATUM_TEXT)
        end = put_text(out->bytes, rule, portable, datum->text);
    else if (is_natural(datum, &number))
        end = put_integer(out->bytes, rule, portable, number);
    else if (datum->kind == IDM_DATUM_INTEGER || datum->kind == IDM_DATUM_DATE ||
             datum->kind == IDM_DATUM_UUID)
        end = put_text(out->bytes, rule, portable, idm_write_datum(datum, (locale_t)0, room));
    out->size = end ? (uint8_t)(end - out->bytes) : IDM_UNKNOWN;
}

/* This is idm_datum_at, without a call for the commonest types. */
IDM_INLINE idm_datum value_at(const idm_array *array, int64_t index) {
    const int64_t at = array->first + index;
    if (array->valid && !(array->valid[at >> 3] >> (at & 7) & 1))
        return (idm_datum){.kind = IDM_DATUM_MISSING};
    if (array->kind == IDM_ARRAY_SIGNED && array->width == 8 && !array->inner) {
        const int64_t value = ((const int64_t *)array->values)[at];
        return (idm_datum){.kind = IDM_DATUM_INTEGER,
                           .negative = value < 0,
                           .magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value};
    }
    if (array->kind == IDM_ARRAY_STRINGS && array->width == 8) {
        const int64_t *bounds = (const int64_t *)array->values + at;
        return (idm_datum){.kind = IDM_DATUM_TEXT,
                           .text = {(const char *)array->more + bounds[0], bounds[1] - bounds[0]}};
    }
    return idm_datum_at(array, index);
}

static void learn_values(const idm_bag_packer *bags, int64_t input, idm_array array, bool listed,
                         int64_t first, idm_known *values) {
    const int64_t past = input - idm_ids_input(bags->config, 0);
    if (past < 0 || past % 2) {
        for (int64_t i = first; i < array.count; i++) {
            const idm_datum datum = value_at(&array, i);
            learn_number(&datum, &values[i]);
        }
        return;
    }
    const idm_bag_rule rule = bags->rules[past / 2]; /* a copy, which no store below can change */
    const idm_id_form form = bags->config->id_form;
    const bool may_be_cut = !listed && rule.separator && strcmp(rule.separator, "|") != 0;
    for (int64_t i = first; i < array.count; i++) {
        const idm_datum datum = value_at(&array, i);
        learn_id(&datum, &rule, form == IDM_IDS_PORTABLE, may_be_cut || form == IDM_IDS_AS_TEXT,
                 &values[i]);
    }
}

idm_status idm_learn_column(idm_known_column *known, const idm_bag_packer *bags, int64_t input,
                            const idm_array *array, int64_t old_values, idm_error *error) {
    const bool listed = array->kind == IDM_ARRAY_LISTS && array->width == 4;
    const bool indexed =
        array->kind == IDM_ARRAY_SIGNED && array->width == 4 && array->inner && !array->valid;
    const idm_array *values = listed || indexed ? array->inner : array;
    IDM_TRY(idm_buffer_reserve(&known->values, idm_size_mul(values->count, IDM_SIZE_OF(idm_known)),
                               error));
    learn_values(bags, input, *values, listed, indexed ? old_values : 0,
                 (idm_known *)known->values.bytes);
    known->rows = array->count;
    known->bounds = listed ? (const int32_t *)array->values + array->first : NULL;
    known->indices = indexed ? (const int32_t *)array->values + array->first : NULL;
    return IDM_OK;
}

/* Returns a row's items. A single value is a list of one. */
static const idm_known *items_of(const idm_known_column *column, int64_t row, int64_t *count) {
    *count = column->bounds ? column->bounds[row + 1] - column->bounds[row] : 1;
    return (const idm_known *)column->values.bytes + (column->bounds    ? column->bounds[row]
                                                      : column->indices ? column->indices[row]
                                                                        : row);
}

/* Returns false to leave the bag, or a lack of memory, to the general rules. */
__attribute__((noinline)) static bool pack_list(const idm_known_column *column,
                                                const idm_bag_rule *rule, int64_t row,
                                                int64_t later, idm_buffer *out, int64_t *ids) {
    int64_t count = 0, weight_count = 0, filled = 0;
    const idm_known *items = items_of(column, row, &count);
    const idm_known *weights = rule->weighted ? items_of(column + 1, row, &weight_count) : NULL;
    if (count > IDM_MAX_BAG || *ids + count + later > IDM_MAX_SAMPLE_IDS ||
        (weights && weight_count != count))
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (items[i].size == IDM_UNKNOWN) return false;
        if (weights && (!items[i].size || weights[i].size == IDM_UNKNOWN ||
                        !idm_is_finite_at(weights[i].bytes)))
            return false;
        filled += items[i].size > 0;
    }
    if (idm_buffer_reserve(out, IDM_LONGEST_COUNT + (count + later + 1) * IDM_LONGEST_ENTRY,
                           NULL) != IDM_OK)
        return false;
    int64_t i = 0;
    for (; filled > rule->max_length; i++) filled -= items[i].size > 0;
    char *at = idm_put_count(out->bytes + out->size, filled);
    for (; i < count; i++) {
        memcpy(at, items[i].bytes, sizeof items[i].bytes);
        at += items[i].size;
        if (weights) at = idm_store_u32(at, idm_load_u32(weights[i].bytes));
    }
    out->size = at - out->bytes;
    *ids += filled;
    return true;
}

static void gather_column(const idm_known_column *column, bool is_single, idm_extent rows,
                          int64_t width, idm_known *out) {
    const idm_known *const values = (const idm_known *)column->values.bytes;
    if (!is_single) {
        for (int64_t i = 0; i < rows.count; i++) out[i * width].size = IDM_UNKNOWN;
    } else if (!column->indices) {
        for (int64_t i = 0; i < rows.count; i++) out[i * width] = values[rows.first + i];
    } else {
        const int32_t *const indices = column->indices + rows.first;
        /* The processor follows too few streams by itself to look ahead in every column. */
        for (int64_t i = rows.count; i < idm_min(2 * rows.count, column->rows - rows.first);
             i += INDICES_IN_LINE)
            __builtin_prefetch(indices + i);
        for (int64_t i = 0; i < rows.count; i++) out[i * width] = values[indices[i]];
    }
}

idm_status idm_gather_known(idm_known_block *block, const idm_known_column *known,
                            const idm_config *config, int64_t row, idm_error *error) {
    const int64_t numbers = config->data.numeric_count, width = numbers + config->feature_count;
    const idm_extent rows = {row, idm_min(BLOCK_ROWS, known[IDM_FIRST_NUMERIC_INPUT].rows - row)};
    IDM_TRY(idm_buffer_reserve(&block->values, rows.count * width * IDM_SIZE_OF(idm_known), error));
    for (int64_t i = 0; i < width; i++) {
        const bool is_number = i < numbers;
        const idm_known_column *column =
            &known[is_number ? IDM_FIRST_NUMERIC_INPUT + i : idm_ids_input(config, i - numbers)];
        const bool is_single =
            !column->bounds && (is_number || !config->features[i - numbers].weights);
        gather_column(column, is_single, rows, width, (idm_known *)block->values.bytes + i);
    }
    block->rows = rows;
    return IDM_OK;
}

int64_t idm_pack_known_bags(const idm_known_column *known, const idm_known *singles,
                            const idm_bag_packer *bags, int64_t row, int64_t first, idm_buffer *out,
                            int64_t *ids) {
    const int64_t features = bags->config->feature_count;
    for (int64_t f = first;; f++) {
        char *at = out->bytes + out->size;
        int64_t filled = 0;
        for (; f < features && singles[f].size != IDM_UNKNOWN; f++) {
            const int64_t size = singles[f].size, count = size > 0;
            *at = (char)count;
            memcpy(at + 1, singles[f].bytes, sizeof singles[f].bytes);
            at += 1 + size;
            filled += count;
        }
        out->size = at - out->bytes;
        *ids += filled;
        if (f == features || !pack_list(known + idm_ids_input(bags->config, f), &bags->rules[f],
                                        row, features - f, out, ids))
            return f;
    }
}
