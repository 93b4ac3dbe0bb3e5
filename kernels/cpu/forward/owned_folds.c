/* A task owns a range of segments, and meets their entries in input order. A segment's cell holds
 * its open run. Full runs go to a log, and their trees are taken at the end.
 *
 * While the cells fit the cache, every task reads all ids and picks out its own. Otherwise one pass
 * of the sort partitions the entries into ranges whose cells do. */
#include <stdatomic.h>

#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/forward/id_lists.h"
#include "kernels/cpu/forward/sort_ids.h"
#include "kernels/cpu/forward/streaming.h"

/* Many threads do better with a full sort, in which none reads everything or owns a
 * long segment. */
enum { MOST_OWNERS = 8, MOST_WORKERS = 16 };
enum { CACHED_CELLS = 1 << 18, BUCKET_BITS = 15, GRAIN = 32768, AHEAD = 24 };

typedef struct cell {
    union {
        idm_real run;
        uint32_t next_sum; /* at the end, if it has full runs */
    };
    uint32_t entries;
} cell;

typedef struct full_run {
    idm_real sum;
    uint32_t cell;
} full_run;

typedef struct owner {
    const idm_segment_reduce_args *args;
    int64_t low, high;
    cell *cells;
    full_run *log;
    idm_real *sums; /* room for twice the log */
    int64_t logged;
} owner;

typedef struct owned_job {
    const idm_segment_reduce_args *args;
    int64_t tasks, cells_each, runs_each;
    idm_partitioned_ids partitioned;
    cell *cells;
    full_run *log;
    idm_real *sums;
    atomic_bool failed;
} owned_job;

static owner open_range(const owned_job *job, int64_t low, int64_t high, int64_t place,
                        int64_t first_run) {
    const owner self = {job->args,
                        low,
                        high,
                        job->cells + place * job->cells_each,
                        job->log + first_run,
                        job->sums + 2 * first_run,
                        0};
    const cell fresh = {{idm_start_of(idm_step_of(job->args->reduction, false))}, 0};
    for (int64_t c = 0; c < high - low; c++) self.cells[c] = fresh;
    return self;
}

/* Adds an entry to a copy of cell `number`. For IDM_LEAST, `x` includes the sign. */
IDM_INLINE void take(owner *self, idm_step step, cell *c, int64_t number, idm_real x) {
    c->run = idm_real_join(step, c->run, x);
    if (__builtin_expect(++c->entries % IDM_RUN != 0, 1)) return;
    self->log[self->logged++] = (full_run){c->run, (uint32_t)number};
    c->run = idm_start_of(step);
}

static void join_full_runs(const owner *self, idm_step step) {
    cell *cells = self->cells;
    uint32_t used = 0;
    for (cell *c = cells; c < cells + (self->high - self->low); c++) {
        if (c->entries < IDM_RUN) continue;
        self->sums[used + c->entries / IDM_RUN] = c->run;
        c->next_sum = used;
        used += c->entries / IDM_RUN + 1;
    }
    for (const full_run *run = self->log; run < self->log + self->logged; run++)
        self->sums[cells[run->cell].next_sum++] = run->sum;
    for (cell *c = cells; c < cells + (self->high - self->low); c++)
        if (c->entries >= IDM_RUN)
            c->run = IDM_ISA(idm_join_runs)(step, self->sums + c->next_sum - c->entries / IDM_RUN,
                                            c->entries / IDM_RUN + 1);
}

