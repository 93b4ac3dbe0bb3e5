/* The key ops. A pass cuts its items into ranges, and a thread fetches the buckets and keys of the
 * items ahead of the one that it works on. */
#include <string.h>

#include "kernels/common/key_batch.h"
#include "kernels/cpu/keys.h"

enum { GRAIN = 4096, MOST_TASKS = 256, AHEAD = 16 };

typedef void item_fn(const idm_key_args *args, int64_t item, idm_tally tally);
typedef void range_fn(const idm_key_args *args, int64_t begin, int64_t end, idm_tally tally);

typedef struct pass {
    const idm_key_args *args;
    range_fn *run;
    int64_t items, tasks;
    uint32_t firsts[MOST_TASKS + 1]; /* by task: the number of its first distinct id */
} pass;

static int64_t tasks_for(const idm_backend *backend, int64_t items, int64_t grain) {
    return items > 0 ? idm_min(idm_cpu_tasks(idm_cpu_of(backend), items, grain), MOST_TASKS) : 0;
}

static int64_t tally_count(const idm_distinct_ids *ids) {
    return idm_tally_of(ids->shard_count, 0);
}

static void run_task(void *context, int64_t task, int worker) {
    (void)worker;
    const pass *job = context;
    uint32_t near[IDM_NEAR_TALLIES] = {0};
    const idm_tally tally = {near, job->args->ids.tallies};
    job->run(job->args, idm_part_start(job->items, job->tasks, task),
             idm_part_start(job->items, job->tasks, task + 1), tally);
    idm_deliver_tally(tally, idm_min(tally_count(&job->args->ids), IDM_NEAR_TALLIES));
}

static void run_pass(idm_backend *backend, const idm_key_args *args, range_fn *run, int64_t items,
                     int64_t grain) {
    pass job = {
        .args = args, .run = run, .items = items, .tasks = tasks_for(backend, items, grain)};
    idm_threads_run(idm_cpu_of(backend)->threads, job.tasks, run_task, &job);
}

/* These must be inlined: GCC drops a call to a function that only prefetches. */
typedef void fetch_fn(const idm_key_args *args, int64_t item);

IDM_INLINE void fetch_nothing(const idm_key_args *args, int64_t item) { (void)args, (void)item; }

/* `far` fetches what `near` reads to find the addresses that `work` needs. */
IDM_INLINE void run_items(const idm_key_args *given, int64_t begin, int64_t end, idm_tally tally,
                          fetch_fn *far, fetch_fn *near, item_fn *work) {
    const idm_key_args args = *given;
    for (int64_t item = begin; item < end; item++) {
        if (item + AHEAD + AHEAD < end) far(&args, item + AHEAD + AHEAD);
        if (item + AHEAD < end) near(&args, item + AHEAD);
        work(&args, item, tally);
    }
}

/* The function `name` runs `work` on a range of items. */
#define RANGE_OF(name, far, near, work)                                                            \
    static void name(const idm_key_args *args, int64_t begin, int64_t end, idm_tally tally) {      \
        run_items(args, begin, end, tally, far, near, work);                                       \
    }

IDM_INLINE void fetch_bucket(const idm_key_args *args, int64_t number) {
    const idm_named_id named = args->ids.distinct[number];
    idm_fetch_bucket(&args->ids.tables[named.shard].rows, named.id);
}

IDM_INLINE void fetch_entry_of(const idm_key_map *map, int64_t key, bool with_step) {
    if (!map->buckets) return;
    const uint64_t hash = idm_key_hash(key);
    int64_t place = idm_hash_place(hash, map->bucket_count);
    const int64_t number = idm_probe(map, hash, &place);
    __builtin_prefetch(map->keys + number);
    if (with_step) __builtin_prefetch(map->steps + number);
    if (map->counts) __builtin_prefetch(map->counts + number);
}

IDM_INLINE void fetch_entry(const idm_key_args *args, int64_t number) {
    const idm_named_id named = args->ids.distinct[number];
    fetch_entry_of(&args->ids.tables[named.shard].rows, named.id, !args->none_held);
}

IDM_INLINE void fetch_fresh_bucket(const idm_key_args *args, int64_t fresh) {
    fetch_bucket(args, args->ids.fresh[fresh]);
}

