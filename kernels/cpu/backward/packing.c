/* A task takes a range of samples, and writes one piece of each owner's bags. */
#include "kernels/cpu/backward/packing.h"

enum { GRAIN = 8192, GRAIN_FLOATS = 32768 };

typedef struct pack_job {
    const idm_pack_args *args;
    int64_t tasks;
} pack_job;

static void run_on_samples(idm_backend *backend, const idm_pack_args *args, int64_t work,
                           idm_task_fn *task) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    pack_job job = {args, idm_cpu_tasks(cpu, work, GRAIN)};
    idm_threads_run(cpu->threads, job.tasks, task, &job);
}

IDM_INLINE void copy_bag(const idm_pack_args *args, int64_t from, int64_t to, int64_t count) {
    if (count == 1) /* the usual case, and too short for a call */
        args->packed_ids[to] = args->ids[from];
    else if (count > 1)
        memcpy(args->packed_ids + to, args->ids + from, (size_t)count * sizeof(int64_t));
    for (int64_t i = 0; args->weights && i < count; i++)
        args->packed_weights[to + i] = args->weights[from + i];
}

IDM_INLINE void walk_bags(const pack_job *job, int64_t task, bool copies) {
    const idm_pack_args args = *job->args;
    const int64_t begin = idm_part_start(args.samples, job->tasks, task);
    const int64_t end = idm_part_start(args.samples, job->tasks, task + 1);
    for (int64_t owner = 0; owner < args.owners; owner++) {
        const int64_t first = args.owner_moves[owner], last = args.owner_moves[owner + 1];
        int64_t bag = args.samples * first + begin * (last - first);
        for (int64_t sample = begin; sample < end; sample++) {
            const int64_t *offsets = args.offsets + sample * args.features;
            for (int64_t m = first; m < last; m++, bag++) {
                const int64_t *bounds = offsets + args.moves[m].feature;
                if (copies)
                    copy_bag(&args, bounds[0], args.packed_offsets[bag], bounds[1] - bounds[0]);
                else
                    args.packed_lengths[bag] = (uint32_t)(bounds[1] - bounds[0]);
            }
        }
    }
}

static void write_lengths(void *context, int64_t task, int worker) {
    (void)worker;
    walk_bags(context, task, false);
}

static void write_ids(void *context, int64_t task, int worker) {
    (void)worker;
    walk_bags(context, task, true);
}

int64_t idm_cpu_pack_scratch(idm_backend *backend, const idm_pack_args *args) {
    (void)backend, (void)args;
    return 0;
}

void idm_cpu_count_bags(idm_backend *backend, const idm_pack_args *args, void *scratch) {
    const idm_offsets_args scan = {args->packed_lengths, args->samples * args->move_count,
                                   args->packed_offsets};
    run_on_samples(backend, args, scan.count, write_lengths);
    idm_cpu_offsets(backend, &scan, scratch);
    for (int64_t owner = 0; owner <= args->owners; owner++)
        args->owner_starts[owner] = args->packed_offsets[args->samples * args->owner_moves[owner]];
}

void idm_cpu_copy_bags(idm_backend *backend, const idm_pack_args *args) {
    run_on_samples(backend, args, args->samples * args->move_count + args->packed_count, write_ids);
}

typedef struct entries_job {
    const idm_entries_args *args;
    int64_t tasks;
} entries_job;

/* A task takes a range of the packed ids, so that long bags are shared out too. */
static void copy_entry_range(void *context, int64_t task, int worker) {
    (void)worker;
    const entries_job *job = context;
    const idm_entries_args args = *job->args;
    const int64_t *offsets = args.packed_offsets;
    const int64_t end = idm_part_start(args.packed_count, job->tasks, task + 1);
    int64_t entry = idm_part_start(args.packed_count, job->tasks, task);
    for (int64_t bag = idm_lower_bound(offsets + 1, args.samples * args.move_count, entry + 1);
         entry < end; bag++) {
        const int64_t count = idm_min(offsets[bag + 1], end) - entry;
        if (count == 0) continue;
        int64_t width = 0, runs = count;
        float *theirs = idm_callers_entries(&args, bag, &width) + (entry - offsets[bag]) * args.dim;
        float *ours = args.packed + entry * args.packed_stride;
        if (width == args.dim && width == args.packed_stride) width *= count, runs = 1;
        for (; runs > 0; runs--, theirs += args.dim, ours += args.packed_stride)
            memcpy(args.to_caller ? theirs : ours, args.to_caller ? ours : theirs,
                   (size_t)width * sizeof(float));
        entry += count;
    }
}

void idm_cpu_copy_entries(idm_backend *backend, const idm_entries_args *args) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    entries_job job = {args,
                       idm_cpu_tasks(cpu, args->packed_count * args->packed_stride, GRAIN_FLOATS)};
    if (args->packed_count > 0) idm_threads_run(cpu->threads, job.tasks, copy_entry_range, &job);
}

static void append_rows(idm_backend *backend, const idm_append *a) {
    const idm_move row = {.owner_width = a->width, .dim = a->width};
    const idm_repack_args args = {.moves = &row,
                                  .move_count = 1,
                                  .samples = a->count,
                                  .max_dim = a->width,
                                  .unit = 1,
                                  .packed = a->to,
                                  .matrix = (float *)a->from,
                                  .stride = a->stride,
                                  .to_packed = true};
    if (a->stride == a->width)
        backend->ops->copy(backend, a->to, a->from, a->count * a->width * IDM_SIZE_OF(float));
    else
        backend->ops->repack(backend, &args);
}

static void append_offsets(const idm_append a, const int64_t *from, int64_t *to) {
    const int64_t given = idm_min(a.last, a.count);
    for (int64_t i = 0; i < given; i++) to[i] = from[i] + a.shift;
    for (int64_t i = given; i < a.count; i++) to[i] = from[a.last] + a.shift;
}

static void append_leaves(const idm_append a, const uint32_t *from, uint32_t *to) {
    for (int64_t i = 0; i < a.count; i++) to[i] = (uint32_t)a.shift + (from ? from[i] : 0);
}

void idm_cpu_append(idm_backend *backend, const idm_append_args *args) {
    for (const idm_append *a = args->items; a < args->items + args->count; a++) {
        if (a->kind == IDM_APPEND_ROWS) append_rows(backend, a);
        if (a->kind == IDM_APPEND_OFFSETS) append_offsets(*a, a->from, a->to);
        if (a->kind == IDM_APPEND_LEAVES) append_leaves(*a, a->from, a->to);
    }
}
