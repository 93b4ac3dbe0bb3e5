/* The kernels' conversions between fp32 and the short types, against the reference's. */
#include "kernels/common/dtype.h"
#include "tests/reference/reference.h"
#include "tests/support/testing.h"

enum { SHORT_VALUES = 1 << 16, NOISES = 1 << 16 };

static const idm_dtype short_types[] = {IDM_FP16, IDM_BF16};

static float widened(idm_dtype dtype, uint16_t bits) {
    return dtype == IDM_FP16 ? idm_from_fp16(bits) : idm_from_bf16(bits);
}

static uint16_t stochastic(idm_dtype dtype, float x, uint32_t noise) {
    return dtype == IDM_FP16 ? idm_to_fp16_with(x, noise) : idm_to_bf16_with(x, noise);
}

static void every_short_value_widens_exactly_and_rounds_back_to_itself(void **state) {
    (void)state;
    for (int i = 0; i < 2 * SHORT_VALUES; i++) {
        const idm_dtype dtype = short_types[i / SHORT_VALUES];
        const uint16_t bits = (uint16_t)i;
        const float x = widened(dtype, bits);
        assert_int_equal(idm_float_bits(idm_canonical(x)), idm_float_bits(ref_widen(dtype, bits)));
        const uint16_t want = !isnan(x) ? bits : dtype == IDM_FP16 ? 0x7e00 : 0x7fc0;
        assert_int_equal(dtype == IDM_FP16 ? idm_to_fp16(x) : idm_to_bf16(x), want);
        assert_int_equal(stochastic(dtype, x, 0), want);
        assert_int_equal(stochastic(dtype, x, NOISES - 1), want);
    }
}

static void expect_roundings(idm_dtype dtype, uint32_t bits, rng *r) {
    const float x = idm_float_from_bits(bits);
    const uint16_t nearest = dtype == IDM_FP16 ? idm_to_fp16(x) : idm_to_bf16(x);
    if (nearest != ref_round_to_nearest(dtype, x)) fail_msg("%a rounds to %#x", x, nearest);
    const uint32_t noises[] = {0, NOISES / 2 - 1, NOISES / 2, NOISES - 1, random_bits(r) % NOISES};
    for (int i = 0; i < IDM_COUNT_OF(noises); i++)
        if (stochastic(dtype, x, noises[i]) != ref_round_stochastically(dtype, x, noises[i]))
            fail_msg("%a with noise %#x rounds to %#x", x, noises[i],
                     stochastic(dtype, x, noises[i]));
}

static void rounding_is_right_around_every_value_and_every_tie(void **state) {
    (void)state;
    rng r = {1, 0};
    for (int i = 0; i < 2 * SHORT_VALUES; i++) {
        const idm_dtype dtype = short_types[i / SHORT_VALUES];
        const double here = widened(dtype, (uint16_t)i), next = widened(dtype, (uint16_t)(i + 1));
        if (!isfinite(here)) continue;
        const double step = isinf(next) ? here - widened(dtype, (uint16_t)(i - 1)) : next - here;
        for (int near = -1; near <= 1; near++) {
            expect_roundings(dtype, idm_float_bits((float)here) + near, &r);
            expect_roundings(dtype, idm_float_bits((float)(here + step / 2)) + near, &r);
        }
        expect_roundings(dtype, (uint32_t)random_bits(&r), &r);
    }
}

/* Over all noises the mean is x, but for what lies beyond the first 16 bits that are dropped. */
static void stochastic_rounding_is_unbiased(void **state) {
    (void)state;
    rng r = {2, 0};
    for (int i = 0; i < 100; i++) {
        const idm_dtype dtype = short_types[i % 2];
        const float x = ldexpf(idm_symmetric_unit(random_bits(&r)), (int)random_in(&r, -28, 15));
        double total = 0;
        for (uint32_t noise = 0; noise < NOISES; noise++)
            total += widened(dtype, stochastic(dtype, x, noise));
        const bool subnormal = dtype == IDM_FP16 && fabsf(x) < 0x1p-14f;
        if (fabs(total / NOISES - x) > (subnormal ? 0x1p-40 : 0))
            fail_msg("%a is %a on average", x, total / NOISES);
    }
}

static void the_noise_is_that_of_the_definition_and_even(void **state) {
    (void)state;
    enum { DRAWS = 1 << 16, BINS = 16 };
    int counts[BINS] = {0};
    for (int64_t i = 0; i < DRAWS; i++) {
        const int64_t step = i / 4096, row = i / 64 % 64, column = i % 64;
        const uint32_t noise = idm_rounding_noise(idm_rounding_key(7, step, row), column);
        assert_int_equal(noise, ref_rounding_noise(7, step, row, column));
        counts[noise / (NOISES / BINS)]++;
    }
    /* Five standard deviations. */
    for (int bin = 0; bin < BINS; bin++) assert_true(abs(counts[bin] - DRAWS / BINS) < 310);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_short_value_widens_exactly_and_rounds_back_to_itself),
        cmocka_unit_test(rounding_is_right_around_every_value_and_every_tie),
        cmocka_unit_test(stochastic_rounding_is_unbiased),
        cmocka_unit_test(the_noise_is_that_of_the_definition_and_even)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
