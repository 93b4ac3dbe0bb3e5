/* The nondeterministic mode's dense gradient: clear the rows, then add every term by atomics. Short
 * types are summed in fp32 scratch, and rounded once. */
#include "kernels/cpu/atomic_add.h"
#include "kernels/cpu/backward/bulk.h"
#include "kernels/cpu/backward/entries.h"
#include "kernels/cpu/backward/gradients.h"
#include "kernels/cpu/backward/prefetch.h"

enum { LINES_AHEAD = 32, NARROW_VALUES = 1 << 16 };

typedef struct atomic_job {
    idm_entries entries;
    int64_t tasks;
    idm_real *sums;
} atomic_job;

IDM_INLINE void add_window(idm_dtype dtype, const atomic_job *job, const idm_entry_window *w,
                           int64_t dim) {
    const idm_integers indices = job->entries.args->segments.indices;
    const char *gradient = job->entries.args->gradient;
    const int64_t bytes = dim * IDM_SIZE_OF(idm_real), stride = dim * idm_dtype_bytes(dtype);
    const int64_t ahead = idm_ceil_div(LINES_AHEAD, idm_ceil_div(bytes, IDM_LINE));
    const int64_t first = w->first, count = w->count, last = w->end - 1;
    idm_real *sums = job->sums;
    for (int64_t i = 0; i < count; i++) {
        const idm_real *later =
            sums + idm_integer_at(indices, idm_min(first + i + ahead, last)) * dim;
        idm_real *sum = sums + idm_integer_at(indices, first + i) * dim;
        const char *vector = gradient + w->segments[i] * stride;
        if (dim == 1) {
            __builtin_prefetch(later, 1);
            idm_atomic_add(sum, w->factors[i] * idm_real_read(dtype, vector, 0));
        } else {
            idm_prefetch_start(later, bytes);
            idm_atomic_add_row(sum, w->factors[i], dtype, vector, dim);
        }
    }
}

static void add_part(void *context, int64_t task, int worker) {
    (void)worker;
    const atomic_job *job = context;
    const idm_rows *rows = &job->entries.args->rows;
    idm_entry_window w;
    for (idm_start_part(&w, &job->entries, job->tasks, task);
         IDM_ISA(idm_next_window)(&w, &job->entries);) {
        IDM_ISA(idm_list_factors)(&w, &job->entries);
        if (rows->dim == 1)
            IDM_WITH_DTYPE(rows->dtype, add_window, job, &w, 1);
        else
            IDM_WITH_DTYPE(rows->dtype, add_window, job, &w, rows->dim);
    }
}

static void narrow_part(void *context, int64_t task, int worker) {
    (void)worker;
    const atomic_job *job = context;
    const idm_segment_gradient_args *args = job->entries.args;
    const int64_t first = task * NARROW_VALUES;
    IDM_ISA(idm_row_narrow)
    (args->rows.dtype, job->sums + first, (uint16_t *)args->out + first,
     idm_min(args->segments.rows * args->rows.dim - first, NARROW_VALUES));
}

int64_t IDM_ISA(idm_atomic_gradient)(idm_backend *backend, const idm_segment_gradient_args *args,
                                     void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const bool is_short = args->rows.dtype != IDM_REAL;
    const int64_t values = args->segments.rows * args->rows.dim;
    idm_scratch_allocator allocator = {scratch, 0};
    atomic_job job = {.tasks = idm_entry_tasks(cpu, args)};
    IDM_ISA(idm_allocate_entries)(&job.entries, args, &allocator);
    job.sums = is_short ? idm_scratch_take(&allocator, values, sizeof(idm_real)) : args->out;
    if (idm_must_not_run(args, scratch)) return allocator.used;

    idm_cpu_clear(cpu, job.sums, values * IDM_SIZE_OF(idm_real));
    IDM_ISA(idm_total_weights)(cpu, &job.entries);
    idm_threads_run(cpu->threads, job.tasks, add_part, &job);
    if (is_short)
        idm_threads_run(cpu->threads, idm_ceil_div(values, NARROW_VALUES), narrow_part, &job);
    return allocator.used;
}
