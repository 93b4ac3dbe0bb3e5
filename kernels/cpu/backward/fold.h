/* Sums one row's gradient. A term is a factor times a gradient vector, and a group is all of one
 * row's terms. The terms within each 64-sample block are added first, and then the blocks' sums as
 * a binary tree. */
#ifndef IDM_KERNELS_CPU_BACKWARD_FOLD_H
#define IDM_KERNELS_CPU_BACKWARD_FOLD_H

#include "kernels/cpu/backward/prefetch.h"
#include "kernels/cpu/backward/shares.h"
#include "kernels/cpu/rows.h"

enum { IDM_TERMS_AHEAD = 16 };

typedef struct idm_fold_input {
    const idm_term *terms;
    int64_t term_count;  /* how far the prefetch may look */
    idm_sources sources; /* its `data` is really of `dtype` */
    idm_dtype dtype;
    idm_real *wide_factors; /* for fp64 only; see idm_term_of */
} idm_fold_input;

/* Makes a term. An fp64 factor does not fit in one, so it is stored at `place` of `wide_factors`,
 * and the term holds that place. */
IDM_INLINE idm_term idm_term_of(const idm_fold_input *in, uint32_t source, idm_real factor,
                                int64_t place) {
    if (!IDM_REAL_IS_WIDE) return (idm_term){source, (float)factor};
    in->wide_factors[place] = factor;
    return (idm_term){source, idm_float_from_bits((uint32_t)place)};
}

IDM_INLINE idm_real idm_factor_of(const idm_fold_input *in, idm_term term) {
    return !IDM_REAL_IS_WIDE ? term.factor : in->wide_factors[idm_float_bits(term.factor)];
}

/* Writes the sum of the terms from `begin` to `end`, which are a whole group or one subtree of it.
 * `out_type` is the input's type or IDM_REAL. */
void IDM_ISA(idm_fold_terms)(const idm_fold_input *in, int64_t begin, int64_t end, int64_t dim,
                             idm_dtype out_type, void *out);

/* Finishes a large group that was cut into subtrees, the first of which is `pieces`. Their sums lie
 * `stride` apart. */
void IDM_ISA(idm_join_pieces)(const idm_term_share *pieces, const idm_real *sums, int64_t stride,
                              int64_t dim, idm_dtype out_type, void *out);

/* Writes the sum that has the one term factor * vector. */
IDM_INLINE void idm_write_lone_term(idm_dtype dtype, idm_real factor, const void *vector,
                                    int64_t dim, void *out) {
    const idm_vec factors = idm_vec_splat(factor);
    int64_t col = 0;
    for (; col + IDM_LANES <= dim; col += IDM_LANES)
        idm_vec_write(dtype, out, col,
                      idm_vec_end_sum(factors * idm_vec_read(dtype, vector, col, IDM_LANES)),
                      IDM_LANES);
    for (; col < dim; col++)
        idm_real_write(dtype, out, col,
                       idm_real_end_sum(factor * idm_real_read(dtype, vector, col)));
}

IDM_INLINE const char *idm_vector_of(idm_dtype dtype, const idm_fold_input *in, int64_t term) {
    return (const char *)in->sources.data +
           in->terms[term].source * in->sources.unit * idm_dtype_bytes(dtype);
}

/* Calls idm_fold_terms with the input's type for the output. The commonest case, a group of one
 * term, is inline. */
IDM_INLINE void idm_sum_terms(idm_dtype dtype, const idm_fold_input *in, int64_t begin, int64_t end,
                              int64_t dim, void *out) {
    if (end - begin > 1) {
        IDM_ISA(idm_fold_terms)(in, begin, end, dim, dtype, out);
        return;
    }
    const char *later =
        idm_vector_of(dtype, in, idm_min(begin + IDM_TERMS_AHEAD, in->term_count - 1));
    idm_prefetch_start(later, dim * idm_dtype_bytes(dtype));
    idm_write_lone_term(dtype, idm_factor_of(in, in->terms[begin]), idm_vector_of(dtype, in, begin),
                        dim, out);
}

#endif
