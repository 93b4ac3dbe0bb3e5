/* The passes over whole key maps: rebuilding the buckets, and eviction. */
#include <string.h>

#include "kernels/common/key_eviction.h"
#include "kernels/cpu/keys.h"

enum { GRAIN = 16384, AHEAD = 32 };

typedef struct map_job {
    const idm_key_map *map;
    int64_t items, tasks;
    const idm_eviction_args *args;
    int64_t index; /* of the map in `args` */
} map_job;

static void run(idm_backend *backend, map_job job, int64_t grain, idm_task_fn *task) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    job.tasks = idm_cpu_tasks(cpu, job.items, grain);
    if (job.items > 0) idm_threads_run(cpu->threads, job.tasks, task, &job);
}

static void clear_buckets(void *context, int64_t task, int worker) {
    (void)worker;
    const map_job *job = context;
    const int64_t first = idm_part_start(job->items, job->tasks, task);
    memset(job->map->buckets + first, 0,
           (size_t)(idm_part_start(job->items, job->tasks, task + 1) - first) * sizeof(uint32_t));
}

static void reenter_keys(void *context, int64_t task, int worker) {
    (void)worker;
    const map_job *job = context;
    const idm_key_map map = *job->map;
    const int64_t end = idm_part_start(job->items, job->tasks, task + 1);
    for (int64_t number = idm_part_start(job->items, job->tasks, task); number < end; number++) {
        idm_fetch_bucket(&map, map.keys[idm_min(number + AHEAD, end - 1)]);
        idm_reenter_key(&map, number);
    }
}

void idm_cpu_rebuild_map(idm_backend *backend, const idm_key_map *map) {
    run(backend, (map_job){.map = map, .items = map->bucket_count}, GRAIN, clear_buckets);
    run(backend, (map_job){.map = map, .items = map->capacity}, GRAIN, reenter_keys);
}

static void visit(void *context, int64_t task, int worker) {
    (void)worker;
    const map_job *job = context;
    const idm_eviction_args args = *job->args;
    const idm_key_map map = *job->map;
    idm_key_cutoff *cutoff = &args.cutoffs[job->index];
    /* Other threads are adding to the count of candidates. */
    const idm_key_cutoff point = {.step = cutoff->step,
                                  .floor = cutoff->floor,
                                  .order = cutoff->order,
                                  .bound = cutoff->bound};
    uint32_t near[IDM_NEAR_TALLIES] = {0};
    const idm_tally tally = {near, args.bins + job->index * IDM_KEY_BINS};
    const int64_t end = idm_part_start(job->items, job->tasks, task + 1);
    for (int64_t item = idm_part_start(job->items, job->tasks, task); item < end; item++)
        idm_visit_item(args.pass, args.shift, &map, &point, cutoff, item, tally);
    idm_deliver_tally(tally, IDM_KEY_BINS);
}

void idm_cpu_evict(idm_backend *backend, const idm_eviction_args *args) {
    for (int64_t m = 0; m < args->map_count; m++) {
        if (args->pass < IDM_EVICT_SWEEP) {
            idm_decide_for_map(args, m);
            continue;
        }
        const map_job job = {idm_evicting_map(args, m), idm_items_to_visit(args, m), 0, args, m};
        run(backend, job, args->pass < IDM_EVICT_COUNT_STEPS ? GRAIN / 16 : GRAIN, visit);
    }
}
