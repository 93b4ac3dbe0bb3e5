/* Sparse segment gradient, with the optimizer applied while the row's sum is at hand. Tasks take
 * equal shares of the terms. A hot row is cut into subtrees of blocks, each a task of its own. */
#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/strip.h"
#include "kernels/cpu/update.h"

enum { GRAIN_TERMS = 1024, TERMS_AHEAD = 8, GROUPS_AHEAD = 6 };

/* The terms of a hot group that fall in one subtree. */
typedef struct piece {
    int64_t group, begin, end;
    int64_t subtree;
} piece;

typedef struct reduce_job {
    const idm_reduce_args *args;
    int64_t shares, hot_terms; /* a group with more terms than this is hot */
    piece *pieces;
    int64_t piece_count;
    int64_t row_floats;
    float *piece_sums;
    float *rows; /* two per worker */
} reduce_job;

static int64_t carve(reduce_job *job, const idm_cpu *cpu, int64_t max_dim, void *scratch) {
    /* A hot group has fewer pieces than twice the shares its terms would fill. */
    const int64_t max_pieces = 2 * idm_cpu_tasks(cpu, INT64_MAX, 1);
    idm_carver carver = {scratch, 0};
    job->row_floats = idm_round_up(max_dim, IDM_LINE_FLOATS) + IDM_LINE_FLOATS;
    job->pieces = idm_carve(&carver, max_pieces, sizeof(piece));
    job->piece_sums = idm_carve(&carver, max_pieces * job->row_floats, sizeof(float));
    job->rows = idm_carve(&carver, cpu->workers * 2 * job->row_floats, sizeof(float));
    return carver.used;
}

int64_t IDM_ISA(idm_reduce_scratch)(const idm_cpu *cpu, int64_t max_dim) {
    reduce_job job;
    return carve(&job, cpu, max_dim, NULL);
}

/* The first source past the block of `source`. A listed block has a single term. */
IDM_INLINE int64_t block_limit(const idm_sources *sources, int64_t block) {
    return sources->blocks ? 0
                           : (block - sources->first_block + 1) * sources->per_sample * IDM_BLOCK;
}

/* Adds up to one run of terms below `limit`, the first one regardless; returns where it stopped. */
IDM_INLINE int64_t add_run(int n, const idm_reduce_args *args, int64_t i, int64_t end,
                           int64_t limit, int64_t col, idm_mask tail, idm_vec *sum) {
    const idm_term *terms = args->groups.terms;
    const float *data = args->sources.data + col;
    const int64_t unit = args->sources.unit, stop = idm_min(end, i + IDM_RUN);
    idm_strip_clear(n, sum);
    do {
        const float *later =
            data + terms[idm_min(i + TERMS_AHEAD, args->groups.term_count - 1)].source * unit;
        IDM_UNROLL
        for (int at = 0; at < n * IDM_LANES; at += IDM_LINE_FLOATS) __builtin_prefetch(later + at);
        idm_strip_fma(n, sum, terms[i].factor, data + terms[i].source * unit, tail);
    } while (++i < stop && terms[i].source < limit);
    return i;
}

IDM_INLINE void sum_strip(int n, const idm_reduce_args *args, int64_t i, int64_t end, int64_t col,
                          int64_t dim, float *out) {
    const idm_term *terms = args->groups.terms;
    const idm_mask tail = idm_strip_tail(n, dim - col);
    idm_vec sum[IDM_STRIP_VECTORS];
    idm_strip_tree runs, blocks;
    blocks.parked = 0;
    int64_t block = idm_source_block(&args->sources, terms[i].source);
    for (;;) {
        const int64_t limit = block_limit(&args->sources, block);
        runs.parked = 0;
        for (uint64_t run = 1;; run++) {
            i = add_run(n, args, i, end, limit, col, tail, sum);
            if (i == end || terms[i].source >= limit) break;
            idm_strip_tree_add(n, &runs, sum, idm_lowest_bit(run));
        }
        idm_strip_tree_add(n, &runs, sum, IDM_ROOT_LEVEL);
        if (i == end) break;
        const int64_t next = idm_source_block(&args->sources, terms[i].source);
        idm_strip_tree_add(n, &blocks, sum, idm_meeting_level((uint64_t)block, (uint64_t)next));
        block = next;
    }
    idm_strip_tree_add(n, &blocks, sum, IDM_ROOT_LEVEL);
    idm_strip_end_sum(n, sum);
    idm_strip_store(n, out + col, sum, dim - col);
}

