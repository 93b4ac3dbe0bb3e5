/* The CPU's kernels of kernels/layer_ops.h, and what they share. */
#ifndef IDM_KERNELS_CPU_LAYERS_LAYERS_H
#define IDM_KERNELS_CPU_LAYERS_LAYERS_H

#include "kernels/common/layers.h"
#include "kernels/cpu/strip.h"
#include "kernels/cpu/tile.h"

extern const idm_layer_ops IDM_ISA(idm_layers);

int64_t IDM_ISA(idm_norm_scratch)(idm_backend *backend, int64_t rows, int64_t cols);
void IDM_ISA(idm_norm)(idm_backend *backend, const idm_norm_args *args);
void IDM_ISA(idm_norm_backward)(idm_backend *backend, const idm_norm_args *args, void *scratch);
void IDM_ISA(idm_dropout)(idm_backend *backend, const idm_dropout_args *args);
void IDM_ISA(idm_pair_sum)(idm_backend *backend, const idm_pair_sum_args *args);
void IDM_ISA(idm_pair_sum_backward)(idm_backend *backend, const idm_pair_sum_args *args);
void IDM_ISA(idm_mix)(idm_backend *backend, const idm_mix_args *args);
void IDM_ISA(idm_mix_backward)(idm_backend *backend, const idm_mix_args *args);
int64_t IDM_ISA(idm_attention_scratch)(idm_backend *backend, idm_attention_shape shape);
void IDM_ISA(idm_attention)(idm_backend *backend, const idm_attention_args *args, void *scratch);
void IDM_ISA(idm_attention_backward)(idm_backend *backend, const idm_attention_args *args,
                                     void *scratch);

/* Gives each task one block of `rows` samples. */
IDM_INLINE void idm_run_blocks(idm_backend *backend, int64_t rows, idm_task_fn *task,
                               const void *job) {
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(rows, IDM_BLOCK), task, (void *)job);
}

IDM_INLINE int64_t idm_block_end(int64_t block, int64_t rows) {
    return idm_min((block + 1) * IDM_BLOCK, rows);
}

/* Lane r of the result is the tree over the lanes of rows[r]. It overwrites the rows. */
IDM_INLINE idm_vec idm_lane_trees(idm_vec rows[IDM_LANES]) {
    IDM_UNROLL
    for (int64_t count = IDM_LANES / 2; count > 0; count /= 2) {
        IDM_UNROLL
        for (int64_t i = 0; i < IDM_LANES / 2; i++)
            if (i < count) rows[i] = idm_vec_pair_sums(rows[2 * i], rows[2 * i + 1]);
    }
    return rows[0];
}

/* out[r] is the dot of row r of `left` with the row at right + r * right_stride, or the tree of the
 * row alone if `right` is NULL. */
void IDM_ISA(idm_row_dots)(idm_matrix left, const float *right, int64_t right_stride, float *out);

/* Memory that the next sample needs. A sample's part of a matrix is too short for the hardware to
 * fetch it ahead. */
typedef struct idm_stretch {
    const float *from;
    int64_t count;
} idm_stretch;

/* The vectors of `dim` that count in the row after `row`, if there is one. Without lengths, all do.
 */
IDM_INLINE idm_stretch idm_next_vectors(const idm_matrix *matrix, int64_t row,
                                        const int32_t *lengths, int64_t dim) {
    if (row + 1 == matrix->rows) return (idm_stretch){matrix->data, 0};
    return (idm_stretch){idm_row_of(matrix, row + 1),
                         lengths ? lengths[row + 1] * dim : matrix->cols};
}

/* Prefetches up to `most` floats from the start of a stretch, and takes them off it. */
IDM_INLINE void idm_prefetch_stretch(idm_stretch *stretch, int64_t most) {
    const int64_t count = idm_min(stretch->count, most);
    for (int64_t at = 0; at < count; at += IDM_LINE_FLOATS)
        __builtin_prefetch(stretch->from + at, 0, 2);
    if (count > 0) stretch->from += count;
    stretch->count -= count;
}

/* A product that is too small to pay for packing: out[r][c] is the chain over k of A(r, k) *
 * b[k * b_stride + c]. The rows and the depth may be 0. */
typedef struct idm_small_product {
    const float *a; /* A(r, k) is a[r * a_row + k * a_step] */
    int64_t a_row, a_step;
    const float *b;
    int64_t b_stride, depth;
    idm_matrix out;
    const float *start; /* where the chains start, which may be `out`; NULL for zeros */
    int64_t start_stride;
    idm_ending ending;
    const float *gate;    /* for IDM_END_GATE; it is laid out like `out` */
    idm_stretch ahead[2]; /* it prefetches these, a little with each tile */
} idm_small_product;

void IDM_ISA(idm_multiply_small)(const idm_small_product *product);

#endif
