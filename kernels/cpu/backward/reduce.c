/* Sparse segment gradient, with the optimizer applied while the row's sum is at hand. */
#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/backward/fold.h"
#include "kernels/cpu/backward/row_update.h"
#include "kernels/cpu/digest.h"

enum { GROUPS_AHEAD = 20 };

typedef struct reduce_job {
    const idm_reduce_args *args;
    idm_group_shares shares;
    int64_t row_floats;
    float *piece_sums;
    float *rows; /* per worker, a sum and the update's spare */
} reduce_job;

static int64_t lay_out_scratch(reduce_job *job, const idm_cpu *cpu, int64_t max_dim,
                               void *scratch) {
    const int64_t max_pieces = idm_max_pieces(cpu, INT64_MAX);
    idm_scratch_allocator allocator = {scratch, 0};
    job->row_floats = idm_padded_row(max_dim);
    job->shares.pieces = idm_scratch_take(&allocator, max_pieces, sizeof(idm_term_share));
    job->piece_sums = idm_scratch_take(&allocator, max_pieces * job->row_floats, sizeof(float));
    job->rows = idm_scratch_take(&allocator, cpu->workers * 2 * job->row_floats, sizeof(float));
    return allocator.used;
}

int64_t IDM_ISA(idm_reduce_scratch)(const idm_cpu *cpu, int64_t max_dim) {
    reduce_job job;
    return lay_out_scratch(&job, cpu, max_dim, NULL);
}

IDM_INLINE idm_fold_input input_of(const idm_reduce_args *args) {
    return (idm_fold_input){.terms = args->groups.terms,
                            .term_count = args->groups.term_count,
                            .sources = args->sources};
}

IDM_INLINE const idm_shard *shard_of(const idm_reduce_args *args, int64_t group) {
    return &args->shards.items[idm_key_shard(&args->layout, args->groups.keys[group])];
}

IDM_INLINE int64_t row_of(const idm_reduce_args *args, int64_t group) {
    return idm_key_row(&args->layout, args->groups.keys[group]);
}

IDM_INLINE const idm_update *update_of(const idm_reduce_args *args, int64_t group) {
    return idm_update_of(&args->update, args->updates,
                         idm_key_shard(&args->layout, args->groups.keys[group]));
}

IDM_INLINE bool is_skipped(const idm_reduce_args *args, int64_t group) {
    return row_of(args, group) == 0 && !args->out && shard_of(args, group)->has_zero_row;
}

static void reduce_share(const reduce_job *job, int64_t share, int worker) {
    const idm_reduce_args args = *job->args;
    float *row = job->rows + job->row_floats * 2 * worker;
    uint64_t digest = 0;
    const idm_fold_input input = input_of(&args);
    const int64_t *starts = args.groups.starts;
    const int64_t end = idm_first_group(&job->shares, &args.groups, share + 1);
    for (int64_t group = idm_first_group(&job->shares, &args.groups, share); group < end; group++) {
        if (idm_is_hot(&job->shares, &args.groups, group) || is_skipped(&args, group)) continue;
        const idm_shard *shard = shard_of(&args, group);
        if (!args.out && group + GROUPS_AHEAD < end)
            idm_prefetch_for_update(update_of(&args, group + GROUPS_AHEAD)->optimizer,
                                    shard_of(&args, group + GROUPS_AHEAD),
                                    row_of(&args, group + GROUPS_AHEAD));
        idm_sum_terms(IDM_FP32, &input, starts[group], starts[group + 1], shard->dim,
                      args.out ? args.out + group * args.shards.max_dim : row);
        if (args.out) continue;
        idm_update_row(update_of(&args, group), shard, row_of(&args, group), row,
                       row + job->row_floats);
        if (args.digest) digest += IDM_ISA(idm_row_digest)(shard, row_of(&args, group));
    }
    idm_add_to_digest(args.digest, digest, worker);
}

static void reduce_task(void *context, int64_t task, int worker) {
    const reduce_job *job = context;
    if (task < job->shares.count) {
        reduce_share(job, task, worker);
        return;
    }
    const int64_t index = task - job->shares.count;
    const idm_term_share *piece = &job->shares.pieces[index];
    if (is_skipped(job->args, piece->group)) return;
    const idm_fold_input input = input_of(job->args);
    IDM_ISA(idm_fold_terms)
    (&input, piece->begin, piece->end, shard_of(job->args, piece->group)->dim, IDM_FP32,
     job->piece_sums + index * job->row_floats);
}

static void finish_hot_group(void *context, int64_t first, int worker) {
    const reduce_job *job = context;
    const idm_reduce_args *args = job->args;
    if (!idm_opens_group(&job->shares, first)) return;
    const int64_t group = job->shares.pieces[first].group;
    if (is_skipped(args, group)) return;
    const idm_shard *shard = shard_of(args, group);
    float *row = job->rows + job->row_floats * 2 * worker;
    IDM_ISA(idm_join_pieces)
    (job->shares.pieces + first, job->piece_sums + first * job->row_floats, job->row_floats,
     shard->dim, IDM_FP32, args->out ? args->out + group * args->shards.max_dim : row);
    if (args->out) return;
    idm_update_row(update_of(args, group), shard, row_of(args, group), row, row + job->row_floats);
    if (args->digest)
        idm_add_to_digest(args->digest, IDM_ISA(idm_row_digest)(shard, row_of(args, group)),
                          worker);
}

void IDM_ISA(idm_reduce)(idm_backend *backend, const idm_reduce_args *args, void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    if (args->groups.term_count == 0) return;
    reduce_job job = {.args = args};
    lay_out_scratch(&job, cpu, args->shards.max_dim, scratch);
    idm_cut_shares(&job.shares, cpu, &args->groups, &args->sources, args->shards.max_dim);
    idm_threads_run(cpu->threads, job.shares.count + job.shares.piece_count, reduce_task, &job);
    idm_threads_run(cpu->threads, job.shares.piece_count, finish_hot_group, &job);
}
