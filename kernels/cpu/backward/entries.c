#include "kernels/cpu/backward/entries.h"
#include "kernels/cpu/backward/segment_folds.h"

void IDM_ISA(idm_allocate_entries)(idm_entries *entries, const idm_segment_gradient_args *args,
                                   idm_scratch_allocator *allocator) {
    *entries = (idm_entries){.args = args};
    if (!idm_divides(args->reduction)) return;
    entries->fold_parts =
        idm_scratch_take(allocator, idm_fold_parts(args->segments.entries), sizeof(idm_real));
    if (args->segments.weights)
        entries->totals = idm_scratch_take(allocator, args->segments.count, sizeof(idm_real));
}

void IDM_ISA(idm_total_weights)(const idm_cpu *cpu, const idm_entries *entries) {
    const idm_segment_gradient_args *args = entries->args;
    const idm_real *weights = args->segments.weights;
    if (entries->totals) IDM_ISA(idm_fold_segments)
    (cpu, entries, weights, args->reduction == IDM_SQRTN ? weights : NULL, entries->totals);
}

IDM_INLINE void mark(uint32_t *segments, int64_t segment) {
    for (int i = 0; i < IDM_WINDOW_SLACK; i++) segments[i] = (uint32_t)segment;
}

bool IDM_ISA(idm_next_window)(idm_entry_window *window, const idm_entries *entries) {
    const int64_t first = window->first += window->count;
    const int64_t count = window->count = idm_min(window->end - first, IDM_WINDOW_ENTRIES);
    if (count == 0) return false;
    const int64_t *offsets = entries->args->offsets;
    int64_t segment = window->segment;
    /* Most segments take one stroke, and the next overwrites what was too much. */
    for (int64_t at = 0; at < count; segment++) {
        const int64_t stop = offsets[segment + 1] - first;
        mark(window->segments + at, segment);
        if (__builtin_expect(stop - at > IDM_WINDOW_SLACK, 0))
            while ((at += IDM_WINDOW_SLACK) < idm_min(stop, count))
                mark(window->segments + at, segment);
        at = stop;
    }
    window->segment = segment - 1;
    return true;
}

void IDM_ISA(idm_list_factors)(idm_entry_window *window, const idm_entries *entries) {
    const idm_real *weights = entries->args->segments.weights;
    const int64_t count = window->count;
    idm_real *restrict factors = window->factors;
    if (weights)
        memcpy(factors, weights + window->first, (size_t)count * sizeof *factors);
    else
        for (int64_t i = 0; i < count; i++) factors[i] = 1;
    if (!idm_divides(entries->args->reduction)) return;
    for (int64_t i = 0; i < count; i++)
        factors[i] = idm_real_divide(factors[i], idm_segment_divisor(entries, window->segments[i]));
}