IDM_INLINE void fetch_step_or_bucket(const idm_key_args *args, int64_t number) {
    const idm_named_id named = args->ids.distinct[number];
    const idm_mapped_table *table = &args->ids.tables[named.shard];
    if (args->ids.marks[number] == IDM_ID_UNKNOWN)
        idm_fetch_bucket(&table->waiting, named.id);
    else if (table->keyed)
        __builtin_prefetch(table->rows.steps + args->ids.rows[number]);
}

IDM_INLINE void fetch_waiting_entry(const idm_key_args *args, int64_t number) {
    const idm_named_id named = args->ids.distinct[number];
    if (args->ids.marks[number] == IDM_ID_UNKNOWN)
        fetch_entry_of(&args->ids.tables[named.shard].waiting, named.id, true);
}

IDM_INLINE void fetch_set(const idm_key_args *args, int64_t i) {
    __builtin_prefetch(args->ids.set + idm_place_in_set(&args->ids, args->ids.named[i]));
}

IDM_INLINE void fetch_equal(const idm_key_args *args, int64_t i) {
    const idm_distinct_ids *ids = &args->ids;
    const uint32_t entry = idm_atomic_load(ids->set + idm_place_in_set(ids, ids->named[i]));
    __builtin_prefetch(ids->named + entry - (entry != 0));
}

IDM_INLINE void start_row(const idm_key_args *args, int64_t fresh, idm_tally tally) {
    (void)tally;
    idm_start_row(args, fresh, 0, 1);
}

RANGE_OF(make_some_sort_ids, fetch_set, fetch_equal, idm_make_sort_id)
RANGE_OF(name_some_requests, fetch_nothing, fetch_nothing, idm_name_request)
RANGE_OF(find_some, fetch_bucket, fetch_entry, idm_find_row)
RANGE_OF(insert_some, fetch_nothing, fetch_fresh_bucket, idm_insert_fresh)
RANGE_OF(start_some, fetch_nothing, fetch_nothing, start_row)
RANGE_OF(write_some, fetch_nothing, fetch_nothing, idm_write_slot)
RANGE_OF(rewrite_some, fetch_nothing, fetch_nothing, idm_rewrite_slot)
RANGE_OF(commit_some, fetch_step_or_bucket, fetch_waiting_entry, idm_commit_id)
RANGE_OF(release_some, fetch_nothing, fetch_nothing, idm_release_id)
RANGE_OF(add_some_tallies, fetch_nothing, fetch_nothing, idm_add_tallies)

static void name_some_bags(const idm_key_args *given, int64_t begin, int64_t end, idm_tally tally) {
    (void)tally;
    const idm_key_args args = *given;
    for (int64_t bag = begin, slot = begin % args.bags.slot_count; bag < end; bag++) {
        idm_name_ids_of_bag(&args, bag, slot, 0, 1);
        slot = idm_next_place(slot, args.bags.slot_count);
    }
}

static void name_ids(idm_backend *backend, const idm_key_args *args) {
    const int64_t bags = args->bags.samples * args->bags.slot_count;
    run_pass(backend, args, name_some_bags, bags, 1 + GRAIN * bags / (bags + args->ids.count + 1));
}

static void clear_set(const idm_distinct_ids *ids) {
    memset(ids->set, 0, (size_t)idm_id_set_size(ids->count) * sizeof *ids->set);
}

static void make_sort_ids(idm_backend *backend, const idm_key_args *args) {
    clear_set(&args->ids);
    run_pass(backend, args, make_some_sort_ids, args->ids.count, GRAIN);
}

static void name_requests(idm_backend *backend, const idm_key_args *args) {
    run_pass(backend, args, name_some_requests, *args->groups.count, GRAIN);
}

static void find_firsts(void *context, int64_t task, int worker) {
    (void)worker;
    pass *job = context;
    const idm_key_args args = *job->args;
    const int64_t end = idm_part_start(job->items, job->tasks, task + 1);
    uint32_t distinct = 0;
    for (int64_t i = idm_part_start(job->items, job->tasks, task); i < end; i++) {
        if (i + AHEAD + AHEAD < end) fetch_set(&args, i + AHEAD + AHEAD);
        if (i + AHEAD < end) fetch_equal(&args, i + AHEAD);
        distinct += (args.ids.firsts[i] = idm_first_equal(&args.ids, i)) == i;
    }
    job->firsts[task + 1] = distinct;
}

