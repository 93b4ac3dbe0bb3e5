#include "kernels/cpu/forward/check.h"

#include <stdatomic.h>

#include "kernels/cpu/forward/id_lists.h"

enum { PIECE = 2048, GRAIN = 16 * PIECE };

/* Whether all values are from `low` to `high` and, if `rising`, none is below the one before. The
 * loops have no exits, so that they are vectorised. */
IDM_INLINE bool all_within(idm_integers array, int64_t from, int64_t to, int64_t low, int64_t high,
                           bool rising) {
    if (array.type == IDM_INT32) {
        const int32_t *values = array.data;
        const int32_t least = (int32_t)idm_max(low, INT32_MIN);
        const int32_t most = (int32_t)idm_min(high, INT32_MAX);
        int32_t bad = 0;
        for (int64_t i = from; i < to; i++)
            bad |= -(rising ? values[i] < values[i - 1] : (values[i] < least) | (values[i] > most));
        return !bad;
    }
    const int64_t *values = array.data;
    int64_t bad = 0;
    for (int64_t i = from; i < to; i++)
        bad |=
            -(int64_t)(rising ? values[i] < values[i - 1] : (values[i] < low) | (values[i] > high));
    return !bad;
}

bool IDM_ISA(idm_given_valid)(const idm_segments *s, int64_t from, int64_t to) {
    if (from >= to) return true;
    if (s->kind == IDM_UNSORTED_IDS)
        return all_within(s->given, from, to, INT64_MIN, s->count - 1, false);
    return idm_integer_at(s->given, idm_max(from - 1, 0)) >= 0 &&
           !idm_fault_in_given(s, from).kind && !idm_fault_in_given(s, to - 1).kind &&
           all_within(s->given, from + 1, to, 0, 0, true);
}

bool IDM_ISA(idm_indices_valid)(const idm_segments *s, int64_t from, int64_t to) {
    return !s->indices.data ||
           all_within(s->indices, from, to, s->safe ? INT64_MIN : 0, s->rows - 1, false);
}

idm_fault IDM_ISA(idm_first_fault)(const idm_segments *s) {
    idm_fault fault = {0};
    for (int64_t i = 0; i < idm_given_count(s) && !fault.kind; i++)
        fault = idm_fault_in_given(s, i);
    for (int64_t i = 0; s->indices.data && i < s->entries && !fault.kind; i++)
        fault = idm_fault_in_indices(s, i);
    return fault;
}

typedef struct check_job {
    const idm_check_args *args;
    int64_t tasks;
    atomic_bool failed;
} check_job;

/* Writes the offsets that the given values from `from` to `to` decide. */
static void write_offsets(const idm_segments *s, int64_t from, int64_t to, int64_t *offsets) {
    const idm_integers given = s->given;
    if (s->kind == IDM_OFFSETS) {
        for (int64_t i = from; i < to; i++) offsets[i] = idm_integer_at(given, i);
        return;
    }
    int64_t opened = idm_integer_at(given, idm_max(from - 1, 0));
    if (from == 0) memset(offsets, 0, (size_t)(opened + ++from) * sizeof *offsets);
    int32_t changes[PIECE + IDM_LIST_SLACK];
    const int64_t count = IDM_ISA(idm_list_changes)(given, from, to, changes);
    for (int64_t c = 0; c < count; c++) {
        const int64_t at = from + changes[c], id = idm_integer_at(given, at);
        offsets[++opened] = at;
        while (opened < id) offsets[++opened] = at;
    }
    while (to == s->entries && opened < s->count) offsets[++opened] = to;
}

static void check_part(void *context, int64_t task, int worker) {
    (void)worker;
    check_job *job = context;
    const idm_segments *s = &job->args->segments;
    bool valid = IDM_ISA(idm_indices_valid)(s, idm_part_start(s->entries, job->tasks, task),
                                            idm_part_start(s->entries, job->tasks, task + 1));
    const int64_t given = idm_given_count(s), end = idm_part_start(given, job->tasks, task + 1);
    for (int64_t at = idm_part_start(given, job->tasks, task); valid && at < end; at += PIECE) {
        const int64_t stop = idm_min(at + PIECE, end);
        valid = IDM_ISA(idm_given_valid)(s, at, stop);
        if (valid && s->kind != IDM_UNSORTED_IDS) write_offsets(s, at, stop, job->args->offsets);
    }
    if (!valid) atomic_store(&job->failed, true);
}

int64_t IDM_ISA(idm_check)(idm_backend *backend, const idm_check_args *args, void *scratch) {
    if (!scratch) return 0;
    const idm_cpu *cpu = idm_cpu_of(backend);
    const idm_segments *s = &args->segments;
    check_job job = {args, idm_cpu_tasks(cpu, idm_max(s->entries, s->count), GRAIN), false};
    if (s->kind == IDM_SORTED_IDS && s->entries == 0)
        memset(args->offsets, 0, (size_t)(s->count + 1) * sizeof *args->offsets);
    idm_threads_run(cpu->threads, job.tasks, check_part, &job);
    *args->fault = job.failed ? IDM_ISA(idm_first_fault)(s) : (idm_fault){0};
    return 0;
}
