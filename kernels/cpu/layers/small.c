/* Dots and matrix products of the size of one sample, on operands where they lie. */
#include "kernels/cpu/layers/layers.h"

enum { SHORT_TILE_ROWS = 4, TILE_VECTORS = 2, FETCHED_FLOATS = 12 * IDM_LINE_FLOATS };

/* The subtrees over `count` columns from `col` on, of a lane's worth of rows from `first` on. Spare
 * lanes repeat the last row. */
IDM_INLINE idm_vec column_subtrees(const idm_matrix *left, const float *right, int64_t right_stride,
                                   int64_t first, int64_t col, int64_t count) {
    idm_vec terms[IDM_LANES];
    IDM_UNROLL
    for (int r = 0; r < IDM_LANES; r++) {
        const int64_t row = idm_min(first + r, left->rows - 1);
        terms[r] = idm_vec_load_first(idm_row_of(left, row) + col, count);
        if (right) terms[r] *= idm_vec_load_first(right + row * right_stride + col, count);
    }
    return idm_lane_trees(terms);
}

void IDM_ISA(idm_row_dots)(idm_matrix left, const float *right, int64_t right_stride, float *out) {
    const int64_t vectors = idm_ceil_div(left.cols, IDM_LANES);
    for (int64_t first = 0; first < left.rows; first += IDM_LANES) {
        idm_strip_tree tree;
        tree.parked = 0;
        idm_vec sum = idm_vec_zero();
        for (int64_t v = 0, col = 0; v < vectors; v++, col += IDM_LANES) {
            sum = col + IDM_LANES <= left.cols
                      ? column_subtrees(&left, right, right_stride, first, col, IDM_LANES)
                      : column_subtrees(&left, right, right_stride, first, col, left.cols - col);
            idm_strip_tree_add(1, &tree, &sum, idm_level_in_sequence(v, vectors));
        }
        idm_vec_store_first(out + first, idm_vec_end_sum(sum), left.rows - first);
    }
}

/* `rows` rows of `n` vectors, each with `count` columns. Spare rows repeat the last. */
IDM_INLINE void multiply_tile(int rows, int n, int64_t count, const idm_small_product *p,
                              int64_t first, int64_t col) {
    const int64_t live = idm_min(p->out.rows - first, rows);
    idm_vec sum[IDM_TILE_ROWS][TILE_VECTORS];
    const float *a[IDM_TILE_ROWS];
    IDM_UNROLL
    for (int r = 0; r < rows; r++) {
        const int64_t row = first + idm_min(r, live - 1);
        a[r] = p->a + row * p->a_row;
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++)
            sum[r][v] = p->start
                            ? idm_vec_load_first(
                                  p->start + row * p->start_stride + col + v * IDM_LANES, count)
                            : idm_vec_zero();
    }
    const float *b = p->b + col;
    for (int64_t k = 0, end = p->depth * p->a_step; k != end; k += p->a_step, b += p->b_stride) {
        idm_vec columns[TILE_VECTORS];
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) columns[v] = idm_vec_load_first(b + v * IDM_LANES, count);
        IDM_UNROLL
        for (int r = 0; r < rows; r++) {
            const idm_vec factor = idm_vec_splat(a[r][k]);
            IDM_UNROLL
            for (int v = 0; v < n; v++) sum[r][v] = idm_vec_fma(factor, columns[v], sum[r][v]);
        }
    }
    IDM_UNROLL
    for (int r = 0; r < rows; r++) {
        if (r >= live) continue;
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) {
            const int64_t at = (first + r) * p->out.stride + col + v * IDM_LANES;
            idm_vec value = sum[r][v];
            if (p->ending == IDM_END_RELU)
                value = idm_vec_relu(value);
            else if (p->ending != IDM_END_NOT_YET)
                value = idm_vec_end_sum(value);
            if (p->ending == IDM_END_GATE)
                value = idm_vec_gate(value, idm_vec_load_first(p->gate + at, count));
            idm_vec_store_first(p->out.data + at, value, count);
        }
    }
}

IDM_INLINE void multiply_rows(int rows, idm_small_product *p, int64_t first) {
    const int64_t wide = (int64_t)TILE_VECTORS * IDM_LANES;
    int64_t col = 0;
    for (; col + wide <= p->out.cols; col += wide) {
        for (int i = 0; i < 2; i++) idm_prefetch_stretch(&p->ahead[i], FETCHED_FLOATS);
        multiply_tile(rows, TILE_VECTORS, IDM_LANES, p, first, col);
    }
    for (; col < p->out.cols; col += IDM_LANES)
        multiply_tile(rows, 1, p->out.cols - col, p, first, col);
}

/* A short tile has just enough chains to hide an fma's latency, and wastes fewer spare rows. */
void IDM_ISA(idm_multiply_small)(const idm_small_product *product) {
    idm_small_product own = *product; /* a copy that no store can alias */
    for (int64_t first = 0; first < own.out.rows;) {
        const int64_t left = own.out.rows - first;
        if (left == 1) {
            multiply_rows(1, &own, first++);
        } else if (left <= SHORT_TILE_ROWS ||
                   (left > IDM_TILE_ROWS && left <= (int64_t)2 * SHORT_TILE_ROWS)) {
            multiply_rows(SHORT_TILE_ROWS, &own, first);
            first += SHORT_TILE_ROWS;
        } else {
            multiply_rows(IDM_TILE_ROWS, &own, first);
            first += IDM_TILE_ROWS;
        }
    }
    for (int i = 0; i < 2; i++) idm_prefetch_stretch(&own.ahead[i], INT64_MAX);
}