static void close_range(const owner *self) {
    const idm_segment_reduce_args *args = self->args;
    const idm_reduction reduction = args->reduction;
    const idm_step step = idm_step_of(reduction, false);
    const idm_real sign = idm_sign_of(reduction), empty = (idm_real)args->empty;
    if (self->logged > 0) join_full_runs(self, step);
    for (int64_t first = self->low; first < self->high; first += IDM_WINDOW) {
        const int64_t count = idm_min(self->high - first, IDM_WINDOW);
        const cell *cells = self->cells + (first - self->low);
        idm_real results[IDM_WINDOW];
        /* A sum that starts at +0 is never -0, and so needs no other ending. */
        for (int64_t c = 0; c < count; c++) results[c] = sign * cells[c].run;
        for (int64_t c = 0; idm_divides(reduction) && c < count; c++)
            results[c] =
                idm_real_divide(results[c], idm_real_divisor(reduction, NULL, cells[c].entries));
        /* Even the identity makes NaN canonical. */
        idm_activate_in_place(args->after, IDM_REAL, results, count);
        for (int64_t c = 0; c < count; c++) results[c] = cells[c].entries ? results[c] : empty;
        void *out = (char *)args->out + first * idm_dtype_bytes(args->rows.dtype);
        IDM_ISA(idm_row_narrow)(args->rows.dtype, results, out, count);
    }
}

/* `positions` index `ids` and `values`, and AHEAD more of them follow. */
IDM_INLINE void take_listed(owner *shared, idm_step step, idm_integers ids, const idm_real *values,
                            const int32_t *positions, int64_t count) {
    owner self = *shared;
    const idm_real sign = idm_sign_of(self.args->reduction);
    const int64_t id_bytes = ids.type == IDM_INT32 ? 4 : 8;
    for (int64_t k = 0; k < count; k++) {
        const int64_t at = positions[k], number = idm_integer_at(ids, at) - self.low;
        if (k % 4 == 0) {
            __builtin_prefetch((const char *)ids.data + (at + IDM_WINDOW) * id_bytes, 0, 0);
            __builtin_prefetch(values + at + IDM_WINDOW, 0, 0);
        }
        __builtin_prefetch(self.cells + (idm_integer_at(ids, positions[k + AHEAD]) - self.low), 1);
        cell c = self.cells[number];
        take(&self, step, &c, number, step == IDM_LEAST ? sign * values[at] : values[at]);
        self.cells[number] = c;
    }
    *shared = self;
}

static void take_window(owner *self, int64_t from, int64_t to) {
    const idm_integers given = self->args->segments.given;
    const idm_rows *rows = &self->args->rows;
    int32_t positions[IDM_WINDOW + IDM_SLACK];
    const int64_t count =
        IDM_ISA_FP32(idm_list_within)(given, from, to, self->low, self->high, positions);
    if (count == 0) return;
    for (int64_t k = 0; k < AHEAD; k++) positions[count + k] = positions[count - 1];
    idm_real widened[IDM_WINDOW];
    const void *values = (const char *)rows->data + from * idm_dtype_bytes(rows->dtype);
    if (rows->dtype != IDM_REAL) {
        IDM_ISA(idm_row_widen)(rows->dtype, values, widened, to - from);
        values = widened;
    }
    const void *ids = (const char *)given.data + from * (given.type == IDM_INT32 ? 4 : 8);
    const idm_step step = idm_step_of(self->args->reduction, false);
    if (step != IDM_ADD)
        take_listed(self, step, (idm_integers){ids, given.type}, values, positions, count);
    else if (given.type == IDM_INT32)
        take_listed(self, IDM_ADD, (idm_integers){ids, IDM_INT32}, values, positions, count);
    else
        take_listed(self, IDM_ADD, (idm_integers){ids, IDM_INT64}, values, positions, count);
}

static void fold_from_all(void *context, int64_t task, int worker) {
    (void)worker;
    owned_job *job = context;
    const idm_segments *s = &job->args->segments;
    owner self =
        open_range(job, idm_part_start(s->count, job->tasks, task),
                   idm_part_start(s->count, job->tasks, task + 1), task, task * job->runs_each);
    for (int64_t at = 0; at < s->entries; at += IDM_WINDOW) {
        const int64_t stop = idm_min(at + IDM_WINDOW, s->entries);
        take_window(&self, at, stop);
        if (at / IDM_WINDOW % job->tasks == task && !IDM_ISA_FP32(idm_given_valid)(s, at, stop))
            atomic_store(&job->failed, true);
    }
    close_range(&self);
}

