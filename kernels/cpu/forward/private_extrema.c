/* Values become integer keys, whose maximum is the wanted extremum: NaN is above everything, and
 * below everything is a key that marks an empty segment. */
#include <stdatomic.h>

#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/forward/streaming.h"

enum {
    GRAIN_VALUES = 32768,
    BLOCK = 256,
    CACHED_BYTES = 4 << 20,
    LINES_AHEAD = 16,
    STREAM_BYTES = 2048
};

#define HIGHEST ((idm_real_int)(((uint64_t)1 << (8 * sizeof(idm_real) - 1)) - 1))
#define EMPTY (-HIGHEST - 1)

typedef struct extrema_job {
    const idm_segment_reduce_args *args;
    int64_t copies, copy_size, tasks;
    idm_real_int *keys;
    atomic_llong next_entry;
    atomic_bool failed;
} extrema_job;

/* Its own inverse. */
IDM_INLINE idm_ivec in_order(idm_ivec bits) { return bits ^ ((bits < 0) & HIGHEST); }

/* `flip` is all ones for min, which reverses the order. */
IDM_INLINE idm_ivec keys_of(idm_vec x, idm_real_int flip) {
    const idm_ivec is_nan = x != x; // NOLINT(misc-redundant-expression)
    return ((in_order((idm_ivec)x) ^ flip) | is_nan) ^ (is_nan & EMPTY);
}

IDM_INLINE idm_ivec load_keys(const idm_real_int *from) {
    idm_ivec keys;
    memcpy(&keys, from, sizeof keys);
    return keys;
}

IDM_INLINE idm_ivec higher(idm_ivec a, idm_ivec b) {
    for (int lane = 0; lane < IDM_LANES; lane++) a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return a;
}

IDM_INLINE idm_real_int flip_of(const idm_segment_reduce_args *args) {
    return args->reduction == IDM_MIN ? -1 : 0;
}

IDM_INLINE void raise_values(idm_integers ids, const idm_segment_reduce_args *args, int64_t from,
                             int64_t to, idm_real_int *restrict best) {
    const idm_rows rows = args->rows;
    const int64_t bytes = idm_dtype_bytes(rows.dtype), id_bytes = ids.type == IDM_INT32 ? 4 : 8;
    idm_real_int keys[BLOCK];
    for (int64_t at = from; at < to; at += IDM_LANES) {
        __builtin_prefetch((const char *)rows.data + at * bytes + STREAM_BYTES);
        __builtin_prefetch((const char *)ids.data + at * id_bytes + STREAM_BYTES);
        const idm_ivec own =
            keys_of(idm_vec_read(rows.dtype, rows.data, at, to - at), flip_of(args));
        memcpy(keys + (at - from), &own, sizeof own);
    }
    for (int64_t i = from; i < to; i++) {
        const int64_t id = idm_integer_at(ids, i);
        if (id >= 0) best[id] = best[id] > keys[i - from] ? best[id] : keys[i - from];
    }
}

IDM_SPECIALISED void raise_rows(idm_dtype dtype, const idm_segment_reduce_args *args, int64_t from,
                                int64_t to, idm_real_int *best) {
    const idm_integers ids = args->segments.given;
    const int64_t dim = args->rows.dim, stride = dim * idm_dtype_bytes(dtype);
    const int64_t ahead =
        idm_ceil_div(LINES_AHEAD, idm_ceil_div(dim * IDM_SIZE_OF(*best), IDM_LINE));
    const int64_t last = args->segments.entries - 1;
    const uint64_t count = (uint64_t)args->segments.count;
    const idm_real_int flip = flip_of(args);
    const char *row = (const char *)args->rows.data + from * stride;
    for (int64_t i = from; i < to; i++, row += stride) {
        const int64_t id = idm_integer_at(ids, i),
                      later = idm_integer_at(ids, idm_min(i + ahead, last));
        if (id < 0) continue;
        idm_real_int *own = best + id * dim;
        const idm_real_int *next = best + ((uint64_t)later < count ? later : id) * dim;
        /* The last vector may repeat columns, which does no harm. */
        for (int64_t at = 0; at < dim; at += IDM_LANES) {
            const int64_t col = idm_min(at, dim - IDM_LANES);
            __builtin_prefetch(row + col * idm_dtype_bytes(dtype) + STREAM_BYTES);
            __builtin_prefetch(next + col, 1);
            const idm_ivec keys = higher(load_keys(own + col),
                                         keys_of(idm_vec_read(dtype, row, col, IDM_LANES), flip));
            memcpy(own + col, &keys, sizeof keys);
        }
    }
}

