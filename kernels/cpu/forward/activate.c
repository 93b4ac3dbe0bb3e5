/* kernels/common/activation.h on vectors. */
#include "kernels/common/activation.h"
#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/rows.h"

enum { BLOCK = 256 };

#ifdef IDM_BUILD_FP64

typedef uint64_t words __attribute__((vector_size(sizeof(idm_vec))));

IDM_INLINE idm_vec slope(idm_vec r) {
    for (int lane = 0; lane < IDM_LANES; lane++) r[lane] = idm_exp_slope(r[lane]);
    return r;
}

/* For x within ±700, or NaN. */
IDM_INLINE idm_vec exp_of(idm_vec x) {
    const idm_vec shifted = x * 0x1.71547652b82fep+0 + 0x1.8p52, k = shifted - 0x1.8p52;
    const idm_vec r = (x - k * 0x1.62e42fee00000p-1) - k * 0x1.a39ef35793c76p-33;
    /* The low bits of `shifted` hold k as an integer. */
    return (slope(r) * r + 1.0) * (idm_vec)(((words)shifted + 1023) << 52);
}

IDM_INLINE idm_vec elementary(idm_activation activation, idm_vec x) {
    const idm_ivec sign = (idm_ivec)x & INT64_MIN;
    const idm_vec size = (idm_vec)((idm_ivec)x ^ sign);
    if (idm_vec_any(size > 350.0)) {
        for (int lane = 0; lane < IDM_LANES; lane++) x[lane] = idm_activate64(activation, x[lane]);
        return x;
    }
    if (activation == IDM_EXP) return exp_of(x);
    if (activation == IDM_SIGMOID) return 1.0 / (1.0 + exp_of(-x));
    const idm_vec twice = 2.0 * size;
    const idm_vec excess = idm_vec_select(twice < 0.34, twice * slope(twice), exp_of(twice) - 1.0);
    return (idm_vec)((idm_ivec)(excess / (excess + 2.0)) | sign);
}

static void apply_elementary(idm_activation activation, const double *from, double *to,
                             int64_t count) {
    for (int64_t at = 0; at < count; at += IDM_LANES) {
        const idm_vec y = elementary(activation, idm_vec_load_first(from + at, count - at));
        idm_vec_store_first(to + at, idm_vec_canonical(y), count - at);
    }
}

#else

static void apply_elementary(idm_activation activation, const float *from, float *to,
                             int64_t count) {
    double wide[BLOCK];
    for (int64_t i = 0; i < count; i++) wide[i] = (double)from[i];
    IDM_ISA_FP64(idm_activate_span)(&(idm_activate_args){activation, IDM_FP64, wide, wide, count});
    for (int64_t i = 0; i < count; i++) to[i] = idm_canonical((float)wide[i]);
}

#endif

/* `count` is at most BLOCK. */
static void apply(idm_activation activation, const idm_real *from, idm_real *to, int64_t count) {
    if (activation != IDM_RELU && activation != IDM_NEG && activation != IDM_IDENTITY) {
        apply_elementary(activation, from, to, count);
        return;
    }
    for (int64_t at = 0; at < count; at += IDM_LANES) {
        idm_vec x = idm_vec_load_first(from + at, count - at);
        if (activation == IDM_NEG) x = -x;
        x = activation == IDM_RELU ? idm_vec_relu(x) : idm_vec_canonical(x);
        idm_vec_store_first(to + at, x, count - at);
    }
}

void IDM_ISA(idm_activate_span)(const idm_activate_args *args) {
    const int64_t bytes = idm_dtype_bytes(args->dtype);
    for (int64_t at = 0; at < args->count; at += BLOCK) {
        const int64_t count = idm_min(args->count - at, BLOCK);
        const void *from = (const char *)args->data + at * bytes;
        void *to = (char *)args->out + at * bytes;
        if (args->dtype == IDM_REAL) {
            apply(args->activation, from, to, count);
            continue;
        }
        idm_real block[BLOCK];
        IDM_ISA(idm_row_widen)(args->dtype, from, block, count);
        apply(args->activation, block, block, count);
        IDM_ISA(idm_row_narrow)(args->dtype, block, to, count);
    }
}
