/* Layer norm. A task takes a block of samples, a lane's worth of rows at a time, so that one vector
 * holds a sum of each and the rows stay in the first cache between the passes. */
#include "kernels/cpu/layers/layers.h"
#include "kernels/cpu/vector_ops.h"

typedef struct norm_job {
    idm_norm_args args;
    int64_t padded;
    float *block_sums; /* [block][the gain's, then the bias's][padded] */
} norm_job;

static idm_matrix rows_from(const idm_matrix *matrix, int64_t first) {
    return (idm_matrix){idm_row_of(matrix, first), idm_min(matrix->rows - first, IDM_LANES),
                        matrix->cols, matrix->stride};
}

static void normalize_rows(const idm_norm_args *a, int64_t first) {
    const idm_matrix input = rows_from(&a->input, first),
                     centred = rows_from(&a->normalized, first);
    const int64_t cols = input.cols;
    float sums[IDM_LANES];
    IDM_ISA(idm_row_dots)(input, NULL, 0, sums);
    for (int64_t r = 0; r < input.rows; r++) {
        const idm_vec mean = idm_vec_splat(sums[r] / (float)cols);
        const float *x = idm_row_of(&input, r);
        float *d = idm_row_of(&centred, r);
        for (int64_t c = 0; c < cols; c += IDM_LANES)
            idm_vec_store_first(d + c, idm_vec_load_first(x + c, cols - c) - mean, cols - c);
    }
    IDM_ISA(idm_row_dots)(centred, centred.data, centred.stride, sums);
    for (int64_t r = 0; r < input.rows; r++) {
        const float scale = *idm_row_of(&a->scales, first + r) =
            idm_norm_factor(sums[r], (float)cols);
        float *d = idm_row_of(&centred, r), *y = idm_row_of(&a->output, first + r);
        for (int64_t c = 0; c < cols; c += IDM_LANES) {
            const int64_t n = cols - c;
            const idm_vec z = idm_vec_load_first(d + c, n) * idm_vec_splat(scale);
            const idm_vec moved = idm_vec_fma(z, idm_vec_load_first(a->gain + c, n),
                                              idm_vec_load_first(a->bias + c, n));
            idm_vec_store_first(d + c, idm_vec_canonical(z), n);
            idm_vec_store_first(y + c, idm_vec_relu(moved), n);
        }
    }
}

static void normalize_block(void *context, int64_t block, int worker) {
    (void)worker;
    const idm_norm_args a = *(const idm_norm_args *)context;
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, a.input.rows); r += IDM_LANES)
        normalize_rows(&a, r);
}

void IDM_ISA(idm_norm)(idm_backend *backend, const idm_norm_args *args) {
    idm_run_blocks(backend, args->input.rows, normalize_block, args);
}

static void backward_rows(const idm_norm_args *a, int64_t first, float *of_gain, float *of_bias) {
    const idm_matrix result = rows_from(&a->input, first);
    const int64_t cols = result.cols;
    for (int64_t r = 0; r < result.rows; r++) {
        const float *g = idm_row_of(&a->output, first + r),
                    *z = idm_row_of(&a->normalized, first + r);
        float *h = idm_row_of(&result, r);
        for (int64_t c = 0; c < cols; c += IDM_LANES) {
            const int64_t n = cols - c;
            const idm_vec gradient = idm_vec_load_first(g + c, n);
            idm_vec_store(of_gain + c, idm_vec_fma(gradient, idm_vec_load_first(z + c, n),
                                                   idm_vec_load(of_gain + c)));
            idm_vec_store(of_bias + c, idm_vec_load(of_bias + c) + gradient);
            idm_vec_store_first(h + c, gradient * idm_vec_load_first(a->gain + c, n), n);
        }
    }
    float sums[IDM_LANES], dots[IDM_LANES];
    IDM_ISA(idm_row_dots)(result, NULL, 0, sums);
    IDM_ISA(idm_row_dots)(result, idm_row_of(&a->normalized, first), a->normalized.stride, dots);
    for (int64_t r = 0; r < result.rows; r++) {
        const idm_vec mean = idm_vec_splat(sums[r] / (float)cols),
                      slope = idm_vec_splat(-(dots[r] / (float)cols)),
                      scale = idm_vec_splat(*idm_row_of(&a->scales, first + r));
        const float *z = idm_row_of(&a->normalized, first + r);
        float *h = idm_row_of(&result, r);
        for (int64_t c = 0; c < cols; c += IDM_LANES) {
            const int64_t n = cols - c;
            const idm_vec centred = idm_vec_fma(slope, idm_vec_load_first(z + c, n),
                                                idm_vec_load_first(h + c, n) - mean);
            idm_vec_store_first(h + c, idm_vec_canonical(scale * centred), n);
        }
    }
}

static void backward_block(void *context, int64_t block, int worker) {
    (void)worker;
    const norm_job job = *(const norm_job *)context;
    float *sums = job.block_sums + block * 2 * job.padded;
    memset(sums, 0, (size_t)(2 * job.padded) * sizeof *sums);
    for (int64_t r = block * IDM_BLOCK; r < idm_block_end(block, job.args.input.rows);
         r += IDM_LANES)
        backward_rows(&job.args, r, sums, sums + job.padded);
}

int64_t IDM_ISA(idm_norm_scratch)(idm_backend *backend, int64_t rows, int64_t cols) {
    (void)backend;
    return idm_ceil_div(rows, IDM_BLOCK) * 2 * idm_round_up(cols, IDM_LINE_FLOATS) *
           IDM_SIZE_OF(float);
}

void IDM_ISA(idm_norm_backward)(idm_backend *backend, const idm_norm_args *args, void *scratch) {
    const int64_t cols = args->input.cols, blocks = idm_ceil_div(args->input.rows, IDM_BLOCK);
    const norm_job job = {*args, idm_round_up(cols, IDM_LINE_FLOATS), scratch};
    idm_run_blocks(backend, args->input.rows, backward_block, &job);
    IDM_ISA(idm_finish_tree)(job.block_sums, 2 * job.padded, blocks, cols, args->gain_gradient);
    IDM_ISA(idm_finish_tree)
    (job.block_sums + job.padded, 2 * job.padded, blocks, cols, args->bias_gradient);
}
