/* Rows are taken a few at a time, so that going down a column of them stays in the cache. */
#include "kernels/cpu/backward/ties.h"

/* Without a stride, lanes can hold entries in place of columns. */
IDM_INLINE bool is_list(const idm_tied_rows *rows) { return rows->stride == 1; }

IDM_INLINE idm_ivec count_column(idm_dtype dtype, const idm_tied_rows *rows, int64_t first,
                                 int64_t end, int64_t col) {
    const int64_t width = rows->dim - col;
    const idm_vec extreme = idm_vec_read(dtype, rows->extremes, col, width);
    idm_ivec ties = {0};
    for (int64_t i = first; i < end; i++)
        ties -=
            idm_vec_ties(idm_vec_read(dtype, rows->data, i * rows->stride + col, width), extreme);
    return ties;
}

IDM_INLINE void write_column(idm_dtype dtype, const idm_tied_rows *rows, int64_t first, int64_t end,
                             int64_t col, idm_vec ties) {
    const int64_t width = rows->dim - col;
    const idm_vec extreme = idm_vec_read(dtype, rows->extremes, col, width);
    const idm_vec share = idm_vec_canonical(idm_vec_read(dtype, rows->gradient, col, width) / ties);
    for (int64_t i = first; i < end; i++) {
        const int64_t at = i * rows->stride + col;
        const idm_ivec tied = idm_vec_ties(idm_vec_read(dtype, rows->data, at, width), extreme);
        idm_vec_write(dtype, rows->out, at, idm_vec_where(tied, share), width);
    }
}

IDM_INLINE idm_real_int count_list(idm_dtype dtype, const idm_tied_rows *rows) {
    const idm_real extreme = idm_real_read(dtype, rows->extremes, 0);
    idm_real_int ties = 0;
    int64_t i = 0;
    if (rows->count >= IDM_LANES) {
        idm_ivec lanes = {0};
        for (; i + IDM_LANES <= rows->count; i += IDM_LANES)
            lanes -=
                idm_vec_ties(idm_vec_read(dtype, rows->data, i, IDM_LANES), idm_vec_splat(extreme));
        for (int lane = 0; lane < IDM_LANES; lane++) ties += lanes[lane];
    }
    for (; i < rows->count; i++)
        ties += idm_real_ties(idm_real_read(dtype, rows->data, i), extreme);
    return ties;
}

IDM_INLINE void write_list(idm_dtype dtype, const idm_tied_rows *rows, idm_real ties) {
    const idm_real extreme = idm_real_read(dtype, rows->extremes, 0);
    const idm_real share = idm_real_canonical(idm_real_read(dtype, rows->gradient, 0) / ties);
    int64_t i = 0;
    for (; i + IDM_LANES <= rows->count; i += IDM_LANES) {
        const idm_ivec tied =
            idm_vec_ties(idm_vec_read(dtype, rows->data, i, IDM_LANES), idm_vec_splat(extreme));
        idm_vec_write(dtype, rows->out, i, idm_vec_where(tied, idm_vec_splat(share)), IDM_LANES);
    }
    for (; i < rows->count; i++) {
        const idm_real_int tied = idm_real_ties(idm_real_read(dtype, rows->data, i), extreme);
        idm_real_write(dtype, rows->out, i, idm_real_from_bits(idm_real_bits(share) & -tied));
    }
}

IDM_INLINE void count_ties(idm_dtype dtype, const idm_tied_rows *rows, idm_real_int *ties) {
    if (is_list(rows)) {
        const idm_real_int total = count_list(dtype, rows);
        memcpy(ties, &total, sizeof total);
        return;
    }
    memset(ties, 0, (size_t)idm_round_up(rows->dim, IDM_LANES) * sizeof *ties);
    for (int64_t first = 0; first < rows->count; first += IDM_FEW_TIED_ROWS) {
        const int64_t end = idm_min(first + IDM_FEW_TIED_ROWS, rows->count);
        for (int64_t col = 0; col < rows->dim; col += IDM_LANES) {
            idm_ivec total;
            memcpy(&total, ties + col, sizeof total);
            total += count_column(dtype, rows, first, end, col);
            memcpy(ties + col, &total, sizeof total);
        }
    }
}

IDM_INLINE void write_shares(idm_dtype dtype, const idm_tied_rows *rows, const idm_real *ties) {
    if (is_list(rows)) {
        write_list(dtype, rows, ties[0]);
        return;
    }
    for (int64_t first = 0; first < rows->count; first += IDM_FEW_TIED_ROWS) {
        const int64_t end = idm_min(first + IDM_FEW_TIED_ROWS, rows->count);
        for (int64_t col = 0; col < rows->dim; col += IDM_LANES)
            write_column(dtype, rows, first, end, col, idm_vec_load(ties + col));
    }
}

IDM_INLINE void share_among_few(idm_dtype dtype, const idm_tied_rows *rows) {
    if (is_list(rows)) {
        write_list(dtype, rows, (idm_real)count_list(dtype, rows));
        return;
    }
    for (int64_t col = 0; col < rows->dim; col += IDM_LANES) {
        const idm_ivec ties = count_column(dtype, rows, 0, rows->count, col);
        write_column(dtype, rows, 0, rows->count, col, __builtin_convertvector(ties, idm_vec));
    }
}

/* Each works on a copy of `rows`, which its stores cannot be taken to change. */
void IDM_ISA(idm_count_ties)(const idm_tied_rows *rows, idm_real_int *ties) {
    const idm_tied_rows own = *rows;
    IDM_WITH_DTYPE(own.dtype, count_ties, &own, ties);
}

void IDM_ISA(idm_write_shares)(const idm_tied_rows *rows, const idm_real *ties) {
    const idm_tied_rows own = *rows;
    IDM_WITH_DTYPE(own.dtype, write_shares, &own, ties);
}

void IDM_ISA(idm_share_among_ties)(const idm_tied_rows *rows, idm_real *ties) {
    const idm_tied_rows own = *rows;
    if (own.count <= IDM_FEW_TIED_ROWS) {
        IDM_WITH_DTYPE(own.dtype, share_among_few, &own);
        return;
    }
    IDM_ISA(idm_count_ties)(rows, (idm_real_int *)ties);
    for (int64_t col = 0; col < own.dim; col++) {
        idm_real_int count;
        memcpy(&count, ties + col, sizeof count);
        ties[col] = (idm_real)count;
    }
    IDM_ISA(idm_write_shares)(rows, ties);
}
