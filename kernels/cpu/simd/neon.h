/* Four lanes: NEON on AArch64, where it follows IEEE 754 in the mode that
 * base/float_mode.h sets. */
#ifndef IDM_KERNELS_CPU_SIMD_NEON_H
#define IDM_KERNELS_CPU_SIMD_NEON_H

#include <arm_neon.h>

#include "kernels/common/scalar.h"

#define IDM_ISA(name) name##_neon
#define IDM_ISA_FP64(name) name##_neon_fp64
#define IDM_LANES 4
#define IDM_REGISTERS 32
#define IDM_NATIVE_MIN vminq_f32

typedef float idm_vec __attribute__((vector_size(16)));
typedef uint16_t idm_halves __attribute__((vector_size(8)));
typedef int64_t idm_mask; /* NEON has no masked moves, so this counts the lanes */

IDM_INLINE idm_mask idm_mask_first(int64_t count) { return count; }

IDM_INLINE idm_vec idm_vec_splat(float x) { return vdupq_n_f32(x); }

/* By bytes, since `from` may hold pairs of halves. */
IDM_INLINE idm_vec idm_vec_load_masked(const void *from, idm_mask live) {
    const uint8_t *bytes = from;
    if (live == IDM_LANES) return (idm_vec)vld1q_u8(bytes);
    float odd = 0;
    if (live & 1) memcpy(&odd, bytes + (live - 1) * (int64_t)sizeof odd, sizeof odd);
    const float32x2_t last = {odd, 0}, zeros = {0, 0};
    return live & 2 ? vcombine_f32((float32x2_t)vld1_u8(bytes), last) : vcombine_f32(last, zeros);
}

IDM_INLINE void idm_vec_store_masked(float *to, idm_vec v, idm_mask live) {
    if (live == IDM_LANES) {
        vst1q_f32(to, v);
        return;
    }
    if (live & 2) vst1_f32(to, vget_low_f32(v));
    if (live & 1) to[live - 1] = live & 2 ? v[2] : v[0];
}

IDM_INLINE idm_vec idm_vec_fma(idm_vec a, idm_vec b, idm_vec c) { return vfmaq_f32(c, a, b); }

IDM_INLINE idm_vec idm_vec_sqrt(idm_vec v) { return vsqrtq_f32(v); }

IDM_INLINE uint64_t idm_vec_nonzero_lanes(idm_vec v) {
    return vaddvq_u32(vbicq_u32((uint32x4_t){1, 2, 4, 8}, vceqzq_f32(v)));
}

IDM_INLINE idm_vec idm_vec_pair_sums(idm_vec a, idm_vec b) { return vpaddq_f32(a, b); }

IDM_INLINE idm_vec idm_vec_from_fp16(idm_halves h) { return vcvt_f32_f16(vreinterpret_f16_u16(h)); }

IDM_INLINE idm_halves idm_vec_round_to_fp16(idm_vec v) {
    return vreinterpret_u16_f16(vcvt_f16_f32(v));
}

IDM_INLINE idm_vec idm_vec_from_bf16(idm_halves h) { return (idm_vec)vshll_n_u16(h, 16); }

IDM_INLINE void idm_vec_load_across(const float *from, const int32_t *starts, idm_vec *four) {
    idm_vec q[4];
    for (int i = 0; i < 4; i++) q[i] = vld1q_f32(from + starts[i]);
    const idm_vec even01 = vuzp1q_f32(q[0], q[1]), even23 = vuzp1q_f32(q[2], q[3]);
    const idm_vec odd01 = vuzp2q_f32(q[0], q[1]), odd23 = vuzp2q_f32(q[2], q[3]);
    four[0] = vuzp1q_f32(even01, even23);
    four[1] = vuzp1q_f32(odd01, odd23);
    four[2] = vuzp2q_f32(even01, even23);
    four[3] = vuzp2q_f32(odd01, odd23);
}

#endif
