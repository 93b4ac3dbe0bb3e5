/* The contract's scalar functions. With --every-float, the sweeps visit all 2^32 values, which
 * takes minutes. */
#include "kernels/common/activation.h"
#include "kernels/common/elementary.h"
#include "kernels/common/tree.h"
#include "tests/reference/reference.h"
#include "tests/support/testing.h"

enum { POSITIVE_FLOATS = 0x7f800000 };

static int64_t sweep_step = 4099;

/* The floats from -infinity to +infinity in order, for -POSITIVE_FLOATS to POSITIVE_FLOATS. */
static float nth_float(int64_t n) {
    return idm_float_from_bits(n < 0 ? 0x80000000u | (uint32_t)-n : (uint32_t)n);
}

static void exp_and_sigmoid_never_fall(void **state) {
    (void)state;
    float exp_before = 0.0f, sigmoid_before = 0.0f;
    for (int64_t n = -POSITIVE_FLOATS; n <= POSITIVE_FLOATS; n += sweep_step) {
        const float x = nth_float(n), e = idm_exp(x), s = idm_sigmoid(x);
        if (!(e >= exp_before && s >= sigmoid_before)) fail_msg("falls at %a", x);
        exp_before = e;
        sigmoid_before = s;
    }
    assert_true(isinf(exp_before) && sigmoid_before == 1.0f);
}

/* The order of min and max: -0 has the rank -1, and +0 the rank 0. */
static int64_t rank_of(float x) {
    const uint32_t bits = idm_float_bits(x);
    return bits >> 31 ? -1 - (int64_t)(bits & 0x7fffffff) : bits;
}

static float with_rank(int64_t rank) {
    return idm_float_from_bits(rank < 0 ? 0x80000000u | (uint32_t)(-1 - rank) : (uint32_t)rank);
}

static void expect_monotonic(idm_activation activation, int64_t first, int64_t last, int64_t step) {
    const int64_t direction = activation == IDM_NEG ? -1 : 1;
    int64_t before = INT64_MIN;
    for (int64_t rank = first; rank <= last; rank += step) {
        const float x = with_rank(rank), y = idm_activate32(activation, x);
        if (isnan(y) || direction * rank_of(y) < before)
            fail_msg("activation %d turns at %a", activation, x);
        before = direction * rank_of(y);
    }
}

/* This is what lets min and max apply them once per segment. */
static void activations_are_monotonic_and_keep_nan_apart(void **state) {
    (void)state;
    enum { NEARBY = 20000 };
    const float seams[] = {0, 0.17f, -0.17f, 350, -350, 700, -700};
    for (idm_activation activation = IDM_RELU; activation <= IDM_NEG; activation++) {
        expect_monotonic(activation, rank_of(-INFINITY), rank_of(INFINITY), sweep_step);
        for (int i = 0; i < IDM_COUNT_OF(seams); i++)
            expect_monotonic(activation, rank_of(seams[i]) - NEARBY, rank_of(seams[i]) + NEARBY, 1);
        for (int64_t rank = rank_of(INFINITY) + 1; rank <= INT32_MAX; rank += sweep_step) {
            assert_int_equal(rank_of(idm_activate32(activation, with_rank(rank))), IDM_NAN_BITS);
            assert_int_equal(rank_of(idm_activate32(activation, -with_rank(rank))), IDM_NAN_BITS);
        }
    }
}

static void expect_within_an_ulp(const char *what, float x, float got, double exact) {
    if (llabs((int64_t)idm_float_bits(got) - (int64_t)idm_float_bits((float)exact)) > 1)
        fail_msg("%s(%a) is %a, not %a", what, x, got, exact);
}

static void elementary_functions_are_within_an_ulp_of_the_c_library(void **state) {
    (void)state;
    for (int64_t n = 1 - POSITIVE_FLOATS; n < POSITIVE_FLOATS; n += 4099) {
        const float x = nth_float(n);
        const double z = x;
        expect_within_an_ulp("exp", x, idm_exp(x), exp(z));
        expect_within_an_ulp("sigmoid", x, idm_sigmoid(x), 1 / (1 + exp(-z)));
        expect_within_an_ulp("exp activation", x, idm_activate32(IDM_EXP, x), exp(z));
        expect_within_an_ulp("sigmoid activation", x, idm_activate32(IDM_SIGMOID, x),
                             1 / (1 + exp(-z)));
        expect_within_an_ulp("tanh", x, idm_activate32(IDM_TANH, x), tanh(z));
        expect_within_an_ulp("loss of a 0", x, idm_cross_entropy(x, 0),
                             z > 700 ? z : log1p(exp(z)));
        expect_within_an_ulp("loss of a 1", x, idm_cross_entropy(x, 1),
                             z < -700 ? -z : log1p(exp(-z)));
        if (x > 0) expect_within_an_ulp("log1p", x, (float)idm_log1p64(z), log1p(z));
    }
}

