#include "kernels/cpu/rows.h"

enum { LEAF = 2 * IDM_LANES };

IDM_INLINE void convert(idm_dtype from_type, const void *from, idm_dtype to_type, void *to,
                        int64_t count) {
    int64_t at = 0;
    for (; at + IDM_LANES <= count; at += IDM_LANES)
        idm_vec_write(to_type, to, at, idm_vec_read(from_type, from, at, IDM_LANES), IDM_LANES);
    if (at < count)
        idm_vec_write(to_type, to, at, idm_vec_read(from_type, from, at, count - at), count - at);
}

IDM_INLINE void narrow(idm_dtype dtype, const idm_real *from, void *to, int64_t count) {
    convert(IDM_REAL, from, dtype, to, count);
}

void IDM_ISA(idm_row_widen)(idm_dtype dtype, const void *from, idm_real *to, int64_t count) {
    IDM_WITH_DTYPE(dtype, convert, from, IDM_REAL, to, count);
}

void IDM_ISA(idm_row_narrow)(idm_dtype dtype, const idm_real *from, void *to, int64_t count) {
    IDM_WITH_DTYPE(dtype, narrow, from, to, count);
}

IDM_INLINE idm_vec products(idm_dtype a_type, const void *a, idm_dtype b_type, const void *b,
                            int64_t at, int64_t count) {
    return idm_vec_read(a_type, a, at, count) * idm_vec_read(b_type, b, at, count);
}

/* A vector stands for the tree over its lanes, and pair sums of two vectors for the sum of their
 * trees. So vectors are the leaves, and the lanes are added up once, at the end. */
IDM_INLINE idm_real dot(idm_dtype a_type, const void *a, idm_dtype b_type, const void *b,
                        int64_t count) {
    idm_vec parked[64], sum = idm_vec_zero();
    int depth = 0;
    int64_t at = 0;
    for (; at + LEAF <= count; at += LEAF) {
        sum = idm_vec_pair_sums(products(a_type, a, b_type, b, at, IDM_LANES),
                                products(a_type, a, b_type, b, at + IDM_LANES, IDM_LANES));
        for (uint64_t leaf = (uint64_t)at / LEAF; leaf & 1; leaf >>= 1)
            sum = idm_vec_pair_sums(parked[--depth], sum); // NOLINT(clang-analyzer-core.*)
        parked[depth++] = sum;
    }
    if (at < count) {
        sum = products(a_type, a, b_type, b, at, count - at);
        at += IDM_LANES;
        if (at < count)
            sum = idm_vec_pair_sums(sum, products(a_type, a, b_type, b, at, count - at));
    } else {
        depth--;
    }
    while (depth > 0) sum = idm_vec_pair_sums(parked[--depth], sum);
    for (int lanes = IDM_LANES; lanes > 1; lanes /= 2) sum = idm_vec_pair_sums(sum, sum);
    return idm_real_end_sum(sum[0]);
}

idm_real IDM_ISA(idm_row_dot)(idm_dtype a_type, const void *a, idm_dtype b_type, const void *b,
                              int64_t count) {
    if (a_type == IDM_REAL && b_type == IDM_REAL) return dot(IDM_REAL, a, IDM_REAL, b, count);
    return dot(a_type, a, b_type, b, count);
}
