/* The CPU's input ops. Each task takes a range of samples, or of bags. */
#include "kernels/common/input.h"

#include <stdatomic.h>

#include "kernels/cpu/cpu.h"

enum { TASK_ITEMS = 8192 };

typedef struct input_job {
    const void *args;
    int64_t count, tasks;
    atomic_bool faulty;
} input_job;

/* Cuts `count` things, which are `work` items in all, into tasks. Returns whether one failed. */
static bool run(idm_backend *backend, const void *args, int64_t count, int64_t work,
                void (*task)(void *, int64_t, int)) {
    input_job job = {args, count, idm_min(idm_ceil_div(work, TASK_ITEMS), count), false};
    if (job.tasks > 0) idm_threads_run(idm_cpu_of(backend)->threads, job.tasks, task, &job);
    return job.faulty;
}

static int64_t start_of(const input_job *job, int64_t task) {
    return idm_part_start(job->count, job->tasks, task);
}

static void take_lengths(void *context, int64_t task, int worker) {
    (void)worker;
    input_job *job = context;
    const idm_lengths_args args = *(const idm_lengths_args *)job->args;
    bool good = true;
    for (int64_t sample = start_of(job, task), end = start_of(job, task + 1); sample < end;
         sample++)
        for (int64_t f = 0; f < args.features; f++) good &= idm_take_length(&args, sample, f);
    if (!good) job->faulty = true;
}

static void lengths(idm_backend *backend, const idm_lengths_args *args) {
    *args->fault = run(backend, args, args->samples, args->samples * args->features, take_lengths);
}

/* The last samples come first, so that pooling begins with ids that are still in the cache. */
static void import_samples(void *context, int64_t task, int worker) {
    (void)worker;
    input_job *job = context;
    const idm_import_args args = *(const idm_import_args *)job->args;
    const int64_t part = job->tasks - 1 - task;
    bool good = true;
    for (int64_t sample = start_of(job, part), end = start_of(job, part + 1); sample < end;
         sample++)
        for (int64_t f = 0; f < args.order.features; f++)
            good &= idm_import_bag(&args, sample, f, 0, 1);
    if (!good) job->faulty = true;
}

static void import_bags(idm_backend *backend, const idm_import_args *args) {
    const idm_bag_order *order = &args->order;
    *args->fault = !idm_ends_are_good(order) ||
                   run(backend, args, order->samples,
                       order->samples * order->features + order->id_count, import_samples);
}

static void split_range(void *context, int64_t task, int worker) {
    (void)worker;
    const input_job *job = context;
    const idm_split_args args = *(const idm_split_args *)job->args;
    for (int64_t i = start_of(job, task), end = start_of(job, task + 1); i < end; i++)
        args.out[i] = idm_split_offset(&args, i);
}

static void split_bags(idm_backend *backend, const idm_split_args *args) {
    const int64_t count = args->bags * args->slots + 1;
    run(backend, args, count, count, split_range);
}

static void copy_range(void *context, int64_t task, int worker) {
    (void)worker;
    const input_job *job = context;
    const idm_entries_args args = *(const idm_entries_args *)job->args;
    for (int64_t bag = start_of(job, task), end = start_of(job, task + 1); bag < end; bag++) {
        const idm_entries_copy copy = idm_entries_of(&args, bag);
        memcpy(copy.to, copy.from, (size_t)copy.count * sizeof(float));
    }
}

static void copy_entries(idm_backend *backend, const idm_entries_args *args) {
    run(backend, args, args->order.samples * args->order.features,
        idm_ceil_div(args->order.id_count * args->dim, 4), copy_range);
}

static int64_t offsets_scratch(idm_backend *backend, int64_t count) {
    (void)backend, (void)count;
    return 0;
}

const idm_input_ops idm_cpu_input_ops = {offsets_scratch, lengths, import_bags, split_bags,
                                         copy_entries};
