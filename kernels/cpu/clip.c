/* The norm by which gradients are clipped. Each task adds its own squares, and then joins them to
 * the others' with integer atomics. */
#include <stdatomic.h>

#include "kernels/clip_ops.h"
#include "kernels/cpu/cpu.h"

/* Neighbours mostly fall in one band, so they take turns with several sums. */
enum { TASK_VALUES = 32768, SUMS = 4 };

typedef struct squares_job {
    const float *values;
    int64_t count;
    _Atomic uint64_t bands[IDM_SQUARE_BANDS];
} squares_job;

static void add_part(void *context, int64_t task, int worker) {
    (void)worker;
    squares_job *job = context;
    const float *values = job->values;
    const int64_t end = idm_min(job->count, (task + 1) * TASK_VALUES);
    idm_squares sums[SUMS] = {0};
    for (int64_t at = task * TASK_VALUES; at < end; at += SUMS)
        for (int i = 0; i < SUMS; i++) idm_add_square(&sums[i], values[at + i]);
    for (int band = 0; band < IDM_SQUARE_BANDS; band++) {
        uint64_t units = 0;
        for (int i = 0; i < SUMS; i++) units += sums[i].bands[band];
        if (units) atomic_fetch_add(&job->bands[band], units);
    }
}

static void sum_squares(idm_backend *backend, const float *values, int64_t count,
                        idm_squares *sum) {
    squares_job job = {.values = values, .count = count};
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(count, TASK_VALUES), add_part, &job);
    for (int band = 0; band < IDM_SQUARE_BANDS; band++)
        sum->bands[band] = atomic_load(&job.bands[band]);
}

static void find_factor(idm_backend *backend, const idm_squares *parts, int64_t count, double limit,
                        float *factor) {
    (void)backend;
    *factor = idm_clip_factor(parts, count, limit);
}

const idm_clip_ops idm_cpu_clip_ops = {sum_squares, find_factor};
