/* The gradient of max and min over sorted segments. Tasks take equal ranges of entries. Where a
 * segment crosses a range's edge, each task first only counts its own ties. */
#include "kernels/cpu/backward/entries.h"
#include "kernels/cpu/backward/gradients.h"
#include "kernels/cpu/backward/ties.h"

enum { MIN_TASK_ENTRIES = 64, MAX_TASK_ENTRIES = 1 << 30 };

typedef struct extremum_job {
    const idm_segment_gradient_args *args;
    int64_t tasks, width;
    idm_real_int
        *edge_ties; /* [task][2][width], for the segments that begin before it, and in it */
    idm_real *ties; /* [worker][width] */
} extremum_job;

static int64_t start_of(const extremum_job *job, int64_t task) {
    return idm_part_start(job->args->segments.entries, job->tasks, task);
}

static idm_real_int *edge_of(const extremum_job *job, int64_t task, int64_t segment) {
    const bool begins_here = job->args->offsets[segment] >= start_of(job, task);
    return job->edge_ties + (2 * task + begins_here) * job->width;
}

/* The segment's entries from `begin` to `end`, which may be none. */
IDM_INLINE idm_tied_rows rows_of(const idm_segment_gradient_args *args, int64_t segment,
                                 int64_t begin, int64_t end) {
    const int64_t dim = args->rows.dim, bytes = dim * idm_dtype_bytes(args->rows.dtype);
    const int64_t first = idm_max(args->offsets[segment], begin);
    return (idm_tied_rows){.dtype = args->rows.dtype,
                           .data = (const char *)args->rows.data + first * bytes,
                           .out = (char *)args->out + first * bytes,
                           .count = idm_min(args->offsets[segment + 1], end) - first,
                           .dim = dim,
                           .stride = dim,
                           .extremes = (const char *)args->extrema + segment * bytes,
                           .gradient = (const char *)args->gradient + segment * bytes};
}

IDM_INLINE bool crosses(const int64_t *offsets, int64_t segment, int64_t begin, int64_t end) {
    return offsets[segment] < begin || offsets[segment + 1] > end;
}

/* A segment of scalars that fits in a vector, with no branch on its length. The zeros that it
 * writes past its end fall on entries that come later. */
IDM_INLINE void share_in_vector(const idm_segment_gradient_args *args, int64_t segment,
                                int64_t first, int64_t count) {
    static const idm_real_int numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const idm_dtype dtype = args->rows.dtype;
    idm_ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    const idm_ivec tied = (lanes < (idm_real_int)count) &
                          idm_vec_ties(idm_vec_read(dtype, args->rows.data, first, IDM_LANES),
                                       idm_vec_splat(idm_real_read(dtype, args->extrema, segment)));
    const int ties =
        __builtin_popcountll(idm_vec_nonzero_lanes(idm_vec_where(tied, idm_vec_splat(1))));
    const idm_real share = idm_real_read(dtype, args->gradient, segment) / (idm_real)ties;
    idm_vec_write(dtype, args->out, first,
                  idm_vec_where(tied, idm_vec_canonical(idm_vec_splat(share))), IDM_LANES);
}

static void share_range(void *context, int64_t task, int worker) {
    const extremum_job *job = context;
    const idm_segment_gradient_args args = *job->args;
    const int64_t begin = start_of(job, task), end = start_of(job, task + 1);
    for (int64_t s = idm_segment_of(&args, begin); args.offsets[s] < end; s++) {
        const int64_t first = args.offsets[s], count = args.offsets[s + 1] - first;
        if (args.rows.dim == 1 && count <= IDM_LANES && first >= begin &&
            first + IDM_LANES <= end) {
            share_in_vector(&args, s, first, count);
            continue;
        }
        const idm_tied_rows rows = rows_of(&args, s, begin, end);
        if (crosses(args.offsets, s, begin, end))
            IDM_ISA(idm_count_ties)(&rows, edge_of(job, task, s));
        else if (rows.count > 0)
            IDM_ISA(idm_share_among_ties)(&rows, job->ties + worker * job->width);
    }
}

static void share_edge(const extremum_job *job, int64_t task, int64_t segment, idm_real *ties) {
    const int64_t *offsets = job->args->offsets;
    const int64_t begin = start_of(job, task), end = start_of(job, task + 1);
    if (!crosses(offsets, segment, begin, end)) return;
    int64_t low = task, high = task + 1;
    while (start_of(job, low) > offsets[segment]) low--;
    while (start_of(job, high) < offsets[segment + 1]) high++;
    const idm_real_int *first = edge_of(job, low, segment);
    for (int64_t col = 0; col < job->args->rows.dim; col++) {
        int64_t total = first[col];
        for (int64_t t = low + 1; t < high; t++) total += job->edge_ties[2 * t * job->width + col];
        ties[col] = (idm_real)total;
    }
    const idm_tied_rows rows = rows_of(job->args, segment, begin, end);
    IDM_ISA(idm_write_shares)(&rows, ties);
}

static void share_edges(void *context, int64_t task, int worker) {
    const extremum_job *job = context;
    const int64_t first = idm_segment_of(job->args, start_of(job, task));
    const int64_t last = idm_segment_of(job->args, start_of(job, task + 1) - 1);
    share_edge(job, task, first, job->ties + worker * job->width);
    if (last != first) share_edge(job, task, last, job->ties + worker * job->width);
}

int64_t IDM_ISA(idm_extremum_gradient)(idm_backend *backend, const idm_segment_gradient_args *args,
                                       void *scratch) {
    if (args->segments.kind == IDM_UNSORTED_IDS)
        return IDM_ISA(idm_unsorted_extremum_gradient)(backend, args, scratch);
    const idm_cpu *cpu = idm_cpu_of(backend);
    const int64_t entries = args->segments.entries;
    extremum_job job = {.args = args,
                        .tasks =
                            idm_max(idm_min(idm_entry_tasks(cpu, args), entries / MIN_TASK_ENTRIES),
                                    idm_ceil_div(entries, MAX_TASK_ENTRIES))};
    if (entries > IDM_FEW_TIED_ROWS) job.width = idm_round_up(args->rows.dim, IDM_LINE_FLOATS);
    idm_scratch_allocator allocator = {scratch, 0};
    job.edge_ties = idm_scratch_take(&allocator, job.tasks > 1 ? 2 * job.tasks * job.width : 0,
                                     sizeof(idm_real_int));
    job.ties = idm_scratch_take(&allocator, (job.tasks > 1 ? cpu->workers : 1) * job.width,
                                sizeof(idm_real));
    if (idm_must_not_run(args, scratch)) return allocator.used;

    idm_threads_run(cpu->threads, job.tasks, share_range, &job);
    if (job.tasks > 1) idm_threads_run(cpu->threads, job.tasks, share_edges, &job);
    return allocator.used;
}
