/* The dense ops that go value by value: a cross layer's, and the sum of gradients. */
#include "kernels/cpu/vector_ops.h"

enum { TASK_FLOATS = 16384 };

static int64_t rows_per_task(const idm_matrix *matrix) {
    return idm_ceil_div(TASK_FLOATS, matrix->cols);
}

static void run_rows(idm_backend *backend, const idm_matrix *shape, idm_task_fn *task, void *job) {
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(shape->rows, rows_per_task(shape)),
                    task, job);
}

IDM_INLINE idm_vec load(const idm_matrix *from, int64_t row, int64_t col) {
    return idm_vec_load_first(from->data + row * from->stride + col, from->cols - col);
}

IDM_INLINE void store(const idm_matrix *to, int64_t row, int64_t col, idm_vec v) {
    idm_vec_store_first(to->data + row * to->stride + col, idm_vec_canonical(v), to->cols - col);
}

static void cross_rows(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_cross_args a = *(const idm_cross_args *)context;
    const int64_t rows = rows_per_task(&a.base);
    for (int64_t r = task * rows; r < idm_min((task + 1) * rows, a.base.rows); r++)
        for (int64_t c = 0; c < a.base.cols; c += IDM_LANES)
            store(&a.output, r, c,
                  idm_vec_fma(load(&a.base, r, c), load(&a.product, r, c), load(&a.input, r, c)));
}

void IDM_ISA(idm_cross)(idm_backend *backend, const idm_cross_args *args) {
    idm_cross_args job = *args;
    run_rows(backend, &job.base, cross_rows, &job);
}

static void backward_row(const idm_cross_backward_args *a, int64_t r) {
    for (int64_t c = 0; c < a->base.cols; c += IDM_LANES) {
        idm_vec g = load(&a->gradient, r, c);
        if (a->addend.data) g += load(&a->addend, r, c);
        const idm_vec sum = a->accumulates ? load(&a->base_gradient, r, c) : idm_vec_zero();
        store(&a->gradient, r, c, g);
        store(&a->product_gradient, r, c, g * load(&a->base, r, c));
        store(&a->base_gradient, r, c, idm_vec_fma(g, load(&a->product, r, c), sum));
    }
}

static void backward_rows(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_cross_backward_args a = *(const idm_cross_backward_args *)context;
    const int64_t rows = rows_per_task(&a.base);
    for (int64_t r = task * rows; r < idm_min((task + 1) * rows, a.base.rows); r++)
        backward_row(&a, r);
}

void IDM_ISA(idm_cross_backward)(idm_backend *backend, const idm_cross_backward_args *args) {
    idm_cross_backward_args job = *args;
    run_rows(backend, &job.base, backward_rows, &job);
}

static void add_row(const idm_add_args *a, int64_t r) {
    for (int64_t c = 0; c < a->sum.cols; c += IDM_LANES) {
        idm_vec sum = load(&a->terms[0], r, c);
        for (int i = 1; i < a->count; i++) sum += load(&a->terms[i], r, c);
        store(&a->sum, r, c, idm_vec_end_sum(sum));
    }
    float *sum = a->sum.data + r * a->sum.stride;
    for (int64_t c = 0; c < a->relu_cols; c++)
        sum[c] = idm_gate(sum[c], a->gate.data[r * a->gate.stride + c]);
}

static void add_rows(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_add_args a = *(const idm_add_args *)context;
    const int64_t rows = rows_per_task(&a.sum);
    for (int64_t r = task * rows; r < idm_min((task + 1) * rows, a.sum.rows); r++) add_row(&a, r);
}

void IDM_ISA(idm_add)(idm_backend *backend, const idm_add_args *args) {
    idm_add_args job = *args;
    run_rows(backend, &job.sum, add_rows, &job);
}
