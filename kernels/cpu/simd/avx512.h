/* Sixteen lanes: AVX-512F. */
#ifndef IDM_KERNELS_CPU_SIMD_AVX512_H
#define IDM_KERNELS_CPU_SIMD_AVX512_H

#include <immintrin.h>

#include "kernels/common/scalar.h"

/* The tests build this set a second time, on stand-in intrinsics and under another name. */
#ifndef IDM_ISA
#define IDM_ISA(name) name##_avx512
#endif
#define IDM_LANES 16
#define IDM_REGISTERS 32

typedef float idm_vec __attribute__((vector_size(64)));
typedef __mmask16 idm_mask;

IDM_INLINE idm_mask idm_mask_first(int64_t count) { return (idm_mask)((1u << count) - 1); }

IDM_INLINE idm_vec idm_vec_splat(float x) { return _mm512_set1_ps(x); }

IDM_INLINE idm_vec idm_vec_load_masked(const float *from, idm_mask live) {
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

#endif
