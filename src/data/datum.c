#include "data/datum.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/spelling.h"

/* Python writes a real with an exponent unless its first digit is within these powers of ten. */
enum { LOWEST_PLAIN_POWER = -4, HIGHEST_PLAIN_POWER = 15 };

enum { SECONDS_PER_DAY = 86400 };

/* The next three functions write backwards from `end`, and return where the text starts. */
static char *put_digits(char *end, uint64_t value) {
    do *--end = (char)('0' + value % 10);
    while (value /= 10);
    return end;
}

static char *put_sign(char *end, bool negative) {
    if (negative) *--end = '-';
    return end;
}

static char *put_decimal(char *end, idm_uint128 value, int scale) {
    for (int digit = 0; digit <= scale || value > 0; digit++, value /= 10) {
        if (digit == scale && scale > 0) *--end = '.';
        *--end = (char)('0' + (int)(value % 10));
    }
    return end;
}

/* The number digits * 10^exponent. */
typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

static decimal rounded_to(double value, int count) {
    char text[64];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    const char *mark = strrchr(text, 'e');
    decimal d = {0, (int)strtol(mark + 1, NULL, 10) - (count - 1)};
    for (const char *c = text; c < mark; c++) /* the locale decides what the point looks like */
        if (idm_is_digit(*c)) d.digits = d.digits * 10 + (uint64_t)(*c - '0');
    return d;
}

static bool reads_back(decimal d, double value, bool is_single, locale_t c_locale) {
    char text[IDM_DATUM_BYTES];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", d.digits, d.exponent);
    return value == (is_single ? strtof_l(text, NULL, c_locale) : strtod_l(text, NULL, c_locale));
}

/* What `shortest` gives, for a value that has a fraction and is at least 10^-5. Its numbers then
 * fit in 128 bits: it is `mantissa` / 2^shift, and is scaled to 17 digits or a few more. Digits are
 * dropped while some integer lies between the midpoints to the value's neighbours. */
static decimal shortest_of_fraction(double value, bool is_single) {
    const int bits = is_single ? FLT_MANT_DIG : DBL_MANT_DIG;
    int power = 0;
    const double fraction = frexp(value, &power);
    const uint64_t mantissa = (uint64_t)(fraction * (double)((uint64_t)4 << bits));
    const int shift = bits + 2 - power;
    /* 1233 / 4096 is just below log10(2). */
    decimal d = {0, -(int)idm_min(16 - ((power + 4095) * 1233 / 4096 - 1233), 21)};
    idm_uint128 scale = 1;
    for (int i = d.exponent; i < 0; i++) scale *= 10;
    const idm_uint128 scaled = mantissa * scale, open = mantissa / 4 % 2;
    uint64_t low = (uint64_t)((scaled - (fraction == 0.5 ? 1 : 2) * scale - 1 + open) >> shift) + 1;
    uint64_t high = (uint64_t)((scaled + 2 * scale - open) >> shift), unit = 1;
    for (; (low + 9) / 10 <= high / 10; unit *= 10, d.exponent++) {
        low = (low + 9) / 10;
        high /= 10;
    }
    d.digits = (uint64_t)(scaled >> shift) / unit;
    const idm_uint128 step = (idm_uint128)unit << shift,
                      twice_rest = 2 * (scaled - d.digits * step);
    d.digits += twice_rest > step || (twice_rest == step && d.digits % 2);
    d.digits = d.digits < low ? low : d.digits > high ? high : d.digits;
    return d;
}

/* The fewest digits that give a positive value back. */
static decimal shortest(double value, bool is_single, locale_t c_locale) {
    if (value >= 1e-5 && value != floor(value)) return shortest_of_fraction(value, is_single);
    const bool is_normal = value >= (is_single ? FLT_MIN : DBL_MIN);
    for (int count = !is_normal ? 1 : is_single ? FLT_DIG : DBL_DIG;; count++) {
        decimal d = rounded_to(value, count);
        /* A power of two is nearer to the value below it than to the one above. */
        if (!reads_back(d, value, is_single, c_locale)) d.digits++;
        if (!reads_back(d, value, is_single, c_locale)) continue;
        for (; d.digits % 10 == 0; d.digits /= 10) d.exponent++;
        return d;
    }
}

/* As Python's repr() of a positive value, but with no ".0" after an integer. */
static char *put_real(char *end, double value, bool is_single, locale_t c_locale) {
    if (isinf(value)) return memcpy(end - 3, (const char[]){'i', 'n', 'f'}, 3);
    if (value < (is_single ? 0x1p24 : 0x1p53) && value == floor(value))
        return put_digits(end, (uint64_t)value);
    const decimal d = shortest(value, is_single, c_locale);
    const int count = (int)(end - put_digits(end, d.digits)), power = d.exponent + count - 1;
    if (power >= LOWEST_PLAIN_POWER && power <= HIGHEST_PLAIN_POWER) {
        for (int i = 0; i < d.exponent; i++) *--end = '0';
        return put_decimal(end, d.digits, (int)idm_max(-d.exponent, 0));
    }
    end = put_digits(end, (uint64_t)abs(power));
    if (abs(power) < 10) *--end = '0';
    *--end = power < 0 ? '-' : '+';
    *--end = 'e';
    return put_decimal(end, d.digits, count - 1);
}