/* A cell stays in registers while its id repeats, as that of a long segment does in its bucket. */
IDM_INLINE void take_partitioned(owner *shared, idm_step step, const idm_partitioned_id *at,
                                 const idm_partitioned_id *end) {
    owner self = *shared;
    const idm_real sign = idm_sign_of(self.args->reduction);
    while (at < end) {
        const uint32_t id = at->id;
        if (end - at > AHEAD) __builtin_prefetch(self.cells + (at[AHEAD].id - self.low), 1);
        cell c = self.cells[id - self.low];
        do {
            __builtin_prefetch((const char *)at + 2048, 0, 0);
            const idm_real x = IDM_ITEMS_HOLD_VALUES
                                   ? idm_float_from_bits(at->item)
                                   : idm_real_read(IDM_REAL, self.args->rows.data, at->item);
            take(&self, step, &c, id - self.low, step == IDM_LEAST ? sign * x : x);
        } while (++at < end && at->id == id);
        self.cells[id - self.low] = c;
    }
    *shared = self;
}

static void fold_bucket(void *context, int64_t bucket, int worker) {
    const owned_job *job = context;
    const int64_t low = bucket * job->cells_each, *starts = job->partitioned.starts + bucket;
    owner self = open_range(job, low, idm_min(low + job->cells_each, job->args->segments.count),
                            worker, starts[0] / IDM_RUN);
    const idm_partitioned_id *begin = job->partitioned.ids + starts[0],
                             *end = job->partitioned.ids + starts[1];
    const idm_step step = idm_step_of(job->args->reduction, false);
    if (step == IDM_ADD)
        take_partitioned(&self, IDM_ADD, begin, end);
    else if (step == IDM_LEAST)
        take_partitioned(&self, IDM_LEAST, begin, end);
    else
        take_partitioned(&self, IDM_MULTIPLY, begin, end);
    close_range(&self);
}

bool IDM_ISA(idm_suits_owned_folds)(const idm_cpu *cpu, const idm_segment_reduce_args *args) {
    return args->rows.dim == 1 && !idm_gives_positions(args->reduction) &&
           cpu->workers <= MOST_WORKERS;
}

bool IDM_ISA(idm_owned_folds)(const idm_cpu *cpu, const idm_segment_reduce_args *args,
                              idm_scratch_allocator *allocator) {
    const int64_t entries = args->segments.entries, count = args->segments.count;
    const int64_t owners =
        idm_max(idm_min(idm_min(cpu->workers, MOST_OWNERS), idm_min(count, entries / GRAIN)), 1);
    const bool partitions = count > owners * CACHED_CELLS;
    owned_job job = {.args = args,
                     .tasks = partitions ? idm_ceil_div(count, 1 << BUCKET_BITS) : owners,
                     .cells_each =
                         partitions ? 1 << BUCKET_BITS : idm_round_up(count / owners + 1, IDM_LINE),
                     .runs_each = entries / IDM_RUN};
    const int64_t runs = job.runs_each * (partitions ? 1 : owners);
    job.cells = idm_scratch_take(allocator, (partitions ? cpu->workers : owners) * job.cells_each,
                                 sizeof *job.cells);
    job.log = idm_scratch_take(allocator, runs, sizeof *job.log);
    job.sums = idm_scratch_take(allocator, 2 * runs, sizeof *job.sums);
    if (partitions &&
        !idm_partition_ids(cpu, &args->segments, IDM_ITEMS_HOLD_VALUES ? &args->rows : NULL,
                           BUCKET_BITS, allocator, &job.partitioned))
        return false;
    if (allocator->memory)
        idm_threads_run(cpu->threads, job.tasks, partitions ? fold_bucket : fold_from_all, &job);
    return !job.failed;
}
