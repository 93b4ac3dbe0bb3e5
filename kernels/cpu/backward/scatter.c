/* The nondeterministic mode's gradient of the tables. Threads take small chunks of bags as they
 * come free. The first to meet a row gives it a place, and publishes that in a hash table; later
 * terms are added there by atomics. Then each place updates its row. */
#include "kernels/cpu/atomic_add.h"
#include "kernels/cpu/backward/backward.h"
#include "kernels/cpu/backward/bulk.h"
#include "kernels/cpu/backward/fold.h"
#include "kernels/cpu/backward/row_update.h"
#include "kernels/cpu/digest.h"

/* A chunk's work is its bags plus its ids. */
enum { MIN_CHUNK = 32, MAX_CHUNK = 1024, CHUNKS_PER_WORKER = 32 };
enum { WINDOW = 32, ROWS_AHEAD = 6 };

typedef struct scatter_job {
    const idm_scatter_args *args;
    int64_t chunks;
    int hash_bits;
    uint64_t *cells;  /* the hash table: 0, or a place plus one */
    uint64_t *keys;   /* by place; a chunk's places are numbered like its first ids */
    float *sums;      /* by place, `sum_stride` apart */
    int64_t *claimed; /* how many places each chunk has */
    int64_t sum_stride, row_floats;
    float *spares;
} scatter_job;

typedef struct pending_term {
    uint64_t key; /* with `out`, the row */
    const float *vector;
    int64_t dim;
    float factor;
} pending_term;

static int64_t chunks_for(const idm_cpu *cpu, const idm_bags *bags) {
    const int64_t work = bags->samples * bags->slot_count + bags->id_count;
    return idm_max(idm_min(idm_ceil_div(work, MIN_CHUNK), cpu->workers * CHUNKS_PER_WORKER),
                   idm_ceil_div(work, MAX_CHUNK));
}

static int64_t lay_out_scratch(scatter_job *job, const idm_cpu *cpu, const idm_bags *bags,
                               int64_t max_dim, void *scratch) {
    idm_scratch_allocator allocator = {scratch, 0};
    job->chunks = chunks_for(cpu, bags);
    job->hash_bits = idm_bits_for(bags->id_count + bags->id_count / 2 + 2);
    job->sum_stride = idm_round_up(max_dim, IDM_ATOMIC_LANES);
    job->row_floats = idm_padded_row(max_dim);
    job->cells = idm_scratch_take(&allocator, (int64_t)1 << job->hash_bits, sizeof(uint64_t));
    job->keys = idm_scratch_take(&allocator, bags->id_count, sizeof(uint64_t));
    job->sums = idm_scratch_take(&allocator, bags->id_count * job->sum_stride, sizeof(float));
    job->claimed = idm_scratch_take(&allocator, job->chunks, sizeof(int64_t));
    job->spares = idm_scratch_take(&allocator, cpu->workers * job->row_floats, sizeof(float));
    return allocator.used;
}

int64_t IDM_ISA(idm_scatter_scratch)(idm_backend *backend, const idm_bags *bags,
                                     const idm_shards *shards) {
    scatter_job job;
    return lay_out_scratch(&job, idm_cpu_of(backend), bags, shards->max_dim, NULL);
}

IDM_INLINE uint64_t home_of(const scatter_job *job, uint64_t key) {
    return key * 0x9e3779b97f4a7c15u >> (64 - job->hash_bits);
}

