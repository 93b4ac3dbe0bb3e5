/* The sum over samples of the caller's vectors, in host memory.
 *
 * Each rank sums the complete subtrees of its blocks. One all-to-all brings every subtree's sum for
 * a slice of the columns to one rank, which finishes the tree; a second returns the slices
 * to all. */
#include <inttypes.h>

#include "base/error.h"
#include "tables/tables.h"

#define MAX_WIDTH ((int64_t)1 << 36) /* times the largest batch, its bytes fit in 63 bits */

enum { STRIP = 64 }; /* columns in a task */

/* A tree over vectors, each of whose leaves is a chain of consecutive rows. */
typedef struct tree_job {
    const float *rows;
    int64_t row_count, rows_per_leaf, stride, width;
    const int64_t *leaf_numbers; /* NULL for 0, 1, 2, ... */
    /* Column c goes to out[c / slice * slice_stride + c % slice]; a slice is whole strips. */
    float *out;
    int64_t slice, slice_stride;
} tree_job;

/* One call's arguments. `values` has this rank's rows, `rows_per_block` to a full block. */
typedef struct sum_job {
    int64_t batch, width;
    const float *values;
    int64_t row_count, rows_per_block;
    int64_t slice;
    float *sum;
} sum_job;

static void add_to(float *restrict sum, const float *restrict term, int64_t columns) {
    for (int64_t c = 0; c < columns; c++) sum[c] += term[c];
}

static int level_after(const tree_job *job, int64_t leaf, int64_t leaves) {
    if (!job->leaf_numbers || leaf + 1 == leaves) return idm_level_in_sequence(leaf, leaves);
    return idm_meeting_level((uint64_t)job->leaf_numbers[leaf],
                             (uint64_t)job->leaf_numbers[leaf + 1]);
}

static void sum_strip(void *context, int64_t strip, int worker) {
    (void)worker;
    const tree_job *job = context;
    const int64_t first = strip * STRIP, columns = idm_min(STRIP, job->width - first);
    const int64_t leaves = idm_ceil_div(job->row_count, job->rows_per_leaf);
    float sums[IDM_ROOT_LEVEL + 1][STRIP];
    uint64_t parked = 0;
    memset(sums[IDM_ROOT_LEVEL], 0, sizeof sums[0]);
    for (int64_t leaf = 0, row = 0; leaf < leaves; leaf++) {
        const int level = level_after(job, leaf, leaves);
        float *sum = memset(sums[level], 0, sizeof sums[0]);
        for (const int64_t end = idm_min(row + job->rows_per_leaf, job->row_count); row < end;
             row++)
            add_to(sum, job->rows + row * job->stride + first, columns);
        for (uint64_t rest = idm_levels_to_absorb(&parked, level); rest; rest &= rest - 1)
            add_to(sum, sums[idm_lowest_bit(rest)], columns);
    }
    float *out = job->out + first / job->slice * job->slice_stride + first % job->slice;
    for (int64_t c = 0; c < columns; c++)
        out[c] = idm_canonical(idm_end_sum(sums[IDM_ROOT_LEVEL][c]));
}

static void sum_tree(const idm_tables *tables, tree_job job) {
    idm_threads_run(tables->device->threads, idm_ceil_div(job.width, STRIP), sum_strip, &job);
}

/* The tree over this rank's rows from `first` on, or over the first `most` of them. */
static tree_job own_tree(const sum_job *job, int64_t first, int64_t most, float *out,
                         int64_t slice_stride) {
    return (tree_job){.rows = first ? job->values + first * job->width : job->values,
                      .row_count = idm_min(most, job->row_count - first),
                      .rows_per_leaf = job->rows_per_block,
                      .stride = job->width,
                      .width = job->width,
                      .out = out,
                      .slice = job->slice,
                      .slice_stride = slice_stride};
}

static idm_extent columns_of(const sum_job *job, int rank) {
    const int64_t first = idm_min(rank * job->slice, job->width);
    return (idm_extent){first, idm_min(job->slice, job->width - first)};
}

/* Lists the first block of every rank's every subtree, if there is a list, and sets each rank's
 * count of them in `receives`. Returns how many there are. */
static int64_t list_subtrees(const idm_tables *tables, int64_t batch, int64_t *first_blocks) {
    int64_t total = 0;
    for (int rank = 0; rank < tables->partition.ranks; rank++) {
        idm_extent subtrees[IDM_MAX_SUBTREES];
        const int count = idm_subtrees_of(&tables->partition, rank, batch, subtrees);
        for (int i = 0; i < count && first_blocks; i++) first_blocks[total + i] = subtrees[i].first;
        tables->receives[rank] = (idm_extent){total, count};
        total += count;
    }
    return total;
}

static idm_status reserve(idm_tables *tables, const sum_job *job, idm_error *error) {
    const idm_comm *comm = tables->device->comm;
    const int64_t all = list_subtrees(tables, job->batch, NULL);
    const int64_t own = tables->receives[comm->rank].count;
    const int64_t slice_bytes = job->slice * IDM_SIZE_OF(float);
    IDM_TRY(idm_host_buffer_reserve(&tables->partials, own * idm_ceil_div(job->width, job->slice),
                                    slice_bytes, "a sum over samples", error));
    return idm_host_buffer_reserve(&tables->received, all, IDM_SIZE_OF(int64_t) + slice_bytes,
                                   "a sum over samples", error);
}

