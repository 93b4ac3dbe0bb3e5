/* The CPU's import of a caller's bags. A task takes tiles of samples, and within a tile one feature
 * after another, so that it reads feature-major arrays in runs and writes inside the cache. */
#include "kernels/common/input.h"

#include <stdatomic.h>

#include "kernels/cpu/cpu.h"

enum { TILE = 64, TASK_ITEMS = 16384 };

typedef struct import_job {
    const idm_import_args *args;
    int64_t tiles, tasks;
    /* For feature-major input. `sources` first holds counts of ids, and then where they start. */
    int64_t *sources; /* [feature][tile] */
    int64_t *targets; /* by tile: its first id in sample-major order */
    bool *one_each;   /* by tile: all of its bags have one id */
    atomic_bool faulty;
} import_job;

/* Takes the `count` samples of a tile, and returns whether they are good. */
typedef bool tile_step(const import_job *job, int64_t tile, int64_t count);

typedef struct tile_run {
    import_job *job;
    tile_step *step;
} tile_run;

/* The last samples come first, so that pooling begins with ids that are still in the cache. */
static void run_tiles(void *context, int64_t task, int worker) {
    (void)worker;
    const tile_run *run = context;
    import_job *job = run->job;
    const int64_t part = job->tasks - 1 - task;
    const int64_t end = idm_part_start(job->tiles, job->tasks, part + 1);
    bool good = true;
    for (int64_t tile = idm_part_start(job->tiles, job->tasks, part); tile < end; tile++)
        good &= run->step(job, tile, idm_min(TILE, job->args->samples - tile * TILE));
    if (!good) job->faulty = true;
}

static bool for_each_tile(idm_backend *backend, import_job *job, int64_t work, tile_step *step) {
    tile_run run = {job, step};
    job->tasks = idm_min(idm_ceil_div(work, TASK_ITEMS), job->tiles);
    if (job->tasks > 0) idm_threads_run(idm_cpu_of(backend)->threads, job->tasks, run_tiles, &run);
    return !job->faulty;
}

static bool copy_tile(const import_job *job, int64_t tile, int64_t count) {
    const idm_import_args args = *job->args;
    int64_t bag = tile * TILE * args.features;
    bool good = true;
    for (int64_t sample = 0; sample < count; sample++) {
        for (int64_t f = 0; f < args.features; f++, bag++) {
            const int64_t from = args.offsets[bag], end = args.offsets[bag + 1];
            if (!idm_lies_in_ids(&args, from, end)) return false;
            args.out_offsets[bag] = from;
            good &= idm_import_bag(&args, args.rules[f],
                                   (idm_bag_copy){bag, from, from, end - from}, 0, 1);
        }
    }
    return good;
}

static bool count_tile(const import_job *job, int64_t tile, int64_t count) {
    const idm_import_args args = *job->args;
    uint64_t bits = 0;
    bool one_each = true;
    for (int64_t f = 0; f < args.features; f++) {
        const int64_t first = f * args.samples + tile * TILE;
        uint64_t sum = 0, any = 0;
        for (int64_t i = 0; args.lengths32 && i < count; i++) {
            sum += (uint64_t)args.lengths32[first + i];
            any |= (uint64_t)args.lengths32[first + i];
        }
        for (int64_t i = 0; args.lengths64 && i < count; i++) {
            sum += (uint64_t)args.lengths64[first + i];
            any |= (uint64_t)args.lengths64[first + i];
        }
        job->sources[f * job->tiles + tile] = (int64_t)sum;
        one_each &= any == 1 && sum == (uint64_t)count;
        bits |= any;
    }
    job->one_each[tile] = one_each;
    return bits <= IDM_LONGEST_BAG;
}

/* Turns the counts into starts. Returns whether they add up to the number of ids. */
static bool place_tiles(const import_job *job) {
    const idm_import_args *args = job->args;
    int64_t from = 0;
    memset(job->targets, 0, (size_t)(job->tiles + 1) * sizeof *job->targets);
    for (int64_t f = 0, *source = job->sources; f < args->features; f++) {
        for (int64_t tile = 0; tile < job->tiles; tile++, source++) {
            const int64_t count = *source;
            if (count > args->id_count - from) return false;
            job->targets[tile + 1] += count;
            *source = from;
            from += count;
        }
    }
    for (int64_t tile = 0; tile < job->tiles; tile++) job->targets[tile + 1] += job->targets[tile];
    return from == args->id_count;
}

