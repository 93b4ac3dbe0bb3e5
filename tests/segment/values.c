#include "tests/segment/values.h"

typedef struct format {
    int mantissa_bits;
    uint64_t bias, sign;
} format;

static format format_of(idm_dtype dtype) {
    static const format formats[] = {[IDM_FP16] = {10, 15, 0x8000},
                                     [IDM_BF16] = {7, 127, 0x8000},
                                     [IDM_FP32] = {23, 127, 0x80000000},
                                     [IDM_FP64] = {52, 1023, 0x8000000000000000}};
    return formats[dtype];
}

static uint64_t power_of_two(format f, int exponent) {
    return (f.bias + exponent) << f.mantissa_bits;
}

static void set_bits(void *values, idm_dtype dtype, int64_t i, uint64_t bits) {
    if (dtype == IDM_FP64)
        memcpy((double *)values + i, &bits, sizeof bits);
    else if (dtype == IDM_FP32)
        memcpy((float *)values + i, &(uint32_t){(uint32_t)bits}, sizeof(float));
    else
        ((uint16_t *)values)[i] = (uint16_t)bits;
}

static uint64_t random_element(rng *r, format f, flavour kind) {
    const uint64_t bits = random_bits(r), sign = bits >> 63 ? f.sign : 0;
    const uint64_t mantissa = bits & (((uint64_t)1 << f.mantissa_bits) - 1);
    const int pick = (int)(bits >> 52 & 0x7ff);
    const uint64_t size = power_of_two(f, pick % 12 - 7) | mantissa;
    switch (kind) {
    case POSITIVE:
        return size;
    case NEGATIVE:
        return f.sign | size;
    case TIED:
        return sign | (pick % 3 ? power_of_two(f, pick % 3 - 1) : 0);
    case ZEROS:
        return sign;
    case TINY:
        return sign | mantissa |
               (pick % 8 ? (uint64_t)(pick % 3) << f.mantissa_bits
                         : power_of_two(f, -(int)f.bias / 2 - 3));
    case WIDE:
        return sign | power_of_two(f, pick % 26 - 14) | mantissa;
    case ANY_BITS:
        return bits;
    default:
        return sign | size;
    }
}

static void add_cancelling_pairs(rng *r, void *values, idm_dtype dtype, int64_t rows, int64_t dim) {
    const format f = format_of(dtype);
    const uint64_t large = power_of_two(f, dtype == IDM_FP16 ? 15 : 20);
    for (int64_t row = 0, gap; row + (gap = random_in(r, 1, 3)) < rows; row += gap + 1) {
        for (int64_t c = 0; c < dim; c++) {
            set_bits(values, dtype, row * dim + c, large);
            set_bits(values, dtype, (row + gap) * dim + c, f.sign | large);
        }
    }
}

void *random_values(problem *p, rng *r, idm_dtype dtype, flavour kind, int64_t rows, int64_t dim) {
    void *values = problem_array(p, rows * dim, ref_dtype_bytes(dtype));
    const format f = format_of(dtype);
    const double spread = 2 / sqrt((double)rows + 16);
    for (int64_t i = 0; i < rows * dim; i++) {
        if (kind == SMALL_INTEGERS) {
            ref_set_element(values, dtype, i, (double)random_in(r, -2, 2));
        } else if (kind == NEAR_ONE) {
            const uint64_t bits = random_bits(r);
            const double size = 1 + spread * ((double)(bits >> 11) * 0x1p-52 - 1);
            ref_set_element(values, dtype, i, bits & 1 ? -size : size);
        } else {
            set_bits(values, dtype, i, random_element(r, f, kind));
        }
    }
    if (kind == CANCELLING) add_cancelling_pairs(r, values, dtype, rows, dim);
    return values;
}

void sprinkle_specials(rng *r, void *values, idm_dtype dtype, int64_t count, int64_t how_many) {
    const format f = format_of(dtype);
    const uint64_t infinity = (2 * f.bias + 1) << f.mantissa_bits;
    const uint64_t quiet = (uint64_t)1 << (f.mantissa_bits - 1);
    const uint64_t sizes[] = {
        0, 1, infinity - 1, infinity, infinity, infinity + 1, infinity + quiet + 5, f.sign - 1};
    for (int64_t i = 0; i < how_many && count > 0; i++) {
        const uint64_t sign = one_in(r, 2) ? f.sign : 0;
        const uint64_t size = sizes[random_in(r, 0, IDM_COUNT_OF(sizes) - 1)];
        set_bits(values, dtype, random_in(r, 0, count - 1), sign | size);
    }
}