static void list_firsts(void *context, int64_t task, int worker) {
    (void)worker;
    const pass *job = context;
    const idm_distinct_ids ids = job->args->ids;
    uint32_t near[IDM_NEAR_TALLIES] = {0};
    const idm_tally tally = {near, ids.tallies};
    /* The places are gathered first, with no branch to mispredict. Nothing is fresh yet. */
    const int64_t first = job->firsts[task], end = job->firsts[task + 1];
    for (int64_t i = idm_part_start(job->items, job->tasks, task), at = first; at < end; i++) {
        ids.fresh[at] = (uint32_t)i;
        at += ids.firsts[i] == i;
    }
    for (int64_t at = first; at < end; at++) idm_list_id(&ids, ids.fresh[at], (uint32_t)at, tally);
    idm_deliver_tally(tally, idm_min(tally_count(&ids), IDM_NEAR_TALLIES));
}

static void list_distinct(idm_backend *backend, const idm_key_args *args) {
    const idm_distinct_ids *ids = &args->ids;
    idm_threads *threads = idm_cpu_of(backend)->threads;
    pass job = {.args = args, .items = ids->count, .tasks = tasks_for(backend, ids->count, GRAIN)};
    memset(ids->tallies, 0, (size_t)tally_count(ids) * sizeof *ids->tallies);
    clear_set(ids);
    idm_threads_run(threads, job.tasks, find_firsts, &job);
    for (int64_t task = 0; task < job.tasks; task++) job.firsts[task + 1] += job.firsts[task];
    idm_threads_run(threads, job.tasks, list_firsts, &job);
    ids->tallies[IDM_TALLY_DISTINCT] = job.firsts[job.tasks];
}

/* Runs a pass over the distinct ids, and inserts those that it finds fresh. */
static void run_and_insert(idm_backend *backend, const idm_key_args *args, range_fn *run) {
    uint32_t *tallies = args->ids.tallies;
    tallies[IDM_TALLY_FRESH] = 0;
    run_pass(backend, args, run, tallies[IDM_TALLY_DISTINCT], GRAIN / 4);
    /* Threads would mostly wait for each other at a map's counter. */
    run_pass(backend, args, insert_some, tallies[IDM_TALLY_FRESH], INT64_MAX);
}

static void find_rows(idm_backend *backend, const idm_key_args *args) {
    run_and_insert(backend, args, find_some);
}

static void start_rows(idm_backend *backend, const idm_key_args *args) {
    run_pass(backend, args, start_some, args->ids.tallies[IDM_TALLY_FRESH],
             1 + 4 * (int64_t)GRAIN / idm_max(args->shards.max_dim, 1));
}

static void write_slots(idm_backend *backend, const idm_key_args *args) {
    run_pass(backend, args, write_some, args->ids.count, GRAIN);
    if (!args->trains) run_pass(backend, args, add_some_tallies, args->ids.shard_count, GRAIN);
}

static void rewrite_slots(idm_backend *backend, const idm_key_args *args) {
    run_pass(backend, args, rewrite_some, args->ids.count, GRAIN);
}

static void commit(idm_backend *backend, const idm_key_args *args) {
    run_and_insert(backend, args, commit_some);
    run_pass(backend, args, add_some_tallies, args->ids.shard_count, GRAIN);
}

static void release(idm_backend *backend, const idm_key_args *args) {
    run_pass(backend, args, release_some, args->ids.tallies[IDM_TALLY_DISTINCT], GRAIN);
}

const idm_key_ops idm_cpu_key_ops = {.name_ids = name_ids,
                                     .make_sort_ids = make_sort_ids,
                                     .name_requests = name_requests,
                                     .list_distinct = list_distinct,
                                     .find_rows = find_rows,
                                     .start_rows = start_rows,
                                     .write_slots = write_slots,
                                     .rewrite_slots = rewrite_slots,
                                     .commit = commit,
                                     .release = release,
                                     .rebuild = idm_cpu_rebuild_map,
                                     .evict = idm_cpu_evict};
