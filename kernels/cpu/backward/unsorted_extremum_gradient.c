/* The gradient of max and min over unsorted ids. It needs no sort: one pass counts the ties with
 * integer atomics, whose order cannot matter, and another writes the shares. */
#include "kernels/cpu/backward/bulk.h"
#include "kernels/cpu/backward/gradients.h"
#include "kernels/cpu/backward/prefetch.h"
#include "kernels/cpu/backward/ties.h"

enum { ROWS_AHEAD = 12 };

typedef struct unsorted_job {
    const idm_segment_gradient_args *args;
    int64_t tasks;
    uint32_t *ties; /* [segment][dim], and a vector more */
    bool counted;
} unsorted_job;

IDM_INLINE void count_entry(idm_dtype dtype, const idm_segment_gradient_args *args, int64_t entry,
                            int64_t id, uint32_t *ties) {
    const int64_t dim = args->rows.dim;
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        const idm_ivec tied =
            idm_vec_ties(idm_vec_read(dtype, args->rows.data, entry * dim + col, dim - col),
                         idm_vec_read(dtype, args->extrema, id * dim + col, dim - col));
        uint64_t lanes = idm_vec_nonzero_lanes(idm_vec_where(tied, idm_vec_splat(1)));
        lanes &= ((uint64_t)1 << idm_min(dim - col, IDM_LANES)) - 1;
        for (; lanes; lanes &= lanes - 1)
            __atomic_fetch_add(&ties[id * dim + col + idm_lowest_bit(lanes)], 1, __ATOMIC_RELAXED);
    }
}

IDM_INLINE void write_entry(idm_dtype dtype, const idm_segment_gradient_args *args, int64_t entry,
                            int64_t id, const uint32_t *ties) {
    typedef uint32_t counts __attribute__((vector_size(IDM_LANES * sizeof(uint32_t))));
    const int64_t dim = args->rows.dim;
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        const int64_t own = entry * dim + col, at = id * dim + col, width = dim - col;
        const idm_ivec tied = idm_vec_ties(idm_vec_read(dtype, args->rows.data, own, width),
                                           idm_vec_read(dtype, args->extrema, at, width));
        counts count;
        memcpy(&count, ties + at, sizeof count);
        const idm_vec share = idm_vec_read(dtype, args->gradient, at, width) /
                              __builtin_convertvector(count, idm_vec);
        idm_vec_write(dtype, args->out, own, idm_vec_where(tied, idm_vec_canonical(share)), width);
    }
}

IDM_INLINE void visit_range(idm_dtype dtype, const unsorted_job *job, int64_t begin, int64_t end) {
    const idm_segment_gradient_args args = *job->args;
    const int64_t dim = args.rows.dim, bytes = dim * idm_dtype_bytes(dtype);
    for (int64_t entry = begin; entry < end; entry++) {
        const int64_t later =
            idm_integer_at(args.segments.given, idm_min(entry + ROWS_AHEAD, end - 1));
        if (later >= 0) {
            idm_prefetch_start((const char *)args.extrema + later * bytes, bytes);
            idm_prefetch_start(job->ties + later * dim, dim * IDM_SIZE_OF(uint32_t));
            if (job->counted)
                idm_prefetch_start((const char *)args.gradient + later * bytes, bytes);
        }
        const int64_t id = idm_integer_at(args.segments.given, entry);
        if (id < 0 && job->counted) memset((char *)args.out + entry * bytes, 0, (size_t)bytes);
        if (id < 0) continue;
        if (job->counted)
            write_entry(dtype, &args, entry, id, job->ties);
        else
            count_entry(dtype, &args, entry, id, job->ties);
    }
}

static void visit_part(void *context, int64_t task, int worker) {
    (void)worker;
    const unsorted_job *job = context;
    const int64_t entries = job->args->segments.entries;
    IDM_WITH_DTYPE(job->args->rows.dtype, visit_range, job,
                   idm_part_start(entries, job->tasks, task),
                   idm_part_start(entries, job->tasks, task + 1));
}

int64_t IDM_ISA(idm_unsorted_extremum_gradient)(idm_backend *backend,
                                                const idm_segment_gradient_args *args,
                                                void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const int64_t bytes = idm_round_up(
        (args->segments.count * args->rows.dim + IDM_LANES) * IDM_SIZE_OF(uint32_t), IDM_LINE);
    if (idm_must_not_run(args, scratch)) return bytes;
    unsorted_job job = {args, idm_entry_tasks(cpu, args), scratch, false};
    idm_cpu_clear(cpu, job.ties, bytes);
    idm_threads_run(cpu->threads, job.tasks, visit_part, &job);
    job.counted = true;
    idm_threads_run(cpu->threads, job.tasks, visit_part, &job);
    return bytes;
}
