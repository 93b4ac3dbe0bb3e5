/* Sixteen lanes: AVX-512F. */
#ifndef IDM_KERNELS_CPU_SIMD_AVX512_H
#define IDM_KERNELS_CPU_SIMD_AVX512_H

#include <immintrin.h>

#include "kernels/common/scalar.h"

/* The tests build this set a second time, on stand-in intrinsics and under another name. */
#ifndef IDM_ISA
#define IDM_ISA(name) name##_avx512
#define IDM_ISA_FP64(name) name##_avx2_fp64
#endif
#define IDM_LANES 16
#define IDM_REGISTERS 32

typedef float idm_vec __attribute__((vector_size(64)));
typedef uint16_t idm_halves __attribute__((vector_size(32)));
typedef __mmask16 idm_mask;

IDM_INLINE idm_mask idm_mask_first(int64_t count) { return (idm_mask)((1u << count) - 1); }

IDM_INLINE idm_vec idm_vec_splat(float x) { return _mm512_set1_ps(x); }

IDM_INLINE idm_vec idm_vec_load_masked(const void *from, idm_mask live) {
    return _mm512_maskz_loadu_ps(live, from);
}

IDM_INLINE void idm_vec_store_masked(float *to, idm_vec v, idm_mask live) {
    _mm512_mask_storeu_ps(to, live, v);
}

IDM_INLINE idm_vec idm_vec_fma(idm_vec a, idm_vec b, idm_vec c) { return _mm512_fmadd_ps(a, b, c); }

IDM_INLINE idm_vec idm_vec_sqrt(idm_vec v) { return _mm512_sqrt_ps(v); }

IDM_INLINE uint64_t idm_vec_nonzero_lanes(idm_vec v) {
    return _mm512_cmp_ps_mask(v, _mm512_set1_ps(0.0f), _CMP_NEQ_UQ);
}

IDM_INLINE idm_vec idm_vec_lesser(idm_vec a, idm_vec b) { return _mm512_min_ps(a, b); }

/* Every second lane of `a` and then of `b`, from lane `first`. */
IDM_INLINE idm_vec idm_vec_alternate(idm_vec a, idm_vec b, int first) {
    typedef int32_t lanes __attribute__((vector_size(64)));
    const lanes even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)(even + first), b);
}

IDM_INLINE idm_vec idm_vec_pair_sums(idm_vec a, idm_vec b) {
    return idm_vec_alternate(a, b, 0) + idm_vec_alternate(a, b, 1);
}

IDM_INLINE idm_vec idm_vec_from_fp16(idm_halves h) { return _mm512_cvtph_ps((__m256i)h); }

/* The form without a mask is a macro that fails -Wconversion in an unoptimised GCC build. */
IDM_INLINE idm_halves idm_vec_round_to_fp16(idm_vec v) {
    return (idm_halves)_mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT);
}

IDM_INLINE idm_vec idm_vec_from_bf16(idm_halves h) {
    return (idm_vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32((__m256i)h), 16);
}

IDM_INLINE void idm_vec_load_across(const float *from, const int32_t *starts, idm_vec *four) {
    idm_vec q[4];
    for (int i = 0; i < 4; i++, starts += 4) {
        q[i] = _mm512_castps128_ps512(_mm_loadu_ps(from + starts[0]));
        q[i] = _mm512_insertf32x4(q[i], _mm_loadu_ps(from + starts[1]), 1);
        q[i] = _mm512_insertf32x4(q[i], _mm_loadu_ps(from + starts[2]), 2);
        q[i] = _mm512_insertf32x4(q[i], _mm_loadu_ps(from + starts[3]), 3);
    }
    for (int i = 0; i < 2; i++) {
        const idm_vec low = idm_vec_alternate(q[0], q[1], i),
                      high = idm_vec_alternate(q[2], q[3], i);
        four[i] = idm_vec_alternate(low, high, 0);
        four[i + 2] = idm_vec_alternate(low, high, 1);
    }
}

#endif
