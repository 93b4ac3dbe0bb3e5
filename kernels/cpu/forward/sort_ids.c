/* The high digit comes first, so that the second pass works on buckets that fit the cache. A pass
 * over the whole input, or over a large bucket, is shared by the threads; small buckets go to one
 * thread each. */
#include "kernels/cpu/forward/sort_ids.h"

#include <stdatomic.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { DIGIT_BITS = 12, LEAST_HIGH_BITS = 8, GRAIN = 16384, ROWS_AHEAD = 32 };

/* Partitions the positions from `begin` to `end` into buckets, which start at `begin` too. */
typedef struct pass {
    const idm_segments *segments; /* the input of the first pass; NULL for the second */
    const idm_rows *values;
    idm_partitioned_id *records; /* between the passes; NULL if there is only one */
    uint32_t *items;
    char *rows; /* if set, it receives the rows of `values` */
    int64_t begin, end, first_id, buckets;
    int shift;
    int64_t tasks, counter_stride;
    uint32_t *counters;
    atomic_bool *failed;
} pass;

/* `is_usual` promises two passes of fp32 values, which is where this loop matters most. */
IDM_INLINE void partition_ids(const pass *shared, idm_index_type type, bool is_usual, int64_t from,
                              int64_t to, uint32_t *restrict next, bool place) {
    const pass p = *shared;
    const idm_integers ids = {p.segments->given.data, type};
    const uint64_t count = (uint64_t)p.segments->count;
    const idm_rows values = p.values ? *p.values : (idm_rows){0};
    for (int64_t i = from; i < to; i++) {
        const int64_t id = idm_integer_at(ids, i);
        if (__builtin_expect((uint64_t)id >= count, 0)) {
            if (id >= 0) atomic_store(p.failed, true);
            continue;
        }
        const uint32_t at = next[id >> p.shift]++;
        if (!place) continue;
        const uint32_t item =
            is_usual || p.values
                ? idm_float_bits(idm_widen(values.data, is_usual ? IDM_FP32 : values.dtype, i))
                : (uint32_t)i;
        if (is_usual || p.records) {
            p.records[at] = (idm_partitioned_id){(uint32_t)id, item};
            __builtin_prefetch((char *)(p.records + at) + IDM_LINE, 1);
        } else {
            p.items[at] = item;
            __builtin_prefetch((char *)(p.items + at) + IDM_LINE, 1);
        }
    }
}

/* Rows are written past the cache, which would otherwise read each line first. */
static void partition_rows(const pass *shared, int64_t from, int64_t to, uint32_t *restrict next) {
    const pass p = *shared;
    const idm_integers ids = p.segments->given;
    const uint64_t count = (uint64_t)p.segments->count;
    const int64_t bytes = p.values->dim * idm_dtype_bytes(p.values->dtype);
    const char *data = p.values->data;
    for (int64_t i = from; i < to; i++) {
        const int64_t id = idm_integer_at(ids, i);
        if ((uint64_t)id >= count) continue;
        const int64_t at = next[id >> p.shift]++;
        p.records[at] = (idm_partitioned_id){(uint32_t)id, (uint32_t)i};
        __builtin_prefetch((char *)(p.records + at) + IDM_LINE, 1);
        __builtin_prefetch(data + (i + ROWS_AHEAD) * bytes);
#ifdef __SSE2__
        for (int64_t byte = 0; byte < bytes; byte += IDM_SIZE_OF(__m128i))
            _mm_stream_si128((void *)(p.rows + at * bytes + byte),
                             _mm_loadu_si128((const void *)(data + i * bytes + byte)));
#else
        memcpy(p.rows + at * bytes, data + i * bytes, (size_t)bytes);
#endif
    }
#ifdef __SSE2__
    _mm_sfence();
#endif
}

IDM_INLINE void partition(const pass *p, int64_t task, bool place) {
    uint32_t *restrict next = p->counters + task * p->counter_stride;
    const int64_t from = p->begin + idm_part_start(p->end - p->begin, p->tasks, task);
    const int64_t to = p->begin + idm_part_start(p->end - p->begin, p->tasks, task + 1);
    if (!place) memset(next, 0, (size_t)p->buckets * sizeof *next);
    if (place && p->rows) {
        partition_rows(p, from, to, next);
    } else if (p->segments && p->segments->given.type == IDM_INT32) {
        if (p->records && p->values && p->values->dtype == IDM_FP32)
            partition_ids(p, IDM_INT32, true, from, to, next, place);
        else
            partition_ids(p, IDM_INT32, false, from, to, next, place);
    } else if (p->segments) {
        partition_ids(p, IDM_INT64, false, from, to, next, place);
    } else {
        const idm_partitioned_id *records = p->records;
        uint32_t *restrict items = p->items;
        for (int64_t i = from, first_id = p->first_id; i < to; i++) {
            const uint32_t at = next[records[i].id - first_id]++;
            if (place) items[at] = records[i].item;
        }
    }
}

static void count_part(void *context, int64_t task, int worker) {
    (void)worker;
    partition(context, task, false);
}

static void place_part(void *context, int64_t task, int worker) {
    (void)worker;
    partition(context, task, true);
}

