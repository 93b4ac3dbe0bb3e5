#include "kernels/cpu/forward/safe_entries.h"

enum { GRAIN = 8192 };

typedef struct part {
    int64_t first_segment; /* the first that starts among its entries or later */
    int64_t kept;          /* at first by this part, and then by those before it */
} part;

typedef struct filter_job {
    idm_segments from;
    bool is_double, tests_weights;
    int64_t tasks;
    part *parts;
    int64_t *offsets, *indices;
    void *weights;
} filter_job;

IDM_INLINE int64_t index_of(const filter_job *job, int64_t entry) {
    return job->from.indices.data ? idm_integer_at(job->from.indices, entry) : entry;
}

IDM_INLINE bool is_kept(const filter_job *job, int64_t entry) {
    const bool has_row = index_of(job, entry) >= 0;
    if (!job->tests_weights) return has_row;
    return has_row & (job->is_double ? ((const double *)job->from.weights)[entry] > 0.0
                                     : ((const float *)job->from.weights)[entry] > 0.0f);
}

static void count_kept(void *context, int64_t task, int worker) {
    (void)worker;
    const filter_job job = *(const filter_job *)context;
    const int64_t begin = idm_part_start(job.from.entries, job.tasks, task);
    const int64_t end = idm_part_start(job.from.entries, job.tasks, task + 1);
    int64_t kept = 0;
    for (int64_t entry = begin; entry < end; entry++) kept += is_kept(&job, entry);
    job.parts[task] = (part){idm_lower_bound(job.offsets, job.from.count + 1, begin), kept};
}

static void copy_kept(void *context, int64_t task, int worker) {
    (void)worker;
    const filter_job job = *(const filter_job *)context;
    const int64_t end = idm_part_start(job.from.entries, job.tasks, task + 1);
    const int64_t end_segment = job.parts[task + 1].first_segment;
    int64_t entry = idm_part_start(job.from.entries, job.tasks, task), kept = job.parts[task].kept;
    for (int64_t segment = job.parts[task].first_segment; segment <= end_segment; segment++) {
        for (const int64_t stop = segment < end_segment ? job.offsets[segment] : end; entry < stop;
             entry++) {
            if (!is_kept(&job, entry)) continue;
            if (job.from.weights && job.is_double)
                ((double *)job.weights)[kept] = ((const double *)job.from.weights)[entry];
            else if (job.from.weights)
                ((float *)job.weights)[kept] = ((const float *)job.from.weights)[entry];
            job.indices[kept++] = index_of(&job, entry);
        }
        if (segment < end_segment) job.offsets[segment] = kept;
    }
}

void idm_keep_safe_entries(const idm_cpu *cpu, const idm_segment_reduce_args *args,
                           int64_t *offsets, idm_scratch_allocator *allocator,
                           idm_segments *segments) {
    const int64_t entries = segments->entries;
    filter_job job = {.from = *segments,
                      .is_double = args->rows.dtype == IDM_FP64,
                      .tests_weights = segments->weights && args->reduction != IDM_SUM,
                      .tasks = idm_cpu_tasks(cpu, entries, GRAIN),
                      .offsets = offsets};
    job.parts = idm_scratch_take(allocator, job.tasks + 1, sizeof *job.parts);
    job.indices = idm_scratch_take(allocator, entries, sizeof *job.indices);
    job.weights = idm_scratch_take(allocator, segments->weights ? entries : 0,
                                   idm_dtype_bytes(idm_arithmetic_of(args->rows.dtype)));
    if (!allocator->memory) return;
    segments->kind = IDM_OFFSETS;
    segments->given = (idm_integers){offsets, IDM_INT64};
    segments->safe = false;

    idm_threads_run(cpu->threads, job.tasks, count_kept, &job);
    int64_t kept = 0;
    for (int64_t task = 0; task < job.tasks; task++) {
        const int64_t own = job.parts[task].kept;
        job.parts[task].kept = kept;
        kept += own;
    }
    if (kept == entries) return;
    job.parts[job.tasks].first_segment = segments->count + 1;
    idm_threads_run(cpu->threads, job.tasks, copy_kept, &job);
    segments->indices = (idm_integers){job.indices, IDM_INT64};
    if (segments->weights) segments->weights = job.weights;
    segments->entries = kept;
}
