/* Four lanes of fp64: AVX2 with FMA. It serves CPUs with AVX-512 too. */
#ifndef IDM_KERNELS_CPU_SIMD_AVX2_FP64_H
#define IDM_KERNELS_CPU_SIMD_AVX2_FP64_H

#include <immintrin.h>

#include "kernels/common/scalar.h"

#define IDM_ISA(name) name##_avx2_fp64
#define IDM_ISA_FP64(name) name##_avx2_fp64
#define IDM_ISA_FP32(name) name##_avx2
#define IDM_LANES 4
#define IDM_REGISTERS 16

typedef double idm_vec __attribute__((vector_size(32)));
typedef __m256i idm_mask;

IDM_INLINE idm_mask idm_mask_first(int64_t count) {
    return _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3));
}

IDM_INLINE idm_vec idm_vec_splat(double x) { return _mm256_set1_pd(x); }

IDM_INLINE idm_vec idm_vec_load_masked(const void *from, idm_mask live) {
    return _mm256_maskload_pd(from, live);
}

IDM_INLINE void idm_vec_store_masked(double *to, idm_vec v, idm_mask live) {
    _mm256_maskstore_pd(to, live, v);
}

IDM_INLINE idm_vec idm_vec_fma(idm_vec a, idm_vec b, idm_vec c) { return _mm256_fmadd_pd(a, b, c); }

IDM_INLINE idm_vec idm_vec_sqrt(idm_vec v) { return _mm256_sqrt_pd(v); }

IDM_INLINE uint64_t idm_vec_nonzero_lanes(idm_vec v) {
    return (uint32_t)_mm256_movemask_pd(_mm256_cmp_pd(v, _mm256_setzero_pd(), _CMP_NEQ_UQ));
}

IDM_INLINE idm_vec idm_vec_lesser(idm_vec a, idm_vec b) { return _mm256_min_pd(a, b); }

IDM_INLINE idm_vec idm_vec_pair_sums(idm_vec a, idm_vec b) {
    return _mm256_permute4x64_pd(_mm256_unpacklo_pd(a, b) + _mm256_unpackhi_pd(a, b), 0xd8);
}

IDM_INLINE void idm_vec_load_across(const double *from, const int32_t *starts, idm_vec *four) {
    for (int i = 0; i < 4; i++, from++)
        four[i] = (idm_vec){from[starts[0]], from[starts[1]], from[starts[2]], from[starts[3]]};
}

#endif
