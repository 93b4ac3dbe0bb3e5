/* Pooling with a vector for each id. A task takes a range of the ids. It lists the addresses of a
 * window of them first, so that it can prefetch across bags and tables. */
#include "kernels/cpu/bypass.h"
#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/rows.h"

enum { WINDOW = 256, ROWS_AHEAD = 8, GRAIN_FLOATS = 16384 };

typedef struct each_id_job {
    const idm_pool_args *args;
    int64_t tasks;
    bool bypasses; /* the output is large, and its vectors are whole lines */
} each_id_job;

typedef struct row_copy {
    const idm_shard *shard;
    int64_t id;
    const void *row;
    float *out;
} row_copy;

IDM_INLINE void write_row(idm_dtype dtype, const row_copy *copy, bool bypasses) {
    const idm_shard *shard = copy->shard;
    const void *row = copy->row;
    float *out = copy->out;
    const int64_t dim = shard->dim;
    idm_vec scale = idm_vec_splat(1.0f);
    if (shard->max_norm != 0.0f)
        scale = idm_vec_splat(
            idm_norm_scale(shard->squares ? shard->squares[copy->id]
                                          : IDM_ISA(idm_row_dot)(dtype, row, dtype, row, dim),
                           shard->max_norm));
    int64_t col = 0;
    for (; bypasses && col < dim; col += IDM_LANES)
        idm_vec_bypass(out + col,
                       idm_vec_end_sum(scale * idm_vec_read(dtype, row, col, IDM_LANES)));
    for (; col + IDM_LANES <= dim; col += IDM_LANES)
        idm_vec_store(out + col, idm_vec_end_sum(scale * idm_vec_read(dtype, row, col, IDM_LANES)));
    if (col < dim)
        idm_vec_store_first(out + col,
                            idm_vec_end_sum(scale * idm_vec_read(dtype, row, col, dim - col)),
                            dim - col);
}

static void write_rows(const idm_pool_args *args, const row_copy *copies, int64_t count,
                       bool bypasses) {
    for (int64_t i = -ROWS_AHEAD; i < count; i++) {
        if (i + ROWS_AHEAD < count) {
            const row_copy *later = &copies[i + ROWS_AHEAD];
            const idm_dtype dtype = args->fetched ? IDM_FP32 : later->shard->dtype;
            idm_prefetch_bytes(later->row, later->shard->dim * idm_dtype_bytes(dtype));
            if (!bypasses) idm_prefetch_floats(later->out, later->shard->dim);
        }
        if (i >= 0)
            IDM_WITH_DTYPE(args->fetched ? IDM_FP32 : copies[i].shard->dtype, write_row, &copies[i],
                           bypasses);
    }
}

static void pool_range(void *context, int64_t task, int worker) {
    (void)worker;
    const each_id_job *job = context;
    const idm_pool_args args = *job->args;
    const idm_bags *bags = &args.bags;
    /* The lengths from a rank whose GPU has failed are zeros, and leave ids in no bag. */
    const int64_t ids = bags->offsets[bags->samples * bags->slot_count];
    const int64_t end = idm_part_start(ids, job->tasks, task + 1);
    int64_t entry = idm_part_start(ids, job->tasks, task), listed = 0;
    int64_t bag = idm_lower_bound(bags->offsets + 1, bags->samples * bags->slot_count, entry + 1);
    int64_t sample = bag / bags->slot_count, index = bag % bags->slot_count;
    row_copy copies[WINDOW];
    for (; entry < end; bag++) {
        const idm_slot *slot = &bags->slots[index];
        const idm_shard *shard = &args.shards.items[slot->shard];
        const int64_t first = bags->offsets[bag], stop = idm_min(bags->offsets[bag + 1], end);
        const int64_t shift = idm_bag_vector(bags, slot, sample, first) - first;
        for (; entry < stop; entry++) {
            const int64_t id = bags->ids[entry];
            copies[listed++] = (row_copy){shard, id,
                                          args.fetched ? args.fetched + id * args.shards.max_dim
                                                       : idm_shard_row(shard, id),
                                          args.out + (entry + shift) * args.out_stride};
            if (listed < WINDOW) continue;
            write_rows(&args, copies, listed, job->bypasses);
            listed = 0;
        }
        if (++index == bags->slot_count) index = 0, sample++;
    }
    write_rows(&args, copies, listed, job->bypasses);
    if (job->bypasses) idm_end_bypass();
}

void IDM_ISA(idm_pool_each_id)(const idm_cpu *cpu, const idm_pool_args *args) {
    const int64_t floats = args->bags.id_count * args->shards.max_dim;
    each_id_job job = {args, idm_cpu_tasks(cpu, floats, GRAIN_FLOATS),
                       IDM_CAN_BYPASS && floats * IDM_SIZE_OF(float) >= IDM_BYPASS_BYTES &&
                           (uintptr_t)args->out % IDM_LINE == 0 &&
                           (args->shards.unit | args->out_stride) % IDM_LINE_FLOATS == 0};
    idm_threads_run(cpu->threads, job.tasks, pool_range, &job);
}
