#include "kernels/cpu/backward/clear.h"

enum { TASK_BYTES = 1 << 18 };

typedef struct clear_job {
    char *memory;
    int64_t bytes;
} clear_job;

static void clear_part(void *context, int64_t task, int worker) {
    (void)worker;
    const clear_job *job = context;
    const int64_t first = task * TASK_BYTES;
    memset(job->memory + first, 0, (size_t)idm_min(job->bytes - first, TASK_BYTES));
}

void idm_cpu_clear(const idm_cpu *cpu, void *memory, int64_t bytes) {
    clear_job job = {memory, bytes};
    idm_threads_run(cpu->threads, idm_ceil_div(bytes, TASK_BYTES), clear_part, &job);
}
