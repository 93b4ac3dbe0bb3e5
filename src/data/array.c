#include "data/array.h"

#include "kernels/common/dtype.h"

enum { VIEW_BYTES = 16, LONGEST_INLINE_TEXT = 12 };

static const idm_datum missing = {.kind = IDM_DATUM_MISSING}, broken = {.kind = IDM_DATUM_BROKEN};

static bool bit_at(const void *bits, int64_t at) {
    return ((const uint8_t *)bits)[at / 8] >> at % 8 & 1;
}

/* Arrow does not promise that its buffers are aligned. */
IDM_INLINE uint64_t unsigned_at(const void *values, int64_t width, int64_t at) {
    const char *bytes = (const char *)values + at * width;
    uint64_t value = 0;
    if (width == 8)
        memcpy(&value, bytes, 8);
    else if (width == 4)
        memcpy(&value, bytes, 4);
    else
        memcpy(&value, bytes, (size_t)width);
    return value;
}

IDM_INLINE int64_t signed_at(const void *values, int64_t width, int64_t at) {
    const uint64_t sign = (uint64_t)1 << (8 * width - 1);
    return (int64_t)((unsigned_at(values, width, at) ^ sign) - sign);
}

static idm_datum text_datum(const char *text, int64_t length) {
    return (idm_datum){.kind = IDM_DATUM_TEXT, .text = {length > 0 ? text : "", length}};
}

static idm_datum integer_at(const idm_array *array, int64_t at) {
    const bool is_signed = array->kind == IDM_ARRAY_SIGNED;
    const int64_t value = is_signed ? signed_at(array->values, array->width, at)
                                    : (int64_t)unsigned_at(array->values, array->width, at);
    if (array->inner) return idm_datum_at(array->inner, value);
    const bool negative = is_signed && value < 0;
    return (idm_datum){.kind = IDM_DATUM_INTEGER,
                       .negative = negative,
                       .magnitude = negative ? -(uint64_t)value : (uint64_t)value};
}

static idm_datum real_at(const idm_array *array, int64_t at) {
    const uint64_t bits = unsigned_at(array->values, array->width, at);
    double value;
    memcpy(&value, &bits, sizeof value);
    if (array->width == 4) value = idm_float_from_bits((uint32_t)bits);
    if (array->width == 2) value = idm_from_fp16((uint16_t)bits);
    if (isnan(value)) return missing;
    return (idm_datum){.kind = array->width == 8 ? IDM_DATUM_FP64 : IDM_DATUM_FP32, .real = value};
}

static idm_datum decimal_at(const idm_array *array, int64_t at) {
    const bool wide = array->width == 16;
    const int64_t high = signed_at(array->values, wide ? 8 : array->width, wide ? 2 * at + 1 : at);
    const uint64_t low = wide ? unsigned_at(array->values, 8, 2 * at) : (uint64_t)high;
    const idm_uint128 bits = (idm_uint128)(uint64_t)(wide ? high : -(high < 0)) << 64 | low;
    const idm_uint128 magnitude = high < 0 ? -bits : bits;
    return (idm_datum){.kind = IDM_DATUM_DECIMAL,
                       .negative = high < 0,
                       .scale = (int16_t)array->scale,
                       .halves = {(uint64_t)magnitude, (uint64_t)(magnitude >> 64)}};
}

static idm_datum string_at(const idm_array *array, int64_t at) {
    const int64_t start = signed_at(array->values, array->width, at),
                  end = signed_at(array->values, array->width, at + 1);
    if (start < 0 || end < start || (end > start && !array->more)) return broken;
    return text_datum(end > start ? (const char *)array->more + start : NULL, end - start);
}

/* A view is four words: the length, and then the text, or its start, its buffer and its offset. */
static idm_datum string_view_at(const idm_array *array, int64_t at) {
    const char *view = (const char *)array->values + at * VIEW_BYTES;
    const int64_t length = signed_at(view, 4, 0), buffer = signed_at(view, 4, 2),
                  offset = signed_at(view, 4, 3);
    if (length < 0) return broken;
    if (length <= LONGEST_INLINE_TEXT) return text_datum(view + 4, length);
    if (buffer < 0 || buffer >= array->text_count || offset < 0 ||
        offset + length > signed_at(array->more, 8, buffer))
        return broken;
    return text_datum((const char *)array->texts[buffer] + offset, length);
}

static idm_datum list_at(const idm_array *array, int64_t at) {
    const bool fixed = array->kind == IDM_ARRAY_FIXED_LISTS;
    const int64_t first =
        fixed ? idm_size_mul(at, array->width) : signed_at(array->values, array->width, at);
    if (first < 0) return broken;
    const int64_t count = fixed ? array->width
                          : array->kind == IDM_ARRAY_LIST_VIEWS
                              ? signed_at(array->more, array->width, at)
                              : idm_max(signed_at(array->values, array->width, at + 1), -1) - first;
    if (count < 0 || count > array->inner->count - first) return broken;
    if (count == 1 && array->is_list && !array->is_list[at])
        return idm_datum_at(array->inner, first);
    return (idm_datum){.kind = IDM_DATUM_LIST, .list = {array->inner, first, count}};
}

idm_datum idm_datum_at(const idm_array *array, int64_t index) {
    if (index < 0 || index >= array->count) return broken;
    const int64_t at = array->first + index;
    if (array->valid && !bit_at(array->valid, at)) return missing;
    const char *text = NULL;
    switch (array->kind) {
    case IDM_ARRAY_NULLS:
        return missing;
    case IDM_ARRAY_BOOLEANS:
        text = bit_at(array->values, at) ? "True" : "False";
        break;
    case IDM_ARRAY_SIGNED:
    case IDM_ARRAY_UNSIGNED:
        return integer_at(array, at);
    case IDM_ARRAY_REALS:
        return real_at(array, at);
    case IDM_ARRAY_DATES:
        return (idm_datum){.kind = IDM_DATUM_DATE, .days = signed_at(array->values, 4, at)};
    case IDM_ARRAY_TIMES:
        return (idm_datum){.kind = IDM_DATUM_TIME,
                           .scale = (int16_t)array->scale,
                           .time = {signed_at(array->values, array->width, at), array->epoch}};
    case IDM_ARRAY_UUIDS:
        return (idm_datum){.kind = IDM_DATUM_UUID,
                           .uuid = (const unsigned char *)array->values + at * array->width};
    case IDM_ARRAY_FIXED_STRINGS:
        return text_datum((const char *)array->values + at * array->width, array->width);
    case IDM_ARRAY_DECIMALS:
        return decimal_at(array, at);
    case IDM_ARRAY_C_STRINGS:
        text = ((const char *const *)array->values)[at];
        break;
    case IDM_ARRAY_STRINGS:
        return string_at(array, at);
    case IDM_ARRAY_STRING_VIEWS:
        return string_view_at(array, at);
    case IDM_ARRAY_LISTS:
    case IDM_ARRAY_LIST_VIEWS:
    case IDM_ARRAY_FIXED_LISTS:
        return list_at(array, at);
    }
    return text ? text_datum(text, (int64_t)strlen(text)) : missing;
}
