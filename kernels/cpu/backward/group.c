/* The threads partition the terms into buckets by the top of the key, in input order; then each
 * bucket, small enough for the cache, is sorted by one thread. */
#include "kernels/cpu/backward/group.h"

enum { BUCKET_RECORDS = 8192, OWN_SPARE_RECORDS = 32768 };

void idm_allocate_buckets(idm_grouping *job, const idm_cpu *cpu, idm_scratch_allocator *allocator) {
    job->cursors = idm_scratch_take(allocator, cpu->workers * IDM_MAX_BUCKETS, sizeof(int64_t));
    job->bucket_starts = idm_scratch_take(allocator, IDM_MAX_BUCKETS + 1, sizeof(int64_t));
}

void idm_allocate_grouping(idm_grouping *job, const idm_cpu *cpu, int64_t terms,
                           idm_scratch_allocator *allocator) {
    idm_allocate_buckets(job, cpu, allocator);
    job->records = idm_scratch_take(allocator, terms, sizeof(idm_sort_record));
    job->spare = idm_scratch_take(allocator, terms + 1, sizeof(idm_sort_record));
    job->own_spares = idm_scratch_take(allocator, cpu->workers * idm_min(terms, OWN_SPARE_RECORDS),
                                       sizeof(idm_sort_record));
    job->first_groups = idm_scratch_take(allocator, IDM_MAX_BUCKETS + 1, sizeof(int64_t));
}

void idm_allocate_own_groups(idm_grouping *job, const idm_cpu *cpu, int64_t terms,
                             idm_scratch_allocator *allocator) {
    idm_allocate_grouping(job, cpu, terms, allocator);
    job->groups.term_count = terms;
    job->groups.terms = idm_scratch_take(allocator, terms, sizeof(idm_term));
    job->groups.count = idm_scratch_take(allocator, 1, sizeof(int64_t));
    /* The sort is done with its spare before these are written. */
    job->groups.keys = (uint64_t *)job->spare;
    job->groups.starts = job->spare ? (int64_t *)job->spare + terms : NULL;
}

void idm_count_indices(const idm_grouping *job, int64_t part, idm_integers indices, int64_t count) {
    const idm_partitioner partitioner = idm_partitioner_of(job, part);
    const int64_t end = idm_part_start(count, job->parts, part + 1);
    for (int64_t i = idm_part_start(count, job->parts, part); i < end; i++)
        idm_partition_term(partitioner, (uint64_t)idm_integer_at(indices, i), false);
}

static void count_part(void *context, int64_t part, int worker) {
    (void)worker;
    const idm_grouping *job = context;
    memset(job->cursors + part * IDM_MAX_BUCKETS, 0, (size_t)job->buckets * sizeof(int64_t));
    job->partition(job, part, false);
}

static void place_part(void *context, int64_t part, int worker) {
    (void)worker;
    const idm_grouping *job = context;
    job->partition(job, part, true);
}

static void sort_bucket(void *context, int64_t bucket, int worker) {
    const idm_grouping *job = context;
    const int64_t first = job->bucket_starts[bucket];
    const int64_t count = job->bucket_starts[bucket + 1] - first;
    /* The thread's own spare is still in its cache from the last bucket. */
    const int64_t own = idm_min(job->groups.term_count, OWN_SPARE_RECORDS);
    idm_sort_record *spare = count <= own ? job->own_spares + worker * own : job->spare + first;
    job->first_groups[bucket + 1] = idm_sort_records(job->records + first, spare, count);
}

static void write_bucket(void *context, int64_t bucket, int worker) {
    (void)worker;
    const idm_grouping *job = context;
    const idm_groups groups = job->groups;
    const idm_sort_record *restrict records = job->records;
    const int64_t first = job->bucket_starts[bucket];
    /* Backwards, so that a group's start is the last one written: no branch to mispredict. */
    int64_t group = job->first_groups[bucket + 1];
    uint64_t key_after = UINT64_MAX;
    for (int64_t i = job->bucket_starts[bucket + 1] - 1; i >= first; i--) {
        const idm_sort_record record = records[i];
        group -= record.key != key_after;
        groups.keys[group] = key_after = record.key;
        groups.starts[group] = i;
        groups.terms[i] = job->group_of_id ? job->input_terms[record.position] : record.term;
        if (job->group_of_id) job->group_of_id[record.position] = group;
    }
}

int64_t idm_count_terms(idm_grouping *job, const idm_cpu *cpu, int64_t terms) {
    job->parts = idm_min(idm_cpu_tasks(cpu, terms, BUCKET_RECORDS), cpu->workers);
    idm_threads_run(cpu->threads, job->parts, count_part, job);
    int64_t start = 0, fullest = 0;
    for (int64_t bucket = 0; bucket < job->buckets; bucket++) {
        job->bucket_starts[bucket] = start;
        for (int64_t part = 0; part < job->parts; part++) {
            int64_t *cursor = &job->cursors[part * IDM_MAX_BUCKETS + bucket];
            const int64_t count = *cursor;
            *cursor = start;
            start += count;
        }
        fullest = idm_max(fullest, start - job->bucket_starts[bucket]);
    }
    job->bucket_starts[job->buckets] = start;
    return fullest;
}

void idm_place_terms(idm_grouping *job, const idm_cpu *cpu) {
    idm_threads_run(cpu->threads, job->parts, place_part, job);
}

void idm_group(idm_grouping *job, const idm_cpu *cpu, int key_bits) {
    const int64_t terms = job->groups.term_count;
    *job->groups.count = job->groups.starts[0] = 0;
    if (terms == 0) return;
    const int bucket_bits = (int)idm_min(
        idm_min(idm_bits_for(idm_ceil_div(terms, BUCKET_RECORDS)), IDM_MAX_BUCKET_BITS), key_bits);
    job->buckets = (int64_t)1 << bucket_bits;
    job->shift = key_bits - bucket_bits;

    idm_count_terms(job, cpu, terms);
    idm_place_terms(job, cpu);
    idm_threads_run(cpu->threads, job->buckets, sort_bucket, job);
    job->first_groups[0] = 0;
    for (int64_t b = 0; b < job->buckets; b++) job->first_groups[b + 1] += job->first_groups[b];
    idm_threads_run(cpu->threads, job->buckets, write_bucket, job);
    *job->groups.count = job->first_groups[job->buckets];
    job->groups.starts[*job->groups.count] = terms;
}