static int64_t ulps_between(double got, long double exact) {
    assert_int_equal(!signbit(got), !signbit(exact));
    return llabs((int64_t)(idm_double_bits(got) - idm_double_bits((double)exact)));
}

static void fp64_activations_are_within_a_few_ulps_of_the_c_library(void **state) {
    (void)state;
    enum { MOST_ULPS = 12 };
    const double edges[] = {0,      0x1p-1074, 0x1p-1022, 0.17,  700,
                            709.78, 709.79,    745,       1e300, INFINITY};
    rng r = {1, 0};
    int64_t worst[3] = {0};
    for (int64_t i = 0; i < 200000; i++) {
        const double unit = (double)(random_bits(&r) >> 11) * 0x1p-53;
        const int exponent = (int)random_in(&r, one_in(&r, 8) ? -60 : -2, 10);
        const double size = i / 2 < IDM_COUNT_OF(edges) ? edges[i / 2] : ldexp(unit, exponent);
        const double x = i % 2 ? -size : size;
        const int64_t ulps[] = {ulps_between(idm_activate64(IDM_EXP, x), expl(x)),
                                ulps_between(idm_activate64(IDM_SIGMOID, x), 1 / (1 + expl(-x))),
                                ulps_between(idm_activate64(IDM_TANH, x), tanhl(x))};
        for (int f = 0; f < 3; f++) {
            if (ulps[f] > MOST_ULPS) fail_msg("function %d is %ld ulps off at %a", f, ulps[f], x);
            worst[f] = idm_max(worst[f], ulps[f]);
        }
    }
    print_message("ulps: exp %ld, sigmoid %ld, tanh %ld\n", worst[0], worst[1], worst[2]);
}

static void a_logit_that_is_not_finite_has_no_finite_loss(void **state) {
    (void)state;
    const float logits[] = {INFINITY, -INFINITY, NAN};
    for (int i = 0; i < 6; i++)
        assert_false(isfinite(idm_cross_entropy(logits[i % 3], (float)(i % 2))));
}

static double tree64(const double *runs, int64_t count, int64_t first, int64_t size) {
    if (first >= count) return 0.0;
    return size == 1 ? runs[first]
                     : tree64(runs, count, first, size / 2) +
                           tree64(runs, count, first + size / 2, size / 2);
}

static void streaming_folds_have_the_bits_of_the_definition(void **state) {
    (void)state;
    enum { MOST = 2048 };
    static float values[MOST];
    static ref_term terms[MOST];
    int unlike_a_loop = 0;
    for (int seed = 0; seed < 200; seed++) {
        rng r = {seed, 0};
        const int64_t count = random_in(&r, 0, MOST);
        double runs[MOST / 64] = {0};
        float loop = 0.0f;
        idm_fold64 fold = {0};
        for (int64_t i = 0; i < count; i++) {
            loop += values[i] = random_float(&r);
            terms[i] = (ref_term){0, 1.0f, values[i]};
            runs[i / 64] += values[i] / 3.0;
            idm_fold64_add(&fold, values[i] / 3.0);
        }
        assert_int_equal(idm_float_bits(idm_fold(values, count, false)),
                         idm_float_bits(ref_fold(terms, count)));
        assert_int_equal(idm_double_bits(idm_fold64_result(&fold)),
                         idm_double_bits(tree64(runs, MOST / 64, 0, MOST / 64)));
        unlike_a_loop += loop != ref_fold(terms, count);
    }
    assert_true(unlike_a_loop > 150); /* so the tests' random values do tell orders apart */
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "--every-float")) sweep_step = 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_and_sigmoid_never_fall),
        cmocka_unit_test(elementary_functions_are_within_an_ulp_of_the_c_library),
        cmocka_unit_test(activations_are_monotonic_and_keep_nan_apart),
        cmocka_unit_test(fp64_activations_are_within_a_few_ulps_of_the_c_library),
        cmocka_unit_test(a_logit_that_is_not_finite_has_no_finite_loss),
        cmocka_unit_test(streaming_folds_have_the_bits_of_the_definition)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
