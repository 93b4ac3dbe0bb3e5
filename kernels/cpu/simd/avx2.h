/* Eight lanes: AVX2 with FMA and BMI. */
#ifndef IDM_KERNELS_CPU_SIMD_AVX2_H
#define IDM_KERNELS_CPU_SIMD_AVX2_H

#include <immintrin.h>

#include "kernels/common/scalar.h"

#define IDM_ISA(name) name##_avx2
#define IDM_ISA_FP64(name) name##_avx2_fp64
#define IDM_LANES 8
#define IDM_REGISTERS 16

typedef float idm_vec __attribute__((vector_size(32)));
typedef uint16_t idm_halves __attribute__((vector_size(16)));
typedef __m256i idm_mask;

IDM_INLINE idm_mask idm_mask_first(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

IDM_INLINE idm_vec idm_vec_splat(float x) { return _mm256_set1_ps(x); }

IDM_INLINE idm_vec idm_vec_load_masked(const void *from, idm_mask live) {
    return _mm256_maskload_ps(from, live);
}

IDM_INLINE void idm_vec_store_masked(float *to, idm_vec v, idm_mask live) {
    _mm256_maskstore_ps(to, live, v);
}

IDM_INLINE idm_vec idm_vec_fma(idm_vec a, idm_vec b, idm_vec c) { return _mm256_fmadd_ps(a, b, c); }

IDM_INLINE idm_vec idm_vec_sqrt(idm_vec v) { return _mm256_sqrt_ps(v); }

IDM_INLINE uint64_t idm_vec_nonzero_lanes(idm_vec v) {
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(v, _mm256_setzero_ps(), _CMP_NEQ_UQ));
}

IDM_INLINE idm_vec idm_vec_lesser(idm_vec a, idm_vec b) { return _mm256_min_ps(a, b); }

IDM_INLINE idm_vec idm_vec_pair_sums(idm_vec a, idm_vec b) {
    const idm_vec sums = _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
    return (idm_vec)_mm256_permute4x64_pd((__m256d)sums, 0xd8);
}

IDM_INLINE idm_vec idm_vec_from_fp16(idm_halves h) { return _mm256_cvtph_ps((__m128i)h); }

IDM_INLINE idm_halves idm_vec_round_to_fp16(idm_vec v) {
    return (idm_halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

IDM_INLINE idm_vec idm_vec_from_bf16(idm_halves h) {
    return (idm_vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)h), 16);
}

IDM_INLINE void idm_vec_load_across(const float *from, const int32_t *starts, idm_vec *four) {
    __m256 q[4];
    for (int i = 0; i < 4; i++)
        q[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + starts[i])),
                                    _mm_loadu_ps(from + starts[i + 4]), 1);
    const __m256 low01 = _mm256_shuffle_ps(q[0], q[1], 0x44),
                 low23 = _mm256_shuffle_ps(q[2], q[3], 0x44);
    const __m256 high01 = _mm256_shuffle_ps(q[0], q[1], 0xee),
                 high23 = _mm256_shuffle_ps(q[2], q[3], 0xee);
    four[0] = _mm256_shuffle_ps(low01, low23, 0x88);
    four[1] = _mm256_shuffle_ps(low01, low23, 0xdd);
    four[2] = _mm256_shuffle_ps(high01, high23, 0x88);
    four[3] = _mm256_shuffle_ps(high01, high23, 0xdd);
}

#endif