/* With one id in each bag and no weights, the ids are a matrix to transpose. */
static bool transpose_matrix(const import_job *job, int64_t tile, int64_t count) {
    const idm_import_args args = *job->args;
    const int64_t features = args.features, to = job->targets[tile];
    int64_t *restrict offsets = args.out_offsets + tile * TILE * features;
    for (int64_t i = 0; i < count * features; i++) offsets[i] = to + i;
    bool good = true;
    for (int64_t f = 0; f < features; f++) {
        uint64_t signs = 0;
        const int64_t from = job->sources[f * job->tiles + tile];
        const uint64_t last = (uint64_t)args.rules[f].rows - 1;
        int64_t *restrict out = args.out_ids + to + f;
        for (int64_t i = 0; args.ids64 && i < count; i++)
            signs |= idm_id_fault(out[i * features] = args.ids64[from + i], last);
        for (int64_t i = 0; args.ids32 && i < count; i++)
            signs |= idm_id_fault(out[i * features] = args.ids32[from + i], last);
        for (int64_t i = 0; args.starts && i < count; i++)
            args.starts[f * args.samples + tile * TILE + i] = from + i;
        good &= signs >> 63 == 0 || args.rules[f].rows == 0;
    }
    return good;
}

static bool transpose_tile(const import_job *job, int64_t tile, int64_t count) {
    const idm_import_args args = *job->args;
    if (job->one_each[tile] && !args.weights) return transpose_matrix(job, tile, count);
    const int64_t features = args.features, first = tile * TILE;
    int64_t *offsets = args.out_offsets + first * features;
    for (int64_t f = 0; f < features; f++)
        for (int64_t i = 0; i < count; i++)
            offsets[i * features + f] = (int64_t)idm_callers_length(&args, first + i, f);
    for (int64_t i = 0, to = job->targets[tile]; i < count * features; i++) {
        const int64_t length = offsets[i];
        offsets[i] = to;
        to += length;
    }
    bool good = true;
    for (int64_t f = 0; f < features; f++) {
        const idm_feature_rule rule = args.rules[f];
        idm_bag_copy c = {.from = job->sources[f * job->tiles + tile]};
        for (int64_t sample = first; sample < first + count; sample++, c.from += c.count) {
            c.bag = sample * features + f;
            c.to = args.out_offsets[c.bag];
            c.count = (int64_t)idm_callers_length(&args, sample, f);
            if (args.starts) args.starts[f * args.samples + sample] = c.from;
            good &= idm_import_bag(&args, rule, c, 0, 1);
        }
    }
    return good;
}

static int64_t lay_out_scratch(import_job *job, int64_t samples, int64_t features, void *scratch) {
    idm_scratch_allocator allocator = {scratch, 0};
    job->tiles = idm_ceil_div(samples, TILE);
    job->sources = idm_scratch_take(&allocator, features * job->tiles, sizeof *job->sources);
    job->targets = idm_scratch_take(&allocator, job->tiles + 1, sizeof *job->targets);
    job->one_each = idm_scratch_take(&allocator, job->tiles, sizeof *job->one_each);
    return allocator.used;
}

static int64_t import_scratch(idm_backend *backend, int64_t samples, int64_t features) {
    (void)backend;
    import_job job;
    return lay_out_scratch(&job, samples, features, NULL);
}

static void import_bags(idm_backend *backend, const idm_import_args *args, void *scratch) {
    const int64_t bags = args->samples * args->features, work = bags + args->id_count;
    import_job job = {.args = args};
    lay_out_scratch(&job, args->samples, args->features, scratch);
    const bool good =
        args->offsets ? args->offsets[0] == 0 && args->offsets[bags] == args->id_count &&
                            for_each_tile(backend, &job, work, copy_tile)
                      : for_each_tile(backend, &job, bags / 8 + 1, count_tile) &&
                            place_tiles(&job) && for_each_tile(backend, &job, work, transpose_tile);
    *args->fault = !good;
    args->out_offsets[bags] = args->id_count;
    if (args->starts && !args->offsets) args->starts[bags] = args->id_count;
    for (int64_t bag = 0; good && args->out_lengths && bag < bags; bag++)
        args->out_lengths[bag] = (uint32_t)(args->out_offsets[bag + 1] - args->out_offsets[bag]);
}

const idm_input_ops idm_cpu_input_ops = {import_scratch, import_bags};