/* The row's place; or -1 if it had none, and the term now starts its sum at `vacant`. */
IDM_INLINE int64_t find_place(const scatter_job *job, const pending_term *term, int64_t vacant) {
    const uint64_t mask = ((uint64_t)1 << job->hash_bits) - 1;
    for (uint64_t at = home_of(job, term->key);; at = (at + 1) & mask) {
        uint64_t cell = __atomic_load_n(&job->cells[at], __ATOMIC_ACQUIRE);
        if (cell == 0) {
            job->keys[vacant] = term->key;
            idm_write_lone_term(IDM_FP32, term->factor, term->vector, term->dim,
                                job->sums + vacant * job->sum_stride);
            if (__atomic_compare_exchange_n(&job->cells[at], &cell, (uint64_t)vacant + 1, false,
                                            __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
                return -1;
        }
        if (job->keys[cell - 1] == term->key) return (int64_t)cell - 1;
    }
}

/* Returns the next vacant place. */
static int64_t add_window(const scatter_job *job, const pending_term *window, int64_t count,
                          int64_t vacant) {
    const idm_scatter_args *args = job->args;
    for (int64_t i = 0, next = vacant; i < count && !args->out; i++) {
        const uint64_t cell =
            __atomic_load_n(&job->cells[home_of(job, window[i].key)], __ATOMIC_RELAXED);
        const int64_t likely = cell ? (int64_t)cell - 1 : next++;
        __builtin_prefetch(job->keys + likely);
        idm_prefetch_floats(job->sums + likely * job->sum_stride, window[i].dim);
    }
    for (const pending_term *term = window; term < window + count; term++) {
        const int64_t place = args->out ? (int64_t)term->key : find_place(job, term, vacant);
        if (place < 0)
            vacant++;
        else
            idm_atomic_add_row(args->out ? args->out + place * args->shards.max_dim
                                         : job->sums + place * job->sum_stride,
                               term->factor, IDM_FP32, term->vector, term->dim);
    }
    return vacant;
}

static void add_chunk(void *context, int64_t chunk, int worker) {
    (void)worker;
    const scatter_job *job = context;
    const idm_scatter_args args = *job->args;
    const idm_bags *bags = &args.bags;
    const int64_t begin = idm_cpu_first_bag(bags, job->chunks, chunk);
    const int64_t end = idm_cpu_first_bag(bags, job->chunks, chunk + 1);
    pending_term window[WINDOW];
    int64_t waiting = 0, vacant = bags->offsets[begin];
    int64_t sample = begin / bags->slot_count, index = begin % bags->slot_count;
    for (int64_t bag = begin; bag < end; bag++) {
        const idm_slot slot = bags->slots[index];
        const int64_t first = bags->offsets[bag], count = bags->offsets[bag + 1] - first;
        const float *weights = slot.weighted && count ? bags->weights + first : NULL;
        const float divisor = idm_bag_divisor(slot.pooling, weights, count);
        pending_term term = {.dim = args.shards.items[slot.shard].dim,
                             .factor = idm_bag_divide(1.0f, divisor)};
        for (int64_t entry = first; entry < first + count; entry++) {
            const int64_t id = bags->ids[entry];
            const int64_t at =
                bags->any_max ? idm_spread_source(bags, slot.pooling == IDM_MAX, bag, entry) *
                                    args.sources.unit
                              : sample * args.sources.per_sample * args.sources.unit + slot.column;
            term.vector = args.sources.data + at;
            term.key = args.out ? (uint64_t)id : idm_key_of(&args.layout, slot.shard, id, sample);
            if (weights) term.factor = idm_bag_divide(weights[entry - first], divisor);
            if (args.out)
                idm_prefetch_floats(args.out + id * args.shards.max_dim, term.dim);
            else
                __builtin_prefetch(job->cells + home_of(job, term.key));
            window[waiting++] = term;
            if (waiting == WINDOW) vacant = add_window(job, window, waiting, vacant), waiting = 0;
        }
        if (++index == bags->slot_count) index = 0, sample++;
    }
    job->claimed[chunk] = add_window(job, window, waiting, vacant) - bags->offsets[begin];
}

static void update_chunk(void *context, int64_t chunk, int worker) {
    const scatter_job *job = context;
    const idm_scatter_args args = *job->args;
    const idm_key_layout *layout = &args.layout;
    const int64_t first = args.bags.offsets[idm_cpu_first_bag(&args.bags, job->chunks, chunk)];
    const int64_t end = first + job->claimed[chunk];
    uint64_t digest = 0;
    for (int64_t place = first - ROWS_AHEAD; place < end; place++) {
        if (place + ROWS_AHEAD < end) {
            const uint64_t later = job->keys[place + ROWS_AHEAD];
            const int64_t index = idm_key_shard(layout, later);
            idm_prefetch_for_update(idm_update_of(&args.update, args.updates, index)->optimizer,
                                    &args.shards.items[index], idm_key_row(layout, later));
            idm_prefetch_floats(job->sums + (place + ROWS_AHEAD) * job->sum_stride,
                                job->sum_stride);
        }
        if (place < first) continue;
        const idm_shard *shard = &args.shards.items[idm_key_shard(layout, job->keys[place])];
        const int64_t row = idm_key_row(layout, job->keys[place]);
        if (row == 0 && shard->has_zero_row) continue;
        idm_update_row(idm_update_of(&args.update, args.updates, shard - args.shards.items), shard,
                       row, job->sums + place * job->sum_stride,
                       job->spares + worker * job->row_floats);
        if (args.digest) digest += IDM_ISA(idm_row_digest)(shard, row);
    }
    idm_add_to_digest(args.digest, digest, worker);
}

void IDM_ISA(idm_scatter)(idm_backend *backend, const idm_scatter_args *args, void *scratch) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    if (args->out)
        idm_cpu_clear(cpu, args->out, args->out_rows * args->shards.max_dim * IDM_SIZE_OF(float));
    if (args->bags.id_count == 0) return;
    scatter_job job = {.args = args};
    lay_out_scratch(&job, cpu, &args->bags, args->shards.max_dim, scratch);
    if (!args->out) idm_cpu_clear(cpu, job.cells, IDM_SIZE_OF(uint64_t) << job.hash_bits);
    idm_threads_run(cpu->threads, job.chunks, add_chunk, &job);
    if (!args->out) idm_threads_run(cpu->threads, job.chunks, update_chunk, &job);
}