static void fill_copy(void *context, int64_t copy, int worker) {
    (void)worker;
    extrema_job *job = context;
    const idm_segment_reduce_args *args = job->args;
    const idm_segments *s = &args->segments;
    idm_real_int *best = job->keys + copy * job->copy_size;
    for (int64_t i = 0, size = job->copy_size; i < size; i++) best[i] = EMPTY;
    const int64_t grain = idm_ceil_div(4 * (int64_t)GRAIN_VALUES, args->rows.dim);
    for (int64_t at = 0; (at = atomic_fetch_add(&job->next_entry, grain)) < s->entries;) {
        for (const int64_t end = idm_min(at + grain, s->entries); at < end; at += BLOCK) {
            const int64_t stop = idm_min(at + BLOCK, end);
            if (!IDM_ISA_FP32(idm_given_valid)(s, at, stop))
                atomic_store(&job->failed, true);
            else if (args->rows.dim > 1)
                IDM_WITH_DTYPE(args->rows.dtype, raise_rows, args, at, stop, best);
            else if (s->given.type == IDM_INT32)
                raise_values((idm_integers){s->given.data, IDM_INT32}, args, at, stop, best);
            else
                raise_values((idm_integers){s->given.data, IDM_INT64}, args, at, stop, best);
        }
    }
}

static void write_block(const extrema_job *job, int64_t first, int64_t count) {
    const idm_segment_reduce_args args = *job->args;
    idm_real values[BLOCK];
    idm_ivec is_empty[BLOCK / IDM_LANES];
    for (int64_t at = 0; at < count; at += IDM_LANES) {
        idm_ivec keys = load_keys(job->keys + first + at);
        for (int64_t copy = 1; copy < job->copies; copy++)
            keys = higher(keys, load_keys(job->keys + copy * job->copy_size + first + at));
        is_empty[at / IDM_LANES] = keys == EMPTY;
        idm_vec_store(values + at, idm_vec_canonical((idm_vec)in_order(keys ^ flip_of(&args))));
    }
    if (args.after != IDM_IDENTITY) idm_activate_in_place(args.after, IDM_REAL, values, count);
    const idm_vec empty = idm_vec_splat((idm_real)args.empty);
    for (int64_t at = 0; at < count; at += IDM_LANES)
        idm_vec_write(args.rows.dtype, args.out, first + at,
                      idm_vec_select(is_empty[at / IDM_LANES], empty, idm_vec_load(values + at)),
                      count - at);
}

static void merge_copies(void *context, int64_t task, int worker) {
    (void)worker;
    const extrema_job *job = context;
    const int64_t size = job->args->segments.count * job->args->rows.dim;
    const int64_t blocks = idm_ceil_div(size, BLOCK),
                  end = idm_part_start(blocks, job->tasks, task + 1);
    for (int64_t block = idm_part_start(blocks, job->tasks, task); block < end; block++)
        write_block(job, block * BLOCK, idm_min(size - block * BLOCK, BLOCK));
}

static int64_t copies_for(const idm_cpu *cpu, const idm_segment_reduce_args *args) {
    return idm_min(idm_cpu_tasks(cpu, args->segments.entries * args->rows.dim, GRAIN_VALUES),
                   cpu->workers);
}

/* The copies must be small beside the input; more so for wide rows, whose sort costs little. */
bool IDM_ISA(idm_suits_private_extrema)(const idm_cpu *cpu, const idm_segment_reduce_args *args) {
    const int64_t dim = args->rows.dim, share = args->segments.entries / copies_for(cpu, args);
    if (args->reduction != IDM_MAX && args->reduction != IDM_MIN) return false;
    if (args->segments.count * dim * IDM_SIZE_OF(idm_real) > CACHED_BYTES) return false;
    return dim == 1 ? args->segments.count <= share
                    : dim >= IDM_LANES && args->segments.count <= share / 16;
}

bool IDM_ISA(idm_private_extrema)(const idm_cpu *cpu, const idm_segment_reduce_args *args,
                                  idm_scratch_allocator *allocator) {
    const int64_t size = args->segments.count * args->rows.dim;
    extrema_job job = {.args = args,
                       .copies = copies_for(cpu, args),
                       .copy_size = idm_round_up(size, IDM_LINE),
                       .tasks = idm_cpu_tasks(cpu, size, GRAIN_VALUES / 4)};
    job.keys = idm_scratch_take(allocator, job.copies * job.copy_size, sizeof *job.keys);
    if (!allocator->memory) return true;
    idm_threads_run(cpu->threads, job.copies, fill_copy, &job);
    idm_threads_run(cpu->threads, job.tasks, merge_copies, &job);
    return !job.failed;
}
