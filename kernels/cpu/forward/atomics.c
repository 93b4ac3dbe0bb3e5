#include "kernels/cpu/forward/atomics.h"

#include "kernels/cpu/atomic_add.h"

enum { GRAIN_VALUES = 32768, CACHED_BYTES = 1 << 15, LINES_AHEAD = 24, LONG_BAG = 32, CHAINS = 4 };

/* An extremum that no entry has reached: a NaN, but not the canonical one. */
#define UNTOUCHED ((idm_real_int)-1)

IDM_INLINE idm_vec extremum_of(bool is_max, idm_vec seen, idm_vec x) {
    const idm_vec other = idm_vec_select((idm_ivec)seen == UNTOUCHED, x, seen);
    return idm_vec_canonical(is_max ? idm_vec_max(other, x) : idm_vec_min(other, x));
}

/* Most entries change nothing, and a plain read tells. */
IDM_INLINE void raise_value(bool is_max, idm_real *to, idm_real x) {
    idm_real seen, next;
    __atomic_load(to, &seen, __ATOMIC_RELAXED);
    if (is_max ? x < seen : x > seen) return;
    do next = extremum_of(is_max, idm_vec_splat(seen), idm_vec_splat(x))[0];
    while (idm_real_bits(next) != idm_real_bits(seen) &&
           !__atomic_compare_exchange(to, &seen, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

/* `to` is aligned for the swap, which fails if the read was torn. */
IDM_INLINE void raise_vector(bool is_max, idm_real *to, idm_vec x) {
    enum { SWAPS = IDM_LANES / IDM_ATOMIC_LANES, ALL = (1 << IDM_ATOMIC_LANES) - 1 };
    for (bool done = false; !done;) {
        const idm_vec seen = idm_vec_load(to);
        if (!idm_vec_any(~(is_max ? x < seen : x > seen))) return;
        const idm_vec next = extremum_of(is_max, seen, x);
        const uint64_t changed = idm_vec_nonzero_lanes((idm_vec)((idm_ivec)next != (idm_ivec)seen));
        idm_atomic_words before[SWAPS], after[SWAPS];
        memcpy(before, &seen, sizeof seen);
        memcpy(after, &next, sizeof next);
        done = true;
        for (uint64_t rest = changed; rest;) {
            const int64_t part = idm_lowest_bit(rest) / IDM_ATOMIC_LANES;
            done &=
                idm_swap_words((void *)(to + part * IDM_ATOMIC_LANES), before[part], after[part]);
            rest &= ~((uint64_t)ALL << part * IDM_ATOMIC_LANES);
        }
    }
}

IDM_INLINE void raise_row(bool is_max, idm_real *to, idm_dtype dtype, const void *row,
                          int64_t dim) {
    int64_t col = 0;
    for (; col < dim && (uintptr_t)(to + col) % IDM_ATOMIC_BYTES != 0; col++)
        raise_value(is_max, to + col, idm_real_read(dtype, row, col));
    for (; col + IDM_LANES <= dim; col += IDM_LANES)
        raise_vector(is_max, to + col, idm_vec_read(dtype, row, col, IDM_LANES));
    for (; col < dim; col++) raise_value(is_max, to + col, idm_real_read(dtype, row, col));
}

void IDM_ISA(idm_merge_atomically)(const idm_format *format, idm_real *total,
                                   const idm_real *partial) {
    if (idm_step_of(format->reduction, false) == IDM_LEAST)
        raise_row(format->reduction == IDM_MAX, total, IDM_REAL, partial, format->dim);
    else
        idm_atomic_add_row(total, 1, IDM_REAL, partial, format->dim + 1);
}

IDM_INLINE void sum_across_lanes(bool weighted, const idm_column_bags *bags) {
    const idm_real *values = bags->values, *weights = bags->weights;
    for (int64_t bag = 0; bag < bags->count; bag++) {
        const int64_t end = bags->offsets[bag + 1];
        int64_t at = bags->offsets[bag];
        idm_vec sums[CHAINS] = {0};
        while (at + (int64_t)CHAINS * IDM_LANES <= end) {
            IDM_UNROLL
            for (int c = 0; c < CHAINS; c++, at += IDM_LANES) {
                if (c * IDM_SIZE_OF(idm_vec) % IDM_LINE == 0)
                    __builtin_prefetch(values + at + IDM_WINDOW);
                const idm_vec x = idm_vec_load(values + at);
                sums[c] =
                    weighted ? idm_vec_fma(idm_vec_load(weights + at), x, sums[c]) : sums[c] + x;
            }
        }
        idm_vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (; at < end; at += IDM_LANES) {
            const idm_vec x = idm_vec_load_first(values + at, end - at);
            sum += weighted ? idm_vec_load_first(weights + at, end - at) * x : x;
        }
        for (int lanes = IDM_LANES; lanes > 1; lanes /= 2) sum = idm_vec_pair_sums(sum, sum);
        bags->results[bag] = sum[0];
    }
}

/* Freedom of order gains nothing on short bags. */
void IDM_ISA(idm_fold_column_in_any_order)(idm_reduction reduction, const idm_column_bags *bags) {
    if (idm_step_of(reduction, false) != IDM_ADD ||
        bags->offsets[bags->count] < LONG_BAG * bags->count)
        IDM_ISA(idm_fold_column)(reduction, bags);
    else if (bags->weights)
        sum_across_lanes(true, bags);
    else
        sum_across_lanes(false, bags);
}

typedef struct scatter_job {
    const idm_segment_reduce_args *args;
    bool is_extremum;
    int64_t tasks;
    idm_real *totals; /* the output, unless its type is short */
    uint32_t *counts; /* for a divisor; or NULL */
    atomic_bool failed;
} scatter_job;

static void clear_part(void *context, int64_t task, int worker) {
    (void)worker;
    const scatter_job *job = context;
    const int64_t count = job->args->segments.count, dim = job->args->rows.dim;
    const int64_t first = idm_part_start(count, job->tasks, task);
    const int64_t rows = idm_part_start(count, job->tasks, task + 1) - first;
    if (rows == 0) return;
    memset(job->totals + first * dim, job->is_extremum ? 0xff : 0,
           (size_t)(rows * dim) * sizeof(idm_real));
    if (job->counts) memset(job->counts + first, 0, (size_t)rows * sizeof *job->counts);
}

/* `reduction` is sum, max or min. */
IDM_SPECIALISED void scatter_entries(const scatter_job *job, idm_reduction reduction,
                                     idm_dtype dtype, idm_integers ids, int64_t dim, int64_t from,
                                     int64_t to) {
    const char *data = job->args->rows.data;
    idm_real *totals = job->totals;
    uint32_t *counts = job->counts;
    const int64_t bytes = dim * IDM_SIZE_OF(idm_real), stride = dim * idm_dtype_bytes(dtype);
    const int64_t ahead = idm_ceil_div(LINES_AHEAD, idm_ceil_div(bytes, IDM_LINE));
    const uint64_t count = (uint64_t)job->args->segments.count;
    const int64_t last_prefetch =
        (int64_t)count * bytes > CACHED_BYTES ? job->args->segments.entries - ahead : 0;
    for (int64_t i = from; i < to; i++) {
        const int64_t id = idm_integer_at(ids, i);
        if (i < last_prefetch) {
            const int64_t later = idm_integer_at(ids, i + ahead);
            for (int64_t at = 0; (uint64_t)later < count && at < idm_min(bytes, 1024);
                 at += IDM_LINE)
                __builtin_prefetch((char *)totals + later * bytes + at, 1);
        }
        if (id < 0) continue;
        if (reduction == IDM_SUM && counts) __atomic_fetch_add(&counts[id], 1, __ATOMIC_RELAXED);
        if (reduction == IDM_SUM && dim == 1)
            idm_atomic_add(totals + id, idm_real_read(dtype, data, i));
        else if (reduction == IDM_SUM)
            idm_atomic_add_row(totals + id * dim, 1, dtype, data + i * stride, dim);
        else if (dim == 1)
            raise_value(reduction == IDM_MAX, totals + id, idm_real_read(dtype, data, i));
        else
            raise_row(reduction == IDM_MAX, totals + id * dim, dtype, data + i * stride, dim);
    }
}

IDM_INLINE void scatter_as(const scatter_job *job, idm_reduction reduction, int64_t from,
                           int64_t to) {
    const idm_rows *rows = &job->args->rows;
    const idm_integers ids = job->args->segments.given;
    if (rows->dtype != IDM_REAL)
        scatter_entries(job, reduction, rows->dtype, ids, rows->dim, from, to);
    else if (rows->dim > 1)
        scatter_entries(job, reduction, IDM_REAL, ids, rows->dim, from, to);
    else if (ids.type == IDM_INT32)
        scatter_entries(job, reduction, IDM_REAL, (idm_integers){ids.data, IDM_INT32}, 1, from, to);
    else
        scatter_entries(job, reduction, IDM_REAL, (idm_integers){ids.data, IDM_INT64}, 1, from, to);
}

static void scatter_part(void *context, int64_t task, int worker) {
    (void)worker;
    scatter_job *job = context;
    const idm_segments *s = &job->args->segments;
    const int64_t end = idm_part_start(s->entries, job->tasks, task + 1);
    for (int64_t at = idm_part_start(s->entries, job->tasks, task); at < end; at += IDM_WINDOW) {
        const int64_t stop = idm_min(at + IDM_WINDOW, end);
        if (!IDM_ISA_FP32(idm_given_valid)(s, at, stop))
            atomic_store(&job->failed, true);
        else if (!job->is_extremum)
            scatter_as(job, IDM_SUM, at, stop);
        else if (job->args->reduction == IDM_MAX)
            scatter_as(job, IDM_MAX, at, stop);
        else
            scatter_as(job, IDM_MIN, at, stop);
    }
}

static void finish_part(void *context, int64_t task, int worker) {
    (void)worker;
    const scatter_job job = *(const scatter_job *)context;
    const idm_segment_reduce_args args = *job.args;
    const int64_t dim = args.rows.dim, first = idm_part_start(args.segments.count, job.tasks, task);
    const int64_t end = idm_part_start(args.segments.count, job.tasks, task + 1);
    for (int64_t s = first; job.counts && s < end; s++) {
        const idm_real divisor = idm_real_divisor(args.reduction, NULL, job.counts[s]);
        for (int64_t at = s * dim; at < (s + 1) * dim; at++)
            job.totals[at] = idm_real_divide(job.totals[at], divisor);
    }
    for (int64_t at = first * dim; at < end * dim; at += IDM_LANES) {
        const idm_vec total = idm_vec_load_first(job.totals + at, end * dim - at);
        const idm_ivec is_empty = (idm_ivec)total == UNTOUCHED;
        if (args.out != job.totals || idm_vec_any(is_empty))
            idm_vec_write(args.rows.dtype, args.out, at,
                          idm_vec_select(is_empty, idm_vec_splat((idm_real)args.empty), total),
                          end * dim - at);
    }
}

bool IDM_ISA(idm_scatter_atomically)(const idm_cpu *cpu, const idm_segment_reduce_args *args,
                                     idm_scratch_allocator *allocator) {
    const int64_t count = args->segments.count, dim = args->rows.dim;
    const bool is_short = args->rows.dtype != IDM_REAL;
    scatter_job job = {.args = args,
                       .is_extremum = idm_step_of(args->reduction, false) == IDM_LEAST,
                       .totals = is_short
                                     ? idm_scratch_take(allocator, count * dim, sizeof(idm_real))
                                     : args->out};
    if (idm_divides(args->reduction))
        job.counts = idm_scratch_take(allocator, count, sizeof *job.counts);
    if (!allocator->memory) return true;
    const int64_t output_tasks = job.tasks = idm_cpu_tasks(cpu, count * dim, GRAIN_VALUES);
    idm_threads_run(cpu->threads, job.tasks, clear_part, &job);
    job.tasks = idm_cpu_tasks(cpu, args->segments.entries * dim, GRAIN_VALUES / 4);
    idm_threads_run(cpu->threads, job.tasks, scatter_part, &job);
    job.tasks = output_tasks;
    if (is_short || job.counts || job.is_extremum)
        idm_threads_run(cpu->threads, job.tasks, finish_part, &job);
    return !job.failed;
}
