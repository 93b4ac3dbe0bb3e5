/* The backend's ops that clip gradients by their norm. Pointers lead to the backend's memory.
 *
 * The squares are added as integers, so neither the threads nor the ranks that share them can
 * change a bit. An integer cannot span fp32's range, so there is one for each band of eight
 * exponents. */
#ifndef IDM_KERNELS_CLIP_OPS_H
#define IDM_KERNELS_CLIP_OPS_H

#include "kernels/backend.h"

IDM_BEGIN_C

enum { IDM_SQUARE_BANDS = 32 };

/* Band b counts in units of 2^(8 b - 150). A square adds under 2^31 to one band. */
typedef struct idm_squares {
    uint64_t bands[IDM_SQUARE_BANDS];
} idm_squares;

/* A square that is not finite counts as 2^128. */
IDM_INLINE void idm_add_square(idm_squares *sum, float value) {
    const uint32_t raw = idm_float_bits(value * value),
                   bits = raw < 0x7f800000u ? raw : 0x7f800000u;
    const uint32_t exponent = bits >> 23;
    const uint32_t significand = exponent ? (bits & 0x7fffffu) | 0x800000u : bits << 1;
    sum->bands[exponent / 8] += significand << exponent % 8;
}

/* What gradients are multiplied by, given their squares in `count` parts. The formula is that of
 * PyTorch's clip_grad_norm_. */
IDM_INLINE float idm_clip_factor(const idm_squares *parts, int64_t count, double limit) {
    double total = 0.0, unit = 0x1p-150;
    for (int band = 0; band < IDM_SQUARE_BANDS; band++) {
        uint64_t units = 0;
        for (int64_t part = 0; part < count; part++) units += parts[part].bands[band];
        total += (double)units * unit;
        unit *= 256.0;
    }
    const double factor = limit / (sqrt(total) + 1e-6);
    return factor < 1.0 ? (float)factor : 1.0f;
}

typedef struct idm_clip_ops {
    /* Writes the sum of the squares of `count` values, a multiple of 4 that are 16-byte aligned. */
    void (*sum_squares)(idm_backend *backend, const float *values, int64_t count, idm_squares *sum);
    /* Writes idm_clip_factor. */
    void (*factor)(idm_backend *backend, const idm_squares *parts, int64_t count, double limit,
                   float *factor);
} idm_clip_ops;

extern const idm_clip_ops idm_cpu_clip_ops, idm_cuda_clip_ops;

IDM_END_C

#endif
