/* Two lanes of fp64 in plain C, for any CPU. */
#ifndef IDM_KERNELS_CPU_SIMD_PORTABLE_FP64_H
#define IDM_KERNELS_CPU_SIMD_PORTABLE_FP64_H

#include "kernels/common/scalar.h"

#define IDM_ISA(name) name##_portable_fp64
#define IDM_ISA_FP64(name) name##_portable_fp64
#define IDM_ISA_FP32(name) name##_portable
#define IDM_LANES 2
#define IDM_REGISTERS 16

typedef double idm_vec __attribute__((vector_size(16)));
typedef int64_t idm_mask;

IDM_INLINE idm_mask idm_mask_first(int64_t count) { return count; }

IDM_INLINE idm_vec idm_vec_splat(double x) { return (idm_vec){x, x}; }

IDM_INLINE idm_vec idm_vec_load_masked(const void *from, idm_mask live) {
    const double *values = from;
    return (idm_vec){values[0], live > 1 ? values[1] : 0.0};
}

IDM_INLINE void idm_vec_store_masked(double *to, idm_vec v, idm_mask live) {
    to[0] = v[0];
    if (live > 1) to[1] = v[1];
}

IDM_INLINE idm_vec idm_vec_fma(idm_vec a, idm_vec b, idm_vec c) {
    return (idm_vec){fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1])};
}

IDM_INLINE idm_vec idm_vec_sqrt(idm_vec v) { return (idm_vec){sqrt(v[0]), sqrt(v[1])}; }

IDM_INLINE uint64_t idm_vec_nonzero_lanes(idm_vec v) {
    return (uint64_t)(v[0] != 0.0) | (uint64_t)(v[1] != 0.0) << 1;
}

IDM_INLINE idm_vec idm_vec_lesser(idm_vec a, idm_vec b) {
    return (idm_vec){a[0] < b[0] ? a[0] : b[0], a[1] < b[1] ? a[1] : b[1]};
}

IDM_INLINE idm_vec idm_vec_pair_sums(idm_vec a, idm_vec b) {
    return (idm_vec){a[0], b[0]} + (idm_vec){a[1], b[1]};
}

IDM_INLINE void idm_vec_load_across(const double *from, const int32_t *starts, idm_vec *four) {
    for (int i = 0; i < 4; i++, from++) four[i] = (idm_vec){from[starts[0]], from[starts[1]]};
}

#endif