/* Fills `partials`, [slice][subtree][column], and says in `sends` whose each slice is. */
static void sum_own_subtrees(idm_tables *tables, const sum_job *job) {
    const idm_comm *comm = tables->device->comm;
    float *partials = tables->partials.data;
    idm_extent subtrees[IDM_MAX_SUBTREES];
    const int64_t own = idm_subtrees_of(&tables->partition, comm->rank, job->batch, subtrees);
    for (int64_t i = 0; i < own; i++) {
        const int64_t first = (subtrees[i].first - subtrees[0].first) * job->rows_per_block;
        sum_tree(tables, own_tree(job, first, subtrees[i].count * job->rows_per_block,
                                  partials + i * job->slice, own * job->slice));
    }
    for (int rank = 0; rank < comm->size; rank++)
        tables->sends[rank].count = columns_of(job, rank).count > 0 ? own : 0;
    idm_lay_end_to_end(tables->sends, comm->size);
}

static idm_status sum_over_ranks(idm_tables *tables, const sum_job *job, idm_error *error) {
    idm_comm *comm = tables->device->comm;
    const idm_extent mine = columns_of(job, comm->rank);
    int64_t *first_blocks = tables->received.data;
    const int64_t all = list_subtrees(tables, job->batch, first_blocks);
    float *received = (float *)(first_blocks + all);
    sum_own_subtrees(tables, job);
    if (mine.count == 0) memset(tables->receives, 0, (size_t)comm->size * sizeof(idm_extent));
    const idm_transfer slices = {tables->partials.data, tables->sends, received, tables->receives,
                                 job->slice * IDM_SIZE_OF(float)};
    IDM_TRY(comm->ops->exchange(comm, &slices, 1, error));

    sum_tree(tables, (tree_job){.rows = received,
                                .row_count = all,
                                .rows_per_leaf = 1,
                                .stride = job->slice,
                                .width = mine.count,
                                .leaf_numbers = first_blocks,
                                .out = job->sum + mine.first,
                                .slice = job->slice});
    for (int rank = 0; rank < comm->size; rank++) {
        tables->sends[rank] = mine;
        tables->receives[rank] = columns_of(job, rank);
    }
    const idm_transfer sums = {job->sum, tables->sends, job->sum, tables->receives, sizeof(float)};
    return comm->ops->exchange(comm, &sums, 1, error);
}

/* Checks the arguments in `job`, and fills in the rest. */
static idm_status complete(const idm_tables *tables, sum_job *job, idm_error *error) {
    idm_extent samples = {0, 0};
    IDM_TRY(idm_tables_samples(tables, job->batch, &samples, error));
    if (job->width < 1 || job->width > MAX_WIDTH)
        return idm_fail(error, IDM_ERR_INVALID, "width is %" PRId64 ", must be from 1 to 2^36",
                        job->width);
    if (!job->sum || (!job->values && samples.count > 0))
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL", job->sum ? "values" : "sum");
    job->row_count = idm_ceil_div(samples.count, IDM_BLOCK / job->rows_per_block);
    job->slice = idm_round_up(idm_ceil_div(job->width, tables->partition.ranks), STRIP);
    return IDM_OK;
}

static idm_status sum_rows(idm_tables *tables, sum_job *job, idm_error *error) {
    idm_comm *comm = tables->device->comm;
    const bool by_subtrees = comm->size > 1 && !tables->nondeterminism.allreduce;
    idm_status status = complete(tables, job, error);
    if (status == IDM_OK && by_subtrees) status = reserve(tables, job, error);
    const idm_common arguments[] = {{"batch", job->batch, false}, {"width", job->width, false}};
    IDM_TRY(
        idm_agree_on_call(comm, IDM_CALL_SUM, status, arguments, IDM_COUNT_OF(arguments), error));
    if (by_subtrees) return sum_over_ranks(tables, job, error);
    sum_tree(tables, own_tree(job, 0, job->row_count, job->sum, job->slice));
    if (!tables->nondeterminism.allreduce) return IDM_OK;
    return comm->ops->all_reduce(comm, job->sum, job->width, error);
}

static idm_status run(idm_tables *tables, sum_job job, idm_error *error) {
    idm_float_mode mode;
    IDM_TRY(idm_tables_enter(tables, IDM_CALL_SUM, &mode, error));
    return idm_tables_leave(tables, &mode, sum_rows(tables, &job, error));
}

idm_status idm_tables_sum_samples(idm_tables *tables, int64_t batch, const float *values,
                                  int64_t width, float *sum, idm_error *error) {
    return run(tables, (sum_job){batch, width, values, .rows_per_block = IDM_BLOCK, .sum = sum},
               error);
}

idm_status idm_tables_sum_blocks(idm_tables *tables, int64_t batch, const float *values,
                                 int64_t width, float *sum, idm_error *error) {
    return run(tables, (sum_job){batch, width, values, .rows_per_block = 1, .sum = sum}, error);
}
