/* Groups gradient terms by row. The threads deal the terms into buckets by the top of the key, in
 * input order; then each bucket, small enough for the cache, is sorted by one thread. */
#include "kernels/cpu/backward/group.h"
#include "kernels/cpu/backward/sort.h"

enum { MAX_BUCKET_BITS = 10, MAX_BUCKETS = 1 << MAX_BUCKET_BITS };
enum { BUCKET_RECORDS = 8192, OWN_SPARE_RECORDS = 32768, RECORDS_AHEAD = 8 };

typedef struct group_job {
    const idm_group_bags_args *bag_args; /* or NULL, and then there are keys */
    const uint64_t *keys;
    idm_groups groups;
    int64_t *group_of_id;
    int64_t parts, buckets;
    int shift;
    idm_record *records, *spare, *own_spares;
    idm_term *input_terms; /* with group_of_id, records carry positions and the terms wait here */
    int64_t *cursors;      /* [part][bucket] */
    int64_t *bucket_starts, *first_groups;
} group_job;

static int64_t carve(group_job *job, const idm_cpu *cpu, int64_t ids, void *scratch) {
    idm_carver carver = {scratch, 0};
    job->records = idm_carve(&carver, ids, sizeof(idm_record));
    job->spare = idm_carve(&carver, ids, sizeof(idm_record));
    job->input_terms = idm_carve(&carver, ids, sizeof(idm_term));
    job->own_spares = idm_carve(&carver, cpu->workers * OWN_SPARE_RECORDS, sizeof(idm_record));
    job->cursors = idm_carve(&carver, cpu->workers * MAX_BUCKETS, sizeof(int64_t));
    job->bucket_starts = idm_carve(&carver, MAX_BUCKETS + 1, sizeof(int64_t));
    job->first_groups = idm_carve(&carver, MAX_BUCKETS + 1, sizeof(int64_t));
    return carver.used;
}

int64_t idm_cpu_group_scratch(const idm_cpu *cpu, int64_t ids) {
    group_job job;
    return carve(&job, cpu, ids, NULL);
}

