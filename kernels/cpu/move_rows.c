/* Raw copies between records and the slots of a shard's arrays, and the slots' names. */
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "kernels/store_ops.h"

enum { PREFETCH_DISTANCE = 8, TASK_BYTES = 65536, TASK_NAMES = 4096 };

typedef struct move_job {
    const idm_move_rows_args *args;
    int64_t tasks;
} move_job;

static void move_part(void *context, int64_t task, int worker) {
    (void)worker;
    const move_job *job = context;
    const idm_move_rows_args *args = job->args;
    const int64_t first = idm_part_start(args->count, job->tasks, task),
                  end = idm_part_start(args->count, job->tasks, task + 1);
    for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++) {
        const idm_row_array array = args->arrays[a];
        for (int64_t i = first; i < end && array.bytes > 0; i++) {
            const int64_t later = args->slots[idm_min(i + PREFETCH_DISTANCE, end - 1)];
            if (later >= 0) __builtin_prefetch((char *)array.data + later * array.bytes);
            if (args->slots[i] < 0) continue;
            char *in_slot = (char *)array.data + args->slots[i] * array.bytes;
            char *in_record = (char *)args->records + i * args->stride + array.offset;
            memcpy(args->to_slots ? in_slot : in_record, args->to_slots ? in_record : in_slot,
                   (size_t)array.bytes);
        }
    }
}

static void move_rows(idm_backend *backend, const idm_move_rows_args *args) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    move_job job = {args, idm_cpu_tasks(cpu, args->count * args->stride, TASK_BYTES)};
    idm_threads_run(cpu->threads, job.tasks, move_part, &job);
}

static void name_part(void *context, int64_t task, int worker) {
    (void)worker;
    const idm_name_slots_args args = *(const idm_name_slots_args *)context;
    const int64_t end = idm_min((task + 1) * TASK_NAMES, args.count);
    for (int64_t i = task * TASK_NAMES; i < end; i++) idm_name_slot(&args, i);
}

static void name_slots(idm_backend *backend, const idm_name_slots_args *args) {
    idm_threads_run(idm_cpu_of(backend)->threads, idm_ceil_div(args->count, TASK_NAMES), name_part,
                    (void *)args);
}

const idm_store_ops idm_cpu_store_ops = {move_rows, name_slots};