IDM_INLINE void sum_terms(const idm_reduce_args *args, int64_t begin, int64_t end, int64_t dim,
                          float *out) {
    for (int64_t col = 0; col < dim; col += IDM_STRIP)
        IDM_WITH_CONSTANT(idm_strip_vectors(dim - col), sum_strip, args, begin, end, col, dim, out);
}

/* The tree over the columns of the rounded squares. `squares` has room for dim + 1. */
static float sum_of_squares(const float *restrict gradient, int64_t dim, float *restrict squares) {
    for (int64_t col = 0; col < dim; col++) squares[col] = gradient[col] * gradient[col];
    for (int64_t count = dim; count > 1; count = (count + 1) / 2) {
        squares[count] = 0.0f;
        for (int64_t i = 0; 2 * i < count; i++) squares[i] = squares[2 * i] + squares[2 * i + 1];
    }
    return squares[0];
}

IDM_INLINE void update_row(idm_update update, const idm_shard *shard, int64_t row,
                           const float *gradient, float *spare) {
    const idm_shard own = *shard;
    if (update.optimizer == IDM_ROWWISE_ADAGRAD)
        update.rate = idm_rowwise_rate(&update, sum_of_squares(gradient, own.dim, spare), own.dim,
                                       &own.state[0][row]);
    idm_update_span(&update, gradient, own.weights, own.state, row * own.dim, own.dim);
}

IDM_INLINE const idm_shard *shard_of(const idm_reduce_args *args, int64_t group) {
    return &args->shards.items[idm_key_shard(&args->layout, args->groups.keys[group])];
}

IDM_INLINE int64_t row_of(const idm_reduce_args *args, int64_t group) {
    return idm_key_row(&args->layout, args->groups.keys[group]);
}

IDM_INLINE void prefetch_row(const idm_reduce_args *args, int64_t group) {
    const idm_shard *shard = shard_of(args, group);
    const int64_t row = row_of(args, group), at = row * shard->dim;
    const idm_optimizer optimizer = args->update.optimizer;
    idm_prefetch_floats((float *)shard->weights + at, shard->dim);
    if (optimizer == IDM_ROWWISE_ADAGRAD) __builtin_prefetch(shard->state[0] + row);
    if (optimizer == IDM_ADAGRAD || optimizer == IDM_ADAM)
        idm_prefetch_floats(shard->state[0] + at, shard->dim);
    if (optimizer == IDM_ADAM) idm_prefetch_floats(shard->state[1] + at, shard->dim);
}

/* The first group that starts in share `share` or later. */
static int64_t first_group(const reduce_job *job, int64_t share) {
    const idm_groups *groups = &job->args->groups;
    return idm_lower_bound(groups->starts, *groups->count,
                           idm_part_start(groups->term_count, job->shares, share));
}

static void reduce_share(const reduce_job *job, int64_t share, float *row) {
    const idm_reduce_args args = *job->args;
    const int64_t *starts = args.groups.starts, end = first_group(job, share + 1);
    for (int64_t group = first_group(job, share); group < end; group++) {
        if (starts[group + 1] - starts[group] > job->hot_terms) continue;
        const idm_shard *shard = shard_of(&args, group);
        if (!args.out && group + GROUPS_AHEAD < end) prefetch_row(&args, group + GROUPS_AHEAD);
        sum_terms(&args, starts[group], starts[group + 1], shard->dim,
                  args.out ? args.out + group * args.shards.max_dim : row);
        if (!args.out)
            update_row(args.update, shard, row_of(&args, group), row, row + job->row_floats);
    }
}