int64_t idm_cpu_first_bag(const idm_bags *bags, int64_t parts, int64_t index) {
    int64_t low = 0, high = bags->samples * bags->slot_count;
    const int64_t target = idm_part_start(high + bags->id_count, parts, index);
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (middle + bags->offsets[middle] < target)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Counts one part's terms into their buckets, or, with `place`, puts them there. */
IDM_INLINE void deal_bags(const group_job *job, int64_t part, bool place, bool local) {
    const idm_bags bags = job->bag_args->bags;
    idm_key_layout layout = job->bag_args->layout;
    if (local) layout.owners = 1, layout.subtree_bits = 0; /* as they are, but now constants */
    const uint32_t unit = (uint32_t)job->bag_args->unit;
    const int64_t per_sample = job->bag_args->per_sample;
    const int shift = job->shift;
    int64_t *restrict cursors = job->cursors + part * MAX_BUCKETS;
    idm_record *restrict records = job->records;
    idm_term *restrict input_terms = job->group_of_id ? job->input_terms : NULL;

    const int64_t begin = idm_cpu_first_bag(&bags, job->parts, part);
    const int64_t end = idm_cpu_first_bag(&bags, job->parts, part + 1);
    int64_t sample = begin / bags.slot_count, index = begin % bags.slot_count;
    for (int64_t bag = begin; bag < end; bag++) {
        const idm_slot slot = bags.slots[index];
        const int64_t first = bags.offsets[bag], count = bags.offsets[bag + 1] - first;
        const float *weights = slot.weighted && count ? bags.weights + first : NULL;
        const bool divides = place && slot.pooling != IDM_SUM;
        const float divisor = divides ? idm_bag_divisor(slot.pooling, weights, count) : 1.0f;
        idm_term term = {(uint32_t)(sample * per_sample) + (uint32_t)slot.column / unit,
                         divides ? idm_bag_divide(1.0f, divisor) : 1.0f};
        for (int64_t i = 0; i < count; i++) {
            const uint64_t key = idm_key_of(&layout, slot.shard, bags.ids[first + i], sample);
            const int64_t at = cursors[key >> shift]++;
            if (!place) continue;
            __builtin_prefetch(records + at + RECORDS_AHEAD,
                               1); /* too many streams for the CPU's own */
            if (weights) term.factor = idm_bag_divide(weights[i], divisor);
            if (input_terms) {
                input_terms[first + i] = term;
                records[at] = (idm_record){.key = key, .position = first + i};
            } else {
                records[at] = (idm_record){.key = key, .term = term};
            }
        }
        if (++index == bags.slot_count) index = 0, sample++;
    }
}

IDM_INLINE void deal_keys(const group_job *job, int64_t part, bool place) {
    int64_t *restrict cursors = job->cursors + part * MAX_BUCKETS;
    const int64_t end = idm_part_start(job->groups.term_count, job->parts, part + 1);
    for (int64_t i = idm_part_start(job->groups.term_count, job->parts, part); i < end; i++) {
        const int64_t at = cursors[job->keys[i] >> job->shift]++;
        if (place) job->records[at] = (idm_record){job->keys[i], .term = {(uint32_t)i, 1.0f}};
    }
}

IDM_INLINE void deal(const group_job *job, int64_t part, bool place) {
    if (!job->bag_args)
        deal_keys(job, part, place);
    else if (job->bag_args->layout.owners == 1 && job->bag_args->layout.subtree_bits == 0)
        deal_bags(job, part, place, true);
    else
        deal_bags(job, part, place, false);
}

static void count_part(void *context, int64_t part, int worker) {
    (void)worker;
    const group_job *job = context;
    memset(job->cursors + part * MAX_BUCKETS, 0, (size_t)job->buckets * sizeof(int64_t));
    deal(job, part, false);
}

static void place_part(void *context, int64_t part, int worker) {
    (void)worker;
    deal(context, part, true);
}

static void sort_bucket(void *context, int64_t bucket, int worker) {
    const group_job *job = context;
    const int64_t first = job->bucket_starts[bucket];
    const int64_t count = job->bucket_starts[bucket + 1] - first;
    /* The thread's own spare is still in its cache from the last bucket. */
    idm_record *spare = count <= OWN_SPARE_RECORDS
                            ? job->own_spares + (int64_t)worker * OWN_SPARE_RECORDS
                            : job->spare + first;
    job->first_groups[bucket + 1] = idm_sort_records(job->records + first, spare, count);
}

static void write_bucket(void *context, int64_t bucket, int worker) {
    (void)worker;
    const group_job *job = context;
    const idm_groups groups = job->groups;
    const idm_record *restrict records = job->records;
    const int64_t first = job->bucket_starts[bucket];
    /* Backwards, so that a group's start is simply the last one written: no branch to mispredict.
     */
    int64_t group = job->first_groups[bucket + 1];
    uint64_t key_after = UINT64_MAX;
    for (int64_t i = job->bucket_starts[bucket + 1] - 1; i >= first; i--) {
        const idm_record record = records[i];
        group -= record.key != key_after;
        groups.keys[group] = key_after = record.key;
        groups.starts[group] = i;
        groups.terms[i] = job->group_of_id ? job->input_terms[record.position] : record.term;
        if (job->group_of_id) job->group_of_id[record.position] = group;
    }
}

static void counts_to_cursors(const group_job *job) {
    int64_t start = 0;
    for (int64_t bucket = 0; bucket < job->buckets; bucket++) {
        job->bucket_starts[bucket] = start;
        for (int64_t part = 0; part < job->parts; part++) {
            int64_t *cursor = &job->cursors[part * MAX_BUCKETS + bucket];
            const int64_t count = *cursor;
            *cursor = start;
            start += count;
        }
    }
    job->bucket_starts[job->buckets] = start;
}

static void group(const idm_cpu *cpu, group_job *job, int key_bits, void *scratch) {
    const int64_t terms = job->groups.term_count;
    *job->groups.count = job->groups.starts[0] = 0;
    if (terms == 0) return;
    carve(job, cpu, terms, scratch);
    const int bucket_bits = (int)idm_min(
        idm_min(idm_bits_for(idm_ceil_div(terms, BUCKET_RECORDS)), MAX_BUCKET_BITS), key_bits);
    job->buckets = (int64_t)1 << bucket_bits;
    job->shift = key_bits - bucket_bits;
    job->parts = idm_min(idm_cpu_tasks(cpu, terms, BUCKET_RECORDS), cpu->workers);

    idm_threads_run(cpu->threads, job->parts, count_part, job);
    counts_to_cursors(job);
    idm_threads_run(cpu->threads, job->parts, place_part, job);
    idm_threads_run(cpu->threads, job->buckets, sort_bucket, job);
    job->first_groups[0] = 0;
    for (int64_t b = 0; b < job->buckets; b++) job->first_groups[b + 1] += job->first_groups[b];
    idm_threads_run(cpu->threads, job->buckets, write_bucket, job);
    *job->groups.count = job->first_groups[job->buckets];
    job->groups.starts[*job->groups.count] = terms;
}

void idm_cpu_group_bags(idm_backend *backend, const idm_group_bags_args *args, void *scratch) {
    group_job job = {.bag_args = args, .groups = args->groups, .group_of_id = args->group_of_id};
    group(idm_cpu_of(backend), &job, idm_key_bits(&args->layout), scratch);
}

void idm_cpu_group_keys(idm_backend *backend, const idm_group_keys_args *args, void *scratch) {
    group_job job = {.keys = args->keys, .groups = args->groups};
    group(idm_cpu_of(backend), &job, args->key_bits, scratch);
}
