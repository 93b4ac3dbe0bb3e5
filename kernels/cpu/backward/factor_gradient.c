/* The gradient of the weights: a dot per entry, and for mean and sqrtn a pass for the divisor. */
#include "kernels/cpu/backward/gradients.h"
#include "kernels/cpu/backward/prefetch.h"
#include "kernels/cpu/backward/segment_folds.h"
#include "kernels/cpu/rows.h"

enum { ROWS_AHEAD = 12 };

typedef struct factor_job {
    idm_entries entries;
    int64_t tasks;
    idm_real *weighted_dots; /* by segment: the fold of weight * dot */
} factor_job;

static void write_dots(void *context, int64_t task, int worker) {
    (void)worker;
    const factor_job *job = context;
    const idm_segment_gradient_args args = *job->entries.args;
    const idm_integers indices = args.segments.indices;
    const idm_dtype dtype = args.rows.dtype;
    const int64_t dim = args.rows.dim, stride = dim * idm_dtype_bytes(dtype);
    const char *data = args.rows.data, *gradient = args.gradient;
    idm_real *out = args.out;
    idm_entry_window w;
    for (idm_start_part(&w, &job->entries, job->tasks, task);
         IDM_ISA(idm_next_window)(&w, &job->entries);)
        for (int64_t i = 0, entry = w.first; i < w.count; i++, entry++) {
            if (indices.data && entry + ROWS_AHEAD < w.end)
                idm_prefetch_start(data + idm_integer_at(indices, entry + ROWS_AHEAD) * stride,
                                   stride);
            const char *x = data + (indices.data ? idm_integer_at(indices, entry) : entry) * stride;
            const char *g = gradient + w.segments[i] * stride;
            out[entry] =
                dim == 1 ? idm_real_end_sum(idm_real_read(dtype, x, 0) * idm_real_read(dtype, g, 0))
                         : IDM_ISA(idm_row_dot)(dtype, x, dtype, g, dim);
        }
}

static void through_divisors(void *context, int64_t task, int worker) {
    (void)worker;
    const factor_job *job = context;
    const idm_segment_gradient_args args = *job->entries.args;
    const idm_real *weights = args.segments.weights;
    const int64_t begin = idm_part_start(args.segments.entries, job->tasks, task);
    const int64_t end = idm_part_start(args.segments.entries, job->tasks, task + 1);
    idm_real *out = args.out;
    for (int64_t s = idm_segment_of(&args, begin), entry = begin; entry < end; s++) {
        const int64_t stop = idm_min(args.offsets[s + 1], end);
        if (entry == stop) continue;
        const bool root = args.reduction == IDM_SQRTN;
        const idm_real divisor = idm_segment_divisor(&job->entries, s);
        const idm_real result = job->weighted_dots[s] / divisor;
        const idm_real pull = root ? result / divisor : result;
        for (; entry < stop; entry++) {
            const idm_real rest = root && weights ? idm_real_fma(-weights[entry], pull, out[entry])
                                                  : out[entry] - pull;
            out[entry] = idm_real_divide(rest, divisor);
        }
    }
}

int64_t IDM_ISA(idm_factor_gradient)(idm_backend *backend, const idm_segment_gradient_args *args,
                                     void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const bool divides = idm_divides(args->reduction);
    idm_scratch_allocator allocator = {scratch, 0};
    factor_job job = {.tasks = idm_entry_tasks(cpu, args)};
    IDM_ISA(idm_allocate_entries)(&job.entries, args, &allocator);
    job.weighted_dots =
        idm_scratch_take(&allocator, divides ? args->segments.count : 0, sizeof(idm_real));
    if (idm_must_not_run(args, scratch) || args->segments.entries == 0) return allocator.used;

    idm_threads_run(cpu->threads, job.tasks, write_dots, &job);
    if (!divides) return allocator.used;
    IDM_ISA(idm_total_weights)(cpu, &job.entries);
    IDM_ISA(idm_fold_segments)
    (cpu, &job.entries, args->out, args->segments.weights, job.weighted_dots);
    idm_threads_run(cpu->threads, job.tasks, through_divisors, &job);
    return allocator.used;
}
