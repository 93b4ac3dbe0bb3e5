/* Sparse segment reduction. A task turns ids into row addresses a window at a time, which lets it
 * prefetch across bags and tables; a bag longer than a window is read straight from its ids. */
#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/strip.h"

enum { WINDOW = 2048, LINES_AHEAD = 48, MAX_ROWS_AHEAD = 24 };

typedef struct pool_job {
    const idm_pool_args *args;
    int64_t tasks;
    const float **windows;
} pool_job;

typedef struct bag {
    const float *const *rows; /* addresses, readable `ahead` past the end; or NULL */
    const float *table;       /* without addresses, row i is at table + ids[i] * stride */
    const int64_t *ids;
    int64_t stride;
    const float *weights;
    int64_t count, dim, ahead;
    idm_reduction pooling;
    float *out;
} bag;

int64_t IDM_ISA(idm_pool_scratch)(const idm_cpu *cpu) {
    return cpu->workers * (WINDOW + MAX_ROWS_AHEAD) * IDM_SIZE_OF(const float *);
}

IDM_INLINE const float *row_at(const bag *b, bool addressed, int64_t i) {
    return addressed ? b->rows[i] : b->table + b->ids[idm_min(i, b->count - 1)] * b->stride;
}

IDM_INLINE void pool_strip(int n, const bag *b, bool addressed, int64_t col) {
    const idm_mask tail = idm_strip_tail(n, b->dim - col);
    const int64_t runs = idm_ceil_div(b->count, IDM_RUN);
    idm_vec sum[IDM_STRIP_VECTORS];
    idm_strip_tree tree;
    tree.parked = 0;
    int64_t run = 0;
    do {
        idm_strip_clear(n, sum);
        const int64_t end = idm_min(b->count, (run + 1) * IDM_RUN);
        for (int64_t i = run * IDM_RUN; i < end; i++) {
            const float *later = row_at(b, addressed, i + b->ahead) + col;
            IDM_UNROLL
            for (int at = 0; at < n * IDM_LANES; at += IDM_LINE_FLOATS)
                __builtin_prefetch(later + at);
            const float *row = row_at(b, addressed, i) + col;
            if (b->weights)
                idm_strip_fma(n, sum, b->weights[i], row, tail);
            else
                idm_strip_add(n, sum, row, tail);
        }
        if (runs > 1) idm_strip_tree_add(n, &tree, sum, idm_level_in_sequence(run, runs));
    } while (++run < runs);
    idm_strip_end_sum(n, sum);
    idm_strip_store(n, b->out + col, sum, b->dim - col);
}

static void divide_row(float *row, int64_t dim, float divisor) {
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        const idm_vec quotient = idm_vec_load_first(row + col, dim - col) / idm_vec_splat(divisor);
        idm_vec_store_first(
            row + col, divisor == 0.0f ? idm_vec_zero() : idm_vec_canonical(quotient), dim - col);
    }
}

IDM_INLINE void pool_bag(const bag *b, bool addressed) {
    for (int64_t col = 0; col < b->dim; col += IDM_STRIP)
        IDM_WITH_CONSTANT(idm_strip_vectors(b->dim - col), pool_strip, b, addressed, col);
    if (b->pooling != IDM_SUM)
        divide_row(b->out, b->dim, idm_bag_divisor(b->pooling, b->weights, b->count));
}

IDM_INLINE bag bag_at(const idm_pool_args *args, int64_t index, int64_t sample,
                      int64_t slot_index) {
    const idm_slot *slot = &args->bags.slots[slot_index];
    const idm_shard *shard = &args->shards.items[slot->shard];
    const int64_t first = args->bags.offsets[index], count = args->bags.offsets[index + 1] - first;
    return (bag){.table = args->fetched ? args->fetched : shard->weights,
                 .ids = count ? args->bags.ids + first : NULL,
                 .stride = args->fetched ? args->shards.max_dim : shard->dim,
                 .weights = slot->weighted && count ? args->bags.weights + first : NULL,
                 .count = count,
                 .dim = shard->dim,
                 .pooling = slot->pooling,
                 .out = args->out + sample * args->out_stride + slot->column};
}

static void pool_long_bag(const idm_pool_args *args, int64_t index, int64_t ahead) {
    bag b = bag_at(args, index, index / args->bags.slot_count, index % args->bags.slot_count);
    b.ahead = ahead;
    pool_bag(&b, false);
}

/* Pools as many bags from `begin` as fit in a window, and returns where it stopped. */
static int64_t pool_window(const idm_pool_args *shared, int64_t begin, int64_t end, int64_t ahead,
                           const float **restrict window) {
    const idm_pool_args args = *shared;
    const int64_t slots = args.bags.slot_count;
    int64_t stop = begin, filled = 0, slot = begin % slots;
    for (; stop < idm_min(end, begin + WINDOW); stop++) {
        const bag b = bag_at(&args, stop, 0, slot);
        if (filled + b.count > WINDOW) break;
        for (int64_t i = 0; i < b.count; i++) window[filled++] = b.table + b.ids[i] * b.stride;
        if (++slot == slots) slot = 0;
    }
    for (int64_t i = 0; i < ahead && filled > 0; i++) {
        window[filled + i] = window[filled - 1];
        __builtin_prefetch(window[i]);
    }

    int64_t sample = begin / slots, used = 0;
    slot = begin % slots;
    for (int64_t index = begin; index < stop; index++) {
        bag b = bag_at(&args, index, sample, slot);
        b.rows = window + used;
        b.ahead = ahead;
        pool_bag(&b, true);
        used += b.count;
        if (++slot == slots) slot = 0, sample++;
    }
    return stop;
}

static void pool_part(void *context, int64_t task, int worker) {
    const pool_job *job = context;
    const idm_pool_args *args = job->args;
    const float **window = job->windows + (int64_t)worker * (WINDOW + MAX_ROWS_AHEAD);
    const int64_t lines = idm_ceil_div(idm_min(args->shards.max_dim, IDM_STRIP), IDM_LINE_FLOATS);
    const int64_t ahead = idm_min(LINES_AHEAD / lines, MAX_ROWS_AHEAD);
    const int64_t end = idm_cpu_first_bag(&args->bags, job->tasks, task + 1);
    for (int64_t index = idm_cpu_first_bag(&args->bags, job->tasks, task); index < end;) {
        if (args->bags.offsets[index + 1] - args->bags.offsets[index] > WINDOW)
            pool_long_bag(args, index++, ahead);
        else
            index = pool_window(args, index, end, ahead, window);
    }
}

void IDM_ISA(idm_pool)(idm_backend *backend, const idm_pool_args *args, void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const int64_t bags = args->bags.samples * args->bags.slot_count;
    if (bags == 0) return;
    pool_job job = {args, idm_cpu_tasks(cpu, bags + args->bags.id_count, WINDOW), scratch};
    idm_threads_run(cpu->threads, job.tasks, pool_part, &job);
}
