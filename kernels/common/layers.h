/* The scalar parts of kernels/layer_ops.h, for host and device code. */
#ifndef IDM_KERNELS_COMMON_LAYERS_H
#define IDM_KERNELS_COMMON_LAYERS_H

#include "kernels/common/random.h"
#include "kernels/layer_ops.h"

IDM_INLINE float *idm_row_of(const idm_matrix *matrix, int64_t row) {
    return matrix->data + row * matrix->stride;
}

/* How many of a row's vectors count. */
IDM_INLINE int64_t idm_mixed_length(const idm_mix_args *args, int64_t row) {
    return args->lengths ? args->lengths[row] : args->vectors.cols / args->dim;
}

IDM_INLINE float idm_norm_factor(float squares, float count) {
    return idm_canonical(1.0f / idm_sqrt(squares / count + IDM_NORM_EPS));
}

IDM_INLINE uint64_t idm_dropout_row_key(const idm_dropout_args *args, int64_t step, int64_t row) {
    return idm_draw(idm_draw(args->key, (uint64_t)step), (uint64_t)(args->first_sample + row));
}

/* The noise of the four columns from 4 * `quad` on, 16 bits for each, from the lowest. */
IDM_INLINE uint64_t idm_dropout_noise(uint64_t row_key, int64_t quad) {
    return idm_draw(row_key, (uint64_t)quad);
}

IDM_INLINE float idm_dropout_scale(int32_t threshold) {
    return (float)IDM_DROPOUT_LEVELS / (float)(IDM_DROPOUT_LEVELS - threshold);
}

/* The constants of idm_softmax_exp. Adding the shift rounds to an integer, in the lowest bits. */
#define IDM_SOFTMAX_FLOOR (-40.0f)
#define IDM_SOFTMAX_SHIFT 0x1.8p23f
#define IDM_LOG2_E 0x1.715476p+0f
#define IDM_LN2_HIGH 0x1.62e4p-1f
#define IDM_LN2_LOW 0x1.7f7d1cp-20f
#define IDM_EXP_SERIES                                                                             \
    { 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f }

/* e^x in fp32 for x <= 0, and 0 below the floor, which keeps subnormals out of the gradients. */
IDM_INLINE float idm_softmax_exp(float x) {
    const float series[] = IDM_EXP_SERIES;
    const float shifted = idm_fma(x, IDM_LOG2_E, IDM_SOFTMAX_SHIFT),
                k = shifted - IDM_SOFTMAX_SHIFT;
    const float r = idm_fma(k, -IDM_LN2_LOW, idm_fma(k, -IDM_LN2_HIGH, x));
    float p = series[0];
    for (int i = 1; i < 8; i++) p = idm_fma(p, r, series[i]);
    const float power = idm_float_from_bits((idm_float_bits(shifted) + 127u) << 23);
    return x < IDM_SOFTMAX_FLOOR ? 0.0f : p * power;
}

#endif
