/* exp, log and what is built on them. They work in fp64 with add, multiply and divide alone, and
 * round to fp32 once, so every machine gets the same bits. */
#ifndef IDM_KERNELS_COMMON_ELEMENTARY_H
#define IDM_KERNELS_COMMON_ELEMENTARY_H

#include "kernels/common/scalar.h"

#define IDM_LN2 0x1.62e42fefa39efp-1

/* (e^r - 1) / r for |r| < 0.35. */
IDM_INLINE double idm_exp_slope(double r) {
    double p = 1.0 / 479001600.0;
    p = p * r + 1.0 / 39916800.0;
    p = p * r + 1.0 / 3628800.0;
    p = p * r + 1.0 / 362880.0;
    p = p * r + 1.0 / 40320.0;
    p = p * r + 1.0 / 5040.0;
    p = p * r + 1.0 / 720.0;
    p = p * r + 1.0 / 120.0;
    p = p * r + 1.0 / 24.0;
    p = p * r + 1.0 / 6.0;
    p = p * r + 0.5;
    return p * r + 1.0;
}

/* e^x for x clamped to ±700, far outside fp32's range. */
IDM_INLINE double idm_exp64(double x) {
    if (x != x) return x;
    x = x < -700.0 ? -700.0 : x > 700.0 ? 700.0 : x;
    const double k = (x * 0x1.71547652b82fep+0 + 0x1.8p52) - 0x1.8p52; /* nearest to x / ln 2 */
    const double r = (x - k * 0x1.62e42fee00000p-1) - k * 0x1.a39ef35793c76p-33;
    const double p = idm_exp_slope(r) * r + 1.0;
    return p * idm_double_from_bits((uint64_t)((int64_t)k + 1023) << 52);
}

/* log((1 + s) / (1 - s)) for |s| < 0.172. */
IDM_INLINE double idm_log_ratio64(double s) {
    const double q = s * s;
    double p = 1.0 / 19.0;
    p = p * q + 1.0 / 17.0;
    p = p * q + 1.0 / 15.0;
    p = p * q + 1.0 / 13.0;
    p = p * q + 1.0 / 11.0;
    p = p * q + 1.0 / 9.0;
    p = p * q + 1.0 / 7.0;
    p = p * q + 1.0 / 5.0;
    p = p * q + 1.0 / 3.0;
    p = p * q + 1.0;
    return (s + s) * p;
}

/* log x for a positive, normal, finite x. */
IDM_INLINE double idm_log64(double x) {
    const uint64_t bits = idm_double_bits(x);
    double exponent = (double)((int64_t)(bits >> 52) - 1023);
    double m = idm_double_from_bits((bits & 0x000fffffffffffffu) | 0x3ff0000000000000u);
    if (m > 0x1.6a09e667f3bcdp+0) {
        m *= 0.5;
        exponent += 1.0;
    }
    return exponent * IDM_LN2 + idm_log_ratio64((m - 1.0) / (m + 1.0));
}

/* log(1 + x) for a finite x >= 0. */
IDM_INLINE double idm_log1p64(double x) {
    return x < 0.375 ? idm_log_ratio64(x / (2.0 + x)) : idm_log64(1.0 + x);
}

/* x^n by squaring, from the lowest bit of n. */
IDM_INLINE double idm_power64(double x, int64_t n) {
    double result = 1.0;
    for (; n > 0; n >>= 1) {
        if (n & 1) result *= x;
        x *= x;
    }
    return result;
}

IDM_INLINE float idm_exp(float x) { return idm_canonical((float)idm_exp64((double)x)); }

IDM_INLINE float idm_sigmoid(float x) {
    return idm_canonical((float)(1.0 / (1.0 + idm_exp64(-(double)x))));
}

/* Binary cross-entropy of a logit; not finite if the logit is not. */
IDM_INLINE float idm_cross_entropy(float logit, float label) {
    const double z = (double)logit;
    if (z != z) return idm_canonical(logit);
    const double linear = (z > 0.0 ? z : 0.0) - z * (double)label;
    return idm_canonical((float)(linear + idm_log1p64(idm_exp64(z > 0.0 ? -z : z))));
}

#endif
