/* One pass of the sort partitions the rows into ranges of segments whose output fits the cache. A
 * task owns a range, and adds its rows to the output in input order. A row of the output is thus
 * its segment's open run. Full runs wait in a linked stack of subtrees, which merge as the digits
 * of a binary counter do. */
#include "kernels/cpu/forward/sort_ids.h"
#include "kernels/cpu/forward/streaming.h"

/* Wider rows are cheaper to fetch at random than to move, and a full sort also shares out a long
 * segment. */
enum { MOST_ROW_BYTES = 128, SEGMENTS_PER_WORKER = 8192, MOST_WORKERS = 8 };
enum { BUCKET_BITS = 11, BUCKET = 1 << BUCKET_BITS, BYTES_AHEAD = 2048 };

/* Number 0 is the bottom of every stack. */
typedef struct subtree {
    uint32_t below;
    uint32_t runs; /* in it and below it */
} subtree;

typedef struct rows_job {
    const idm_segment_reduce_args *args;
    idm_partitioned_ids partitioned;
    subtree *subtrees;
    idm_real *sums;
} rows_job;

/* Its segments count from 0. */
typedef struct owner {
    int64_t dim;
    idm_real *out, *sums;
    subtree *subtrees;
    uint32_t used;
    uint32_t tops[BUCKET], lengths[BUCKET]; /* of each segment's stack and open run */
} owner;

/* A sum that starts at +0 is never -0, and so needs no other ending. */
IDM_INLINE void add_row(idm_real *to, const idm_real *row, int64_t dim) {
    for (int64_t col = 0; col < dim; col += IDM_LANES)
        idm_vec_store(to + col,
                      idm_vec_canonical(idm_vec_load(to + col) + idm_vec_load(row + col)));
}

static __attribute__((noinline)) void close_run(owner *self, int64_t segment) {
    const int64_t dim = self->dim;
    idm_real *run = self->out + segment * dim;
    uint32_t below = self->tops[segment], top = 0;
    const uint32_t runs = self->subtrees[below].runs + 1;
    for (int joins = idm_lowest_bit(runs); joins > 0; joins--) {
        top = below;
        add_row(run, self->sums + top * dim, dim);
        below = self->subtrees[top].below;
    }
    if (!top) top = ++self->used;
    self->subtrees[top] = (subtree){below, runs};
    self->tops[segment] = top;
    self->lengths[segment] = 0;
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        idm_vec_store(self->sums + top * dim + col, idm_vec_load(run + col));
        idm_vec_store(run + col, idm_vec_zero());
    }
}

static void add_entries(owner *self, const idm_partitioned_ids *partitioned, int64_t from,
                        int64_t to) {
    const int64_t dim = self->dim;
    const idm_partitioned_id *ids = partitioned->ids;
    idm_real *out = self->out;
    const idm_real *row = (const idm_real *)partitioned->rows + from * dim;
    for (int64_t i = from; i < to; i++, row += dim) {
        __builtin_prefetch((const char *)row + BYTES_AHEAD);
        const int64_t segment = ids[i].id % BUCKET;
        add_row(out + segment * dim, row, dim);
        if (++self->lengths[segment] == IDM_RUN) close_run(self, segment);
    }
}

static void finish_segment(const owner *self, idm_reduction reduction, int64_t segment) {
    const uint32_t top = self->tops[segment];
    idm_real *total = self->out + segment * self->dim;
    for (uint32_t at = top; at; at = self->subtrees[at].below)
        add_row(total, self->sums + at * self->dim, self->dim);
    if (!idm_divides(reduction)) return;
    const int64_t count = (int64_t)self->subtrees[top].runs * IDM_RUN + self->lengths[segment];
    const idm_vec divisor = idm_vec_splat(idm_real_divisor(reduction, NULL, count));
    for (int64_t col = 0; col < self->dim; col += IDM_LANES)
        idm_vec_store(total + col, idm_vec_divide(idm_vec_load(total + col), divisor));
}

static void add_bucket(void *context, int64_t bucket, int worker) {
    (void)worker;
    const rows_job *job = context;
    const idm_segment_reduce_args *args = job->args;
    const int64_t dim = args->rows.dim, *starts = job->partitioned.starts + bucket;
    const int64_t count = idm_min(args->segments.count - bucket * BUCKET, BUCKET);
    const int64_t first_subtree = starts[0] / IDM_RUN + bucket;
    owner self = {.dim = dim,
                  .out = (idm_real *)args->out + bucket * BUCKET * dim,
                  .sums = job->sums + first_subtree * dim,
                  .subtrees = job->subtrees + first_subtree};
    self.subtrees[0] = (subtree){0};
    memset(self.out, 0, (size_t)(count * dim) * sizeof *self.out);
    add_entries(&self, &job->partitioned, starts[0], starts[1]);
    for (int64_t segment = 0; segment < count; segment++)
        finish_segment(&self, args->reduction, segment);
}

bool IDM_ISA(idm_suits_owned_rows)(const idm_cpu *cpu, const idm_segment_reduce_args *args) {
    const idm_rows *rows = &args->rows;
    return idm_step_of(args->reduction, false) == IDM_ADD && args->empty == 0 &&
           rows->dtype == IDM_REAL && rows->dim % (IDM_LINE / IDM_SIZE_OF(idm_real)) == 0 &&
           rows->dim <= MOST_ROW_BYTES / IDM_SIZE_OF(idm_real) && cpu->workers <= MOST_WORKERS &&
           args->segments.count >= SEGMENTS_PER_WORKER * cpu->workers;
}

bool IDM_ISA(idm_owned_rows)(const idm_cpu *cpu, const idm_segment_reduce_args *args,
                             idm_scratch_allocator *allocator) {
    const int64_t buckets = idm_ceil_div(args->segments.count, BUCKET);
    const int64_t subtrees = args->segments.entries / IDM_RUN + buckets;
    rows_job job = {.args = args};
    job.subtrees = idm_scratch_take(allocator, subtrees, sizeof *job.subtrees);
    job.sums = idm_scratch_take(allocator, subtrees * args->rows.dim, sizeof *job.sums);
    if (!idm_partition_ids(cpu, &args->segments, &args->rows, BUCKET_BITS, allocator,
                           &job.partitioned))
        return false;
    if (allocator->memory) idm_threads_run(cpu->threads, buckets, add_bucket, &job);
    return true;
}
