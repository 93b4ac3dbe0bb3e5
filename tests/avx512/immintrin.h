/* An exact stand-in for the AVX-512 intrinsics in use, so that the sixteen-lane build of every
 * kernel is tested on CPUs without them. */
#ifndef IDM_TESTS_AVX512_IMMINTRIN_H
#define IDM_TESTS_AVX512_IMMINTRIN_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/dtype.h"

#define IDM_ISA(name) name##_avx512_standin
#define IDM_ISA_FP64(name) name##_portable_fp64

typedef float __m128 __attribute__((vector_size(16)));
typedef float __m512 __attribute__((vector_size(64)));
typedef uint32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef uint16_t __mmask16;

enum { _CMP_NEQ_UQ = 4, _MM_FROUND_TO_NEAREST_INT = 0 };

static inline __m512 _mm512_set1_ps(float x) {
    return (__m512){x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x};
}

static __attribute__((noinline, unused)) __m512 _mm512_maskz_loadu_ps(__mmask16 live,
                                                                      const void *from) {
    __m512 v = {0};
    for (size_t lane = 0; lane < 16; lane++)
        if (live >> lane & 1) memcpy((char *)&v + 4 * lane, (const char *)from + 4 * lane, 4);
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

static __attribute__((noinline, unused)) __m512 _mm512_min_ps(__m512 a, __m512 b) {
    for (int lane = 0; lane < 16; lane++) a[lane] = a[lane] < b[lane] ? a[lane] : b[lane];
    return a;
}

static __attribute__((noinline, unused)) __m512 _mm512_permutex2var_ps(__m512 a, __m512i from,
                                                                       __m512 b) {
    __m512 v = {0};
    for (int lane = 0; lane < 16; lane++)
        v[lane] = from[lane] & 16 ? b[from[lane] & 15] : a[from[lane] & 15];
    return v;
}

static __attribute__((noinline, unused)) __m512 _mm512_cvtph_ps(__m256i h) {
    __m512 v = {0};
    for (int lane = 0; lane < 16; lane++) v[lane] = idm_from_fp16(h[lane]);
    return v;
}

static __attribute__((noinline, unused)) __m256i _mm512_maskz_cvtps_ph(__mmask16 live, __m512 v,
                                                                       int rounding) {
    if (rounding != _MM_FROUND_TO_NEAREST_INT) __builtin_trap();
    __m256i h = {0};
    for (int lane = 0; lane < 16; lane++)
        if (live >> lane & 1) h[lane] = idm_to_fp16(v[lane]);
    return h;
}

static __attribute__((noinline, unused)) __m512i _mm512_cvtepu16_epi32(__m256i h) {
    return __builtin_convertvector(h, __m512i);
}

static inline __m512i _mm512_slli_epi32(__m512i v, unsigned bits) { return v << bits; }

static inline __m128 _mm_loadu_ps(const float *from) {
    return (__m128){from[0], from[1], from[2], from[3]};
}

static inline __m512 _mm512_castps128_ps512(__m128 q) { return (__m512){q[0], q[1], q[2], q[3]}; }

static __attribute__((noinline, unused)) __m512 _mm512_insertf32x4(__m512 v, __m128 q, int place) {
    for (int lane = 0; lane < 4; lane++) v[4 * place + lane] = q[lane];
    return v;
}

#endif
