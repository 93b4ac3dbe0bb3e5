/* A factorisation machine's sum over pairs. Each vector is multiplied by the sum of those before
 * it, which takes one pass and, unlike the difference of two squares, cancels nothing. */
#include "kernels/cpu/layers/layers.h"

IDM_INLINE idm_vec column_sums(const float *row, int64_t cols, int64_t dim, int64_t count) {
    idm_vec before = idm_vec_zero(), pairs = idm_vec_zero();
    for (int64_t at = 0; at < cols; at += dim) {
        const idm_vec v = idm_vec_load_first(row + at, count);
        pairs = idm_vec_fma(v, before, pairs);
        before += v;
    }
    return pairs;
}

/* Takes a lane's worth of rows from `first` on. Spare lanes repeat the last row. */
static void sum_rows(const idm_pair_sum_args *a, int64_t first) {
    const int64_t vectors = idm_ceil_div(a->dim, IDM_LANES), last = a->vectors.rows - 1;
    idm_strip_tree tree;
    tree.parked = 0;
    idm_vec sum = idm_vec_zero();
    for (int64_t v = 0, col = 0; v < vectors; v++, col += IDM_LANES) {
        idm_vec terms[IDM_LANES];
        for (int r = 0; r < IDM_LANES; r++)
            terms[r] = column_sums(idm_row_of(&a->vectors, idm_min(first + r, last)) + col,
                                   a->vectors.cols, a->dim, a->dim - col);
        sum = idm_lane_trees(terms);
        idm_strip_tree_add(1, &tree, &sum, idm_level_in_sequence(v, vectors));
    }
    sum = idm_vec_end_sum(sum);
    for (int r = 0; r < IDM_LANES && first + r <= last; r++)
        for (int64_t c = 0; c < a->output.cols; c++) idm_row_of(&a->output, first + r)[c] = sum[r];
}

static void sum_block(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_pair_sum_args a = *(const idm_pair_sum_args *)context;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a.vectors.rows); r += IDM_LANES)
        sum_rows(&a, r);
}

void IDM_ISA(idm_pair_sum)(idm_backend *backend, const idm_pair_sum_args *args) {
    idm_run_blocks(backend, args->vectors.rows, sum_block, args);
}

static void backward_row(const idm_pair_sum_args *a, int64_t r) {
    const float *row = idm_row_of(&a->vectors, r);
    float *out = idm_row_of(&a->gradient, r), g = 0.0f;
    for (int64_t c = 0; c < a->output.cols; c++) g += idm_row_of(&a->output, r)[c];
    for (int64_t col = 0; col < a->dim; col += IDM_LANES) {
        const int64_t count = a->dim - col;
        idm_vec all = idm_vec_zero();
        for (int64_t at = col; at < a->vectors.cols; at += a->dim)
            all += idm_vec_load_first(row + at, count);
        for (int64_t at = col; at < a->vectors.cols; at += a->dim) {
            const idm_vec others = all - idm_vec_load_first(row + at, count);
            idm_vec_store_first(out + at, idm_vec_end_sum(idm_vec_splat(g) * others), count);
        }
    }
}

static void backward_block(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_pair_sum_args a = *(const idm_pair_sum_args *)context;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a.vectors.rows); r++)
        backward_row(&a, r);
}

void IDM_ISA(idm_pair_sum_backward)(idm_backend *backend, const idm_pair_sum_args *args) {
    idm_run_blocks(backend, args->vectors.rows, backward_block, args);
}