/* Writes where each bucket starts, and returns where the last one ends. */
static int64_t run_pass(idm_threads *threads, pass *p, int64_t *starts) {
    idm_threads_run(threads, p->tasks, count_part, p);
    int64_t at = p->begin;
    for (int64_t bucket = 0; bucket < p->buckets; bucket++) {
        starts[bucket] = at;
        for (int64_t task = 0; task < p->tasks; task++) {
            uint32_t *counter = &p->counters[task * p->counter_stride + bucket];
            const uint32_t count = *counter;
            *counter = (uint32_t)at;
            at += count;
        }
    }
    idm_threads_run(threads, p->tasks, place_part, p);
    return at;
}

typedef struct sort_job {
    const idm_cpu *cpu;
    pass high;
    int64_t *bucket_starts, *offsets;
} sort_job;

IDM_INLINE int64_t tasks_for(const idm_cpu *cpu, int64_t entries) {
    return idm_max(idm_min(entries / GRAIN, cpu->workers), 1);
}

static bool is_large(const sort_job *job, int64_t bucket) {
    const int64_t size = job->bucket_starts[bucket + 1] - job->bucket_starts[bucket];
    return size > job->high.end / job->cpu->workers / 4 && tasks_for(job->cpu, size) > 1;
}

static void sort_bucket(const sort_job *job, int64_t bucket, bool is_shared, int worker) {
    pass low = job->high;
    low.segments = NULL;
    low.begin = job->bucket_starts[bucket];
    low.end = job->bucket_starts[bucket + 1];
    low.first_id = bucket << low.shift;
    low.buckets = idm_min((int64_t)1 << low.shift, job->high.segments->count - low.first_id);
    low.tasks = is_shared ? tasks_for(job->cpu, low.end - low.begin) : 1;
    low.counters += worker * low.counter_stride;
    run_pass(job->cpu->threads, &low, job->offsets + low.first_id);
}

static void sort_small_bucket(void *context, int64_t bucket, int worker) {
    if (!is_large(context, bucket)) sort_bucket(context, bucket, false, worker);
}

static pass first_pass(const idm_cpu *cpu, const idm_segments *segments, const idm_rows *values,
                       int shift, idm_scratch_allocator *allocator, atomic_bool *failed) {
    const int64_t buckets = idm_ceil_div(segments->count, (int64_t)1 << shift);
    const int64_t stride = idm_round_up(idm_max(buckets, (int64_t)1 << shift), IDM_LINE);
    pass p = {.segments = segments,
              .values = values,
              .end = segments->entries,
              .buckets = buckets,
              .shift = shift,
              .tasks = tasks_for(cpu, segments->entries),
              .counter_stride = stride,
              .counters = idm_scratch_take(allocator, cpu->workers * stride, sizeof(uint32_t)),
              .failed = failed};
    if (shift > 0) p.records = idm_scratch_take(allocator, segments->entries, sizeof *p.records);
    return p;
}

bool idm_partition_ids(const idm_cpu *cpu, const idm_segments *segments, const idm_rows *values,
                       int shift, idm_scratch_allocator *allocator,
                       idm_partitioned_ids *partitioned) {
    atomic_bool failed = false;
    pass p = first_pass(cpu, segments, values, shift, allocator, &failed);
    if (values && values->dim > 1)
        p.rows = idm_scratch_take(allocator, segments->entries * values->dim,
                                  idm_dtype_bytes(values->dtype));
    *partitioned = (idm_partitioned_ids){
        idm_scratch_take(allocator, p.buckets + 1, sizeof(int64_t)), p.records, p.rows};
    if (allocator->memory)
        partitioned->starts[p.buckets] = run_pass(cpu->threads, &p, partitioned->starts);
    return !failed;
}

bool idm_sort_ids(const idm_cpu *cpu, const idm_segments *segments, const idm_rows *values,
                  idm_scratch_allocator *allocator, idm_sorted_ids *sorted) {
    const int bits = idm_bits_for(segments->count);
    const int shift = bits <= DIGIT_BITS
                          ? 0
                          : (int)idm_max(idm_min(bits - LEAST_HIGH_BITS, DIGIT_BITS), bits / 2);
    atomic_bool failed = false;
    sort_job job = {cpu, .high = first_pass(cpu, segments, values, shift, allocator, &failed)};
    pass *high = &job.high;
    high->items = sorted->items =
        idm_scratch_take(allocator, segments->entries, sizeof *sorted->items);
    job.offsets = sorted->offsets =
        idm_scratch_take(allocator, segments->count + 1, sizeof(int64_t));
    job.bucket_starts =
        shift ? idm_scratch_take(allocator, high->buckets + 1, sizeof(int64_t)) : job.offsets;
    if (!allocator->memory) return true;

    job.offsets[segments->count] = job.bucket_starts[high->buckets] =
        run_pass(cpu->threads, high, job.bucket_starts);
    if (failed || shift == 0) return !failed;
    for (int64_t bucket = 0; bucket < high->buckets; bucket++)
        if (is_large(&job, bucket)) sort_bucket(&job, bucket, true, 0);
    idm_threads_run(cpu->threads, high->buckets, sort_small_bucket, &job);
    return true;
}
