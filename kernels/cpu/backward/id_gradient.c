/* The gradient of the tables' per-id weights. Tasks take ranges of bags. */
#include "kernels/common/id_gradient.h"
#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/backward/prefetch.h"
#include "kernels/cpu/rows.h"

enum { GRAIN = 1024, ROWS_AHEAD = 8 };

typedef struct id_job {
    const void *args;
    int64_t tasks;
} id_job;

static void write_bag_dots(const idm_id_dots_args *args, int64_t bag) {
    const idm_pool_args *pooled = &args->pooled;
    const idm_bags *bags = &pooled->bags;
    const idm_slot slot = bags->slots[bag % bags->slot_count];
    if (!slot.weighted) return;
    const idm_shard *shard = &pooled->shards.items[slot.shard];
    const idm_sources *sources = &args->sources;
    const int64_t dim = shard->dim, end = bags->offsets[bag + 1];
    const idm_dtype dtype = pooled->fetched ? IDM_FP32 : shard->dtype;
    const char *table = pooled->fetched ? (const void *)pooled->fetched : shard->weights;
    const int64_t stride =
        (pooled->fetched ? pooled->shards.max_dim : dim) * idm_dtype_bytes(dtype);
    for (int64_t entry = bags->offsets[bag]; entry < end; entry++) {
        if (entry + ROWS_AHEAD < end)
            idm_prefetch_start(table + bags->ids[entry + ROWS_AHEAD] * stride, stride);
        const void *row = table + bags->ids[entry] * stride;
        const int64_t at =
            bags->any_max
                ? idm_spread_source(bags, slot.pooling == IDM_MAX, bag, entry) * sources->unit
                : bag / bags->slot_count * sources->per_sample * sources->unit + slot.column;
        idm_id_dot result = {IDM_ISA(idm_row_dot)(dtype, row, IDM_FP32, sources->data + at, dim),
                             1.0f};
        if (shard->max_norm != 0.0f)
            result.scale =
                idm_norm_scale(shard->squares ? shard->squares[bags->ids[entry]]
                                              : IDM_ISA(idm_row_dot)(dtype, row, dtype, row, dim),
                               shard->max_norm);
        args->out[entry] = result;
    }
}

static void write_dots(void *context, int64_t task, int worker) {
    (void)worker;
    const id_job *job = context;
    const idm_id_dots_args *args = job->args;
    const int64_t end = idm_cpu_first_bag(&args->pooled.bags, job->tasks, task + 1);
    for (int64_t bag = idm_cpu_first_bag(&args->pooled.bags, job->tasks, task); bag < end; bag++)
        write_bag_dots(args, bag);
}

void IDM_ISA(idm_id_dots)(idm_backend *backend, const idm_id_dots_args *args) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    id_job job = {args, idm_cpu_tasks(cpu, args->pooled.bags.id_count, GRAIN)};
    if (args->pooled.bags.id_count > 0) idm_threads_run(cpu->threads, job.tasks, write_dots, &job);
}

static void write_gradients(void *context, int64_t task, int worker) {
    (void)worker;
    const id_job *job = context;
    const idm_id_gradient_args *args = job->args;
    const int64_t bags = args->packed.samples * args->feature_count;
    const int64_t end = idm_part_start(bags, job->tasks, task + 1);
    for (int64_t bag = idm_part_start(bags, job->tasks, task); bag < end; bag++)
        idm_write_bag_id_gradient(args, bag);
}

void IDM_ISA(idm_id_gradient)(idm_backend *backend, const idm_id_gradient_args *args) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    id_job job = {args, idm_cpu_tasks(cpu, args->packed.samples * args->feature_count, GRAIN)};
    idm_threads_run(cpu->threads, job.tasks, write_gradients, &job);
}