static void reduce_task(void *context, int64_t task, int worker) {
    const reduce_job *job = context;
    if (task < job->shares) {
        reduce_share(job, task, job->rows + job->row_floats * 2 * worker);
        return;
    }
    const int64_t index = task - job->shares;
    const piece *p = &job->pieces[index];
    sum_terms(job->args, p->begin, p->end, shard_of(job->args, p->group)->dim,
              job->piece_sums + index * job->row_floats);
}

/* Each task that opens a hot group's pieces finishes that group. */
static void finish_hot_group(void *context, int64_t first, int worker) {
    const reduce_job *job = context;
    const idm_reduce_args *args = job->args;
    const piece *pieces = job->pieces;
    const int64_t group = pieces[first].group;
    if (first > 0 && pieces[first - 1].group == group) return;
    const idm_shard *shard = shard_of(args, group);
    float *row = job->rows + job->row_floats * 2 * worker;
    float *out = args->out ? args->out + group * args->shards.max_dim : row;
    for (int64_t col = 0; col < shard->dim; col += IDM_LANES) {
        idm_strip_tree tree;
        tree.parked = 0;
        idm_vec sum;
        bool last = false;
        for (int64_t p = first; !last; p++) {
            last = p + 1 == job->piece_count || pieces[p + 1].group != group;
            sum = idm_vec_load_first(job->piece_sums + p * job->row_floats + col, shard->dim - col);
            idm_strip_tree_add(1, &tree, &sum,
                               last ? IDM_ROOT_LEVEL
                                    : idm_meeting_level((uint64_t)pieces[p].subtree,
                                                        (uint64_t)pieces[p + 1].subtree));
        }
        idm_vec_store_first(out + col, idm_vec_end_sum(sum), shard->dim - col);
    }
    if (!args->out)
        update_row(args->update, shard, row_of(args, group), row, row + job->row_floats);
}

static int64_t subtree_of(const idm_reduce_args *args, int64_t term, int level) {
    return idm_source_block(&args->sources, args->groups.terms[term].source) >> level;
}

static void cut_hot_group(reduce_job *job, int64_t group) {
    const idm_reduce_args *args = job->args;
    int64_t begin = args->groups.starts[group];
    const int64_t end = args->groups.starts[group + 1];
    const int64_t wanted = (end - begin) / idm_ceil_div(args->groups.term_count, job->shares);
    const uint64_t spread = (uint64_t)(subtree_of(args, begin, 0) ^ subtree_of(args, end - 1, 0));
    const int level =
        spread ? (int)idm_max(idm_highest_bit(spread) + 1 - idm_bits_for(wanted), 0) : 0;
    while (begin < end) {
        const int64_t subtree = subtree_of(args, begin, level);
        int64_t low = begin + 1, high = end;
        while (low < high) {
            const int64_t middle = low + (high - low) / 2;
            if (subtree_of(args, middle, level) == subtree)
                low = middle + 1;
            else
                high = middle;
        }
        job->pieces[job->piece_count++] = (piece){group, begin, low, subtree};
        begin = low;
    }
}

void IDM_ISA(idm_reduce)(idm_backend *backend, const idm_reduce_args *args, void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const idm_groups *groups = &args->groups;
    if (groups->term_count == 0) return;
    reduce_job job = {.args = args, .shares = idm_cpu_tasks(cpu, groups->term_count, GRAIN_TERMS)};
    job.hot_terms = 2 * idm_ceil_div(groups->term_count, job.shares);
    carve(&job, cpu, args->shards.max_dim, scratch);
    /* Only the last group that starts in a share can be longer than the share. */
    for (int64_t share = 0, seen = -1; share < job.shares; share++) {
        const int64_t group = first_group(&job, share + 1) - 1;
        if (group > seen && groups->starts[group + 1] - groups->starts[group] > job.hot_terms)
            cut_hot_group(&job, group);
        seen = group;
    }
    idm_threads_run(cpu->threads, job.shares + job.piece_count, reduce_task, &job);
    idm_threads_run(cpu->threads, job.piece_count, finish_hot_group, &job);
}
