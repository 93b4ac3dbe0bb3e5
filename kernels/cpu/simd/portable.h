/* Four lanes in plain C, for any CPU. */
#ifndef IDM_KERNELS_CPU_SIMD_PORTABLE_H
#define IDM_KERNELS_CPU_SIMD_PORTABLE_H

#include "kernels/common/dtype.h"

#define IDM_ISA(name) name##_portable
#define IDM_ISA_FP64(name) name##_portable_fp64
#define IDM_LANES 4
#define IDM_REGISTERS 16

typedef float idm_vec __attribute__((vector_size(16)));
typedef uint16_t idm_halves __attribute__((vector_size(8)));
typedef int64_t idm_mask;

IDM_INLINE idm_mask idm_mask_first(int64_t count) { return count; }

IDM_INLINE idm_vec idm_vec_splat(float x) { return (idm_vec){x, x, x, x}; }

IDM_INLINE idm_vec idm_vec_load_masked(const void *from, idm_mask live) {
    idm_vec v = {0};
    if (live == IDM_LANES)
        memcpy(&v, from, sizeof v);
    else
        for (size_t lane = 0; lane < (size_t)live; lane++) {
            float x;
            memcpy(&x, (const char *)from + lane * sizeof x, sizeof x);
            v[lane] = x;
        }
    return v;
}

IDM_INLINE void idm_vec_store_masked(float *to, idm_vec v, idm_mask live) {
    for (int lane = 0; lane < live; lane++) to[lane] = v[lane];
}

IDM_INLINE idm_vec idm_vec_fma(idm_vec a, idm_vec b, idm_vec c) {
    return (idm_vec){idm_fma(a[0], b[0], c[0]), idm_fma(a[1], b[1], c[1]),
                     idm_fma(a[2], b[2], c[2]), idm_fma(a[3], b[3], c[3])};
}

IDM_INLINE idm_vec idm_vec_sqrt(idm_vec v) {
    return (idm_vec){idm_sqrt(v[0]), idm_sqrt(v[1]), idm_sqrt(v[2]), idm_sqrt(v[3])};
}

IDM_INLINE uint64_t idm_vec_nonzero_lanes(idm_vec v) {
    uint64_t lanes = 0;
    for (int lane = 0; lane < IDM_LANES; lane++) lanes |= (uint64_t)(v[lane] != 0.0f) << lane;
    return lanes;
}

IDM_INLINE idm_vec idm_vec_lesser(idm_vec a, idm_vec b) {
    const __typeof__(a < b) less = a < b;
    return (idm_vec)((less & (__typeof__(less))a) | (~less & (__typeof__(less))b));
}

IDM_INLINE idm_vec idm_vec_pair_sums(idm_vec a, idm_vec b) {
    return (idm_vec){a[0], a[2], b[0], b[2]} + (idm_vec){a[1], a[3], b[1], b[3]};
}

/* These two are long, and unrolled loops are full of them. */
static __attribute__((noinline, unused)) idm_vec idm_vec_from_fp16(idm_halves h) {
    return (idm_vec){idm_from_fp16(h[0]), idm_from_fp16(h[1]), idm_from_fp16(h[2]),
                     idm_from_fp16(h[3])};
}

static __attribute__((noinline, unused)) idm_halves idm_vec_round_to_fp16(idm_vec v) {
    return (idm_halves){idm_to_fp16(v[0]), idm_to_fp16(v[1]), idm_to_fp16(v[2]), idm_to_fp16(v[3])};
}

IDM_INLINE idm_vec idm_vec_from_bf16(idm_halves h) {
    typedef uint32_t words __attribute__((vector_size(16)));
    return (idm_vec)(__builtin_convertvector(h, words) << 16);
}

IDM_INLINE void idm_vec_load_across(const float *from, const int32_t *starts, idm_vec *four) {
    for (int i = 0; i < 4; i++, from++)
        four[i] = (idm_vec){from[starts[0]], from[starts[1]], from[starts[2]], from[starts[3]]};
}

#endif
