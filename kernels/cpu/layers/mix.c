/* Sums of a sample's vectors by the softmax of their scores. A task takes a block of samples. */
#include "kernels/cpu/layers/layers.h"

typedef uint32_t unsigned_lanes __attribute__((vector_size(sizeof(idm_vec))));

/* idm_softmax_exp in each lane. */
IDM_INLINE idm_vec softmax_exp(idm_vec x) {
    const float series[] = IDM_EXP_SERIES;
    const idm_vec shift = idm_vec_splat(IDM_SOFTMAX_SHIFT);
    const idm_vec shifted = idm_vec_fma(x, idm_vec_splat(IDM_LOG2_E), shift), k = shifted - shift;
    const idm_vec r = idm_vec_fma(k, idm_vec_splat(-IDM_LN2_LOW),
                                  idm_vec_fma(k, idm_vec_splat(-IDM_LN2_HIGH), x));
    idm_vec p = idm_vec_splat(series[0]);
    IDM_UNROLL
    for (int i = 1; i < 8; i++) p = idm_vec_fma(p, r, idm_vec_splat(series[i]));
    const idm_vec power = (idm_vec)(((unsigned_lanes)shifted + 127u) << 23);
    return idm_vec_where(~(x < idm_vec_splat(IDM_SOFTMAX_FLOOR)), p * power);
}

/* The last vector is taken lane by lane, since a masked store is slow, and more so to read back. */
static void softmax(const float *scores, int64_t count, float *shares) {
    float most = -INFINITY, sum = 0.0f;
    for (int64_t j = 0; j < count; j++) most = scores[j] > most ? scores[j] : most;
    const int64_t whole = count - count % IDM_LANES;
    float rest[IDM_LANES] = {0};
    for (int64_t j = 0; j < count; j += IDM_LANES)
        idm_vec_store(j < whole ? shares + j : rest,
                      softmax_exp(idm_vec_load_first(scores + j, count - j) - idm_vec_splat(most)));
    for (int64_t j = 0; j < count; j++) sum += j < whole ? shares[j] : rest[j - whole];
    for (int64_t j = 0; j < count; j += IDM_LANES) {
        float *at = j < whole ? shares + j : rest;
        idm_vec_store(at, idm_vec_canonical(idm_vec_load(at) / idm_vec_splat(sum)));
    }
    for (int64_t j = whole; j < count; j++) shares[j] = rest[j - whole];
}

static void mix_block(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_mix_args *a = context;
    const int64_t dim = a->dim, places = a->vectors.cols / dim, heads = a->output.cols / dim;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a->vectors.rows); r++) {
        const int64_t length = idm_mixed_length(a, r);
        float *shares = idm_row_of(&a->shares, r);
        for (int64_t at = 0; at < heads * places; at += places)
            softmax(idm_row_of(&a->scores, r) + at, length, shares + at);
        IDM_ISA(idm_multiply_small)
        (&(idm_small_product){.a = shares,
                              .a_row = places,
                              .a_step = 1,
                              .b = idm_row_of(&a->vectors, r),
                              .b_stride = dim,
                              .depth = length,
                              .out = {idm_row_of(&a->output, r), heads, dim, dim},
                              .ending = IDM_END_SUM,
                              .ahead = {idm_next_vectors(&a->vectors, r, a->lengths, dim)}});
    }
}

void IDM_ISA(idm_mix)(idm_backend *backend, const idm_mix_args *args) {
    idm_run_blocks(backend, args->vectors.rows, mix_block, args);
}

static void backward_block(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_mix_args *a = context;
    const int64_t dim = a->dim, places = a->vectors.cols / dim, heads = a->output.cols / dim;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a->vectors.rows); r++) {
        const int64_t length = idm_mixed_length(a, r);
        const idm_matrix vectors = {idm_row_of(&a->vectors, r), length, dim, dim};
        const float *g = idm_row_of(&a->output, r);
        for (int64_t head = 0; head < heads; head++) {
            const float *shares = idm_row_of(&a->shares, r) + head * places;
            float *dots = idm_row_of(&a->scores, r) + head * places, mean = 0.0f;
            IDM_ISA(idm_row_dots)(vectors, g + head * dim, 0, dots);
            for (int64_t j = 0; j < length; j++) mean = idm_fma(shares[j], dots[j], mean);
            for (int64_t j = 0; j < length; j++)
                dots[j] = idm_end_sum(shares[j] * (dots[j] - mean));
        }
        IDM_ISA(idm_multiply_small)
        (&(idm_small_product){.a = idm_row_of(&a->shares, r),
                              .a_row = 1,
                              .a_step = places,
                              .b = g,
                              .b_stride = dim,
                              .depth = heads,
                              .out = {idm_row_of(&a->gradient, r), length, dim, dim},
                              .ending = a->gates ? IDM_END_GATE : IDM_END_SUM,
                              .gate = vectors.data,
                              .ahead = {idm_next_vectors(&a->vectors, r, a->lengths, dim),
                                        idm_next_vectors(&a->gradient, r, a->lengths, dim)}});
    }
}

void IDM_ISA(idm_mix_backward)(idm_backend *backend, const idm_mix_args *args) {
    idm_run_blocks(backend, args->vectors.rows, backward_block, args);
}
