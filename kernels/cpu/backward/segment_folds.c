/* Tasks take equal ranges of entries, and fold the segments and parts that start in theirs. */
#include "kernels/cpu/backward/segment_folds.h"

typedef struct fold_job {
    const idm_segment_gradient_args *args;
    const idm_real *a, *b;
    idm_real *parts, *out;
    int64_t tasks;
} fold_job;

/* Within one part's length, at most a segment's first part and some later part can start. */
static idm_real *part_at(const fold_job *job, int64_t segment_start, int64_t start) {
    return &job->parts[start / IDM_FOLD_PART * 2 + (start == segment_start)];
}

static void fold_range(void *context, int64_t task, int worker) {
    (void)worker;
    const fold_job *job = context;
    const int64_t *offsets = job->args->offsets;
    const int64_t begin = idm_part_start(job->args->segments.entries, job->tasks, task);
    const int64_t end = idm_part_start(job->args->segments.entries, job->tasks, task + 1);
    for (int64_t s = idm_segment_of(job->args, begin); offsets[s] < end; s++) {
        const int64_t first = offsets[s], stop = offsets[s + 1];
        for (int64_t at = first + idm_round_up(idm_max(begin - first, 0), IDM_FOLD_PART);
             at < idm_min(stop, end); at += IDM_FOLD_PART) {
            idm_real *to = stop - first > IDM_FOLD_PART ? part_at(job, first, at) : &job->out[s];
            *to = idm_real_fold(job->a + at, job->b ? job->b + at : NULL,
                                idm_min(stop - at, IDM_FOLD_PART));
        }
    }
}

static void join_parts(const fold_job *job, int64_t segment) {
    const int64_t first = job->args->offsets[segment];
    const int64_t count = idm_ceil_div(job->args->offsets[segment + 1] - first, IDM_FOLD_PART);
    if (count < 2) return;
    idm_real_tree tree;
    tree.parked = 0;
    idm_real sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum = idm_real_tree_add(&tree, *part_at(job, first, first + i * IDM_FOLD_PART),
                                idm_level_in_sequence(i, count));
    job->out[segment] = idm_real_end_sum(sum);
}

void IDM_ISA(idm_fold_segments)(const idm_cpu *cpu, const idm_entries *entries, const idm_real *a,
                                const idm_real *b, idm_real *out) {
    const idm_segment_gradient_args *args = entries->args;
    const int64_t total = args->segments.entries;
    fold_job job = {args, a, b, entries->fold_parts, out, idm_cpu_tasks(cpu, total, IDM_FOLD_PART)};
    idm_threads_run(cpu->threads, job.tasks, fold_range, &job);
    /* Every long segment holds a multiple of the part's length. */
    for (int64_t at = 0; at < total;) {
        const int64_t segment = idm_segment_of(args, at);
        join_parts(&job, segment);
        at = idm_round_up(args->offsets[segment + 1], IDM_FOLD_PART);
    }
}
