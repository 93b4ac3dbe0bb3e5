/* An exact stand-in for the AVX-512 intrinsics in use, so that the sixteen-lane build of every
 * kernel is tested on CPUs without them. */
#ifndef IDM_TESTS_AVX512_IMMINTRIN_H
#define IDM_TESTS_AVX512_IMMINTRIN_H

#include <math.h>
#include <stdint.h>

#define IDM_ISA(name) name##_avx512_standin

typedef float __m512 __attribute__((vector_size(64)));
typedef uint16_t __mmask16;

enum { _CMP_NEQ_UQ = 4 };

static inline __m512 _mm512_set1_ps(float x) {
    return (__m512){x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x};
}

static __attribute__((noinline, unused)) __m512 _mm512_maskz_loadu_ps(__mmask16 live,
                                                                      const void *from) {
    __m512 v = {0};
    for (int lane = 0; lane < 16; lane++)
        if (live >> lane & 1) v[lane] = ((const float *)from)[lane];
    return v;
}

static __attribute__((noinline, unused)) void _mm512_mask_storeu_ps(void *to, __mmask16 live,
                                                                    __m512 v) {
    for (int lane = 0; lane < 16; lane++)
        if (live >> lane & 1) ((float *)to)[lane] = v[lane];
}

static __attribute__((noinline, unused)) __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
    for (int lane = 0; lane < 16; lane++) c[lane] = fmaf(a[lane], b[lane], c[lane]);
    return c;
}

static __attribute__((noinline, unused)) __m512 _mm512_sqrt_ps(__m512 v) {
    for (int lane = 0; lane < 16; lane++) v[lane] = sqrtf(v[lane]);
    return v;
}

static __attribute__((noinline, unused)) __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b,
                                                                      int predicate) {
    if (predicate != _CMP_NEQ_UQ) __builtin_trap();
    __mmask16 lanes = 0;
    for (int lane = 0; lane < 16; lane++) lanes |= (__mmask16)((a[lane] != b[lane]) << lane);
    return lanes;
}

#endif