static idm_span write_date(int64_t days, char *room) {
    const time_t seconds = days * SECONDS_PER_DAY;
    struct tm date = {0};
    gmtime_r(&seconds, &date);
    return (idm_span){room, snprintf(room, IDM_DATUM_BYTES, "%04d-%02d-%02d", date.tm_year + 1900,
                                     date.tm_mon + 1, date.tm_mday)};
}

/* As Python's str() of a datetime or a time, and pandas' of one with nanoseconds. */
static idm_span write_time(const idm_datum *datum, char *room) {
    const int64_t billion = 1000000000, unit = datum->scale == 3   ? 1000
                                               : datum->scale == 6 ? 1000000
                                                                   : billion;
    const int64_t per_day = SECONDS_PER_DAY * unit, rest = datum->time.ticks % per_day;
    const int64_t ticks = rest < 0 ? rest + per_day : rest;
    const int seconds = (int)(ticks / unit), nanos = (int)(ticks % unit * (billion / unit));
    char *at = room, *const end = room + IDM_DATUM_BYTES;
    if (datum->time.epoch != IDM_MIDNIGHT) {
        at += write_date(datum->time.ticks / per_day - (rest < 0), room).length;
        *at++ = ' ';
    }
    at += snprintf(at, (size_t)(end - at), "%02d:%02d:%02d", seconds / 3600, seconds / 60 % 60,
                   seconds % 60);
    if (nanos > 0) at += snprintf(at, (size_t)(end - at), ".%09d", nanos) - (nanos % 1000 ? 0 : 3);
    if (datum->time.epoch == IDM_UTC_1970) at += snprintf(at, (size_t)(end - at), "+00:00");
    return (idm_span){room, at - room};
}

static idm_span write_uuid(const unsigned char *bytes, char *room) {
    static const char digits[] = "0123456789abcdef";
    char *at = room;
    for (int i = 0; i < 16; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10) *at++ = '-';
        *at++ = digits[bytes[i] >> 4];
        *at++ = digits[bytes[i] & 15];
    }
    return (idm_span){room, at - room};
}

idm_span idm_write_datum(const idm_datum *datum, locale_t c_locale, char *room) {
    char *end = room + IDM_DATUM_BYTES, *start = end;
    switch (datum->kind) {
    case IDM_DATUM_INTEGER:
        start = put_sign(put_digits(end, datum->magnitude), datum->negative);
        break;
    case IDM_DATUM_FP32:
    case IDM_DATUM_FP64:
        start = put_real(end, fabs(datum->real), datum->kind == IDM_DATUM_FP32, c_locale);
        start = put_sign(start, signbit(datum->real));
        break;
    case IDM_DATUM_DECIMAL:
        start =
            put_decimal(end, (idm_uint128)datum->halves[1] << 64 | datum->halves[0], datum->scale);
        start = put_sign(start, datum->negative);
        break;
    case IDM_DATUM_DATE:
        return write_date(datum->days, room);
    case IDM_DATUM_TIME:
        return write_time(datum, room);
    case IDM_DATUM_UUID:
        return write_uuid(datum->uuid, room);
    default:
        break;
    }
    return (idm_span){start, end - start};
}

idm_span idm_cell_like(const idm_datum *datum) {
    switch (datum->kind) {
    case IDM_DATUM_TEXT:
        return idm_trim(datum->text);
    case IDM_DATUM_INTEGER:
        return idm_span_of(datum->negative || !datum->magnitude ? "0" : "1");
    case IDM_DATUM_FP32:
    case IDM_DATUM_FP64:
    case IDM_DATUM_DECIMAL:
        return idm_span_of("0.5");
    case IDM_DATUM_LIST:
        return idm_span_of("[]");
    default:
        return idm_span_of("");
    }
}

/* The text of an fp64 value is not exactly that value, so the two may round to different fp32
 * values if the value lies halfway between them. */
static bool may_be_halfway(double value) {
    const int dropped = DBL_MANT_DIG - FLT_MANT_DIG;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (fabs(value) < FLT_MIN) return value != 0.0;
    return bits % ((uint64_t)1 << dropped) == (uint64_t)1 << (dropped - 1);
}

float idm_datum_as_number(const idm_datum *datum) {
    if (datum->kind == IDM_DATUM_INTEGER)
        return datum->negative ? -(float)datum->magnitude : (float)datum->magnitude;
    if (datum->kind != IDM_DATUM_FP32 && datum->kind != IDM_DATUM_FP64) return NAN;
    if (fabs(datum->real) > FLT_MAX) return NAN;
    return datum->kind == IDM_DATUM_FP64 && may_be_halfway(datum->real) ? NAN
                                                                        : (float)datum->real + 0.0f;
}
