/* The rows that other ranks asked for. */
#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/rows.h"

enum { ROWS_AHEAD = 16, GRAIN_FLOATS = 16384 };

typedef struct gather_job {
    const idm_gather_args *args;
    int64_t tasks;
} gather_job;

IDM_INLINE const idm_shard *shard_at(const idm_gather_args *args, int64_t i) {
    return &args->shards.items[idm_key_shard(&args->layout, args->keys[i])];
}

IDM_INLINE const char *row_at(const idm_gather_args *args, const idm_shard *shard, int64_t i) {
    return (const char *)shard->weights +
           idm_key_row(&args->layout, args->keys[i]) * shard->dim * idm_dtype_bytes(shard->dtype);
}

static void gather_rows(void *context, int64_t task, int worker) {
    (void)worker;
    const gather_job *job = context;
    const idm_gather_args args = *job->args;
    const int64_t end = idm_part_start(args.count, job->tasks, task + 1);
    for (int64_t i = idm_part_start(args.count, job->tasks, task); i < end; i++) {
        const int64_t later = idm_min(i + ROWS_AHEAD, end - 1);
        const idm_shard *shard = shard_at(&args, later);
        idm_prefetch_bytes(row_at(&args, shard, later), shard->dim * idm_dtype_bytes(shard->dtype));
        shard = shard_at(&args, i);
        float *out = args.out + i * args.shards.max_dim;
        IDM_ISA(idm_row_widen)(shard->dtype, row_at(&args, shard, i), out, shard->dim);
    }
}

void IDM_ISA(idm_gather)(idm_backend *backend, const idm_gather_args *args) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    gather_job job = {args, idm_cpu_tasks(cpu, args->count * args->shards.max_dim, GRAIN_FLOATS)};
    idm_threads_run(cpu->threads, job.tasks, gather_rows, &job);
}
