/* The largest magnitude in an array. Without their signs, floats order as their bits do. */
#include <stdatomic.h>

#include "kernels/cpu/vector_ops.h"

enum { TASK_VALUES = 32768 };

typedef struct magnitude_job {
    const float *values;
    int64_t count, tasks;
    _Atomic int32_t largest;
} magnitude_job;

static void scan_part(void *context, int64_t task, int worker) {
    (void)worker;
    magnitude_job *job = context;
    const float *values = job->values;
    const int64_t end = idm_part_start(job->count, job->tasks, task + 1);
    int32_t largest = 0;
    for (int64_t i = idm_part_start(job->count, job->tasks, task); i < end; i++) {
        const int32_t bits = (int32_t)(idm_float_bits(values[i]) & INT32_MAX);
        largest = bits > largest ? bits : largest;
    }
    int32_t seen = atomic_load(&job->largest);
    while (seen < largest && !atomic_compare_exchange_weak(&job->largest, &seen, largest))
        ;
}

void IDM_ISA(idm_largest_magnitude)(idm_backend *backend, const float *values, int64_t count,
                                    uint32_t *bits) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    magnitude_job job = {values, count, idm_cpu_tasks(cpu, count, TASK_VALUES), 0};
    idm_threads_run(cpu->threads, job.tasks, scan_part, &job);
    *bits = (uint32_t)atomic_load(&job.largest);
}
