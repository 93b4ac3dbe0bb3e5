#include "kernels/cpu/forward/walk.h"

#include "kernels/cpu/forward/forward.h"

enum { GRAIN_VALUES = 32768, SPANS_PER_WORKER = 32 };

void IDM_ISA(idm_plan_walk)(const idm_cpu *cpu, idm_walk *walk, idm_scratch_allocator *allocator) {
    const int64_t entries = walk->segments.entries, dim = walk->max_dim;
    const int64_t grain = idm_max(GRAIN_VALUES / idm_max(dim, 4), 1);
    const int64_t most_spans = cpu->workers * SPANS_PER_WORKER,
                  least_span = idm_max(grain / 2, IDM_RUN);
    walk->tasks = idm_cpu_tasks(cpu, entries + walk->segments.count, grain);
    walk->span = (int64_t)1 << idm_bits_for(idm_max(idm_ceil_div(entries, most_spans), least_span));
    walk->levels = idm_bits_for(idm_ceil_div(entries, IDM_WINDOW)) + 1;
    walk->partial_bytes = idm_round_up((dim + 2) * IDM_SIZE_OF(idm_real) +
                                           (walk->has_positions ? dim * IDM_SIZE_OF(int64_t) : 0),
                                       IDM_LINE);
    int64_t partials =
        entries > least_span ? 2 * (idm_min(entries / least_span, most_spans) + 1) : 0;
    if (walk->merge) walk->span = 1, partials = walk->tasks;
    const bool is_cut = walk->tasks > 1 && partials > 0;
    walk->cuts = idm_scratch_take(allocator, walk->tasks + 1, sizeof *walk->cuts);
    walk->windows = idm_scratch_take(allocator, cpu->workers, sizeof *walk->windows);
    walk->stacks = idm_scratch_take(
        allocator, is_cut || entries > IDM_WINDOW ? cpu->workers * walk->levels : 0,
        walk->partial_bytes);
    walk->partials = idm_scratch_take(allocator, is_cut ? partials : 0, walk->partial_bytes);
}

IDM_INLINE idm_real *partial_at(const idm_walk *walk, char *partials, int64_t index) {
    return (void *)(partials + index * walk->partial_bytes);
}

IDM_INLINE int64_t *positions_of(idm_real *partial, int64_t dim) {
    return (void *)(partial + (dim + 2) / 2 * 2);
}

/* Only a span that opens a segment can start close to another one. */
IDM_INLINE idm_real *partial_of_span(const idm_walk *walk, const idm_cut *cut, int64_t first) {
    return partial_at(walk, walk->partials, first / walk->span * 2 + (first == cut->start));
}

static void join_partials(const idm_format *format, idm_real *left, idm_real *right) {
    const int64_t dim = format->dim;
    const idm_step step = idm_step_of(format->reduction, false);
    const idm_vec sign = idm_vec_splat(idm_sign_of(format->reduction));
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        const idm_vec before = idm_vec_load_first(left + col, dim - col);
        const idm_vec other = idm_vec_load_first(right + col, dim - col);
        const idm_vec both =
            idm_vec_end(step, sign, idm_vec_join(step, sign * before, sign * other));
        idm_vec_store_first(left + col, both, dim - col);
        if (!idm_gives_positions(format->reduction)) continue;
        for (int64_t lane = 0; lane < idm_min(dim - col, IDM_LANES); lane++)
            if (idm_real_bits(both[lane]) != idm_real_bits(before[lane]))
                positions_of(left, dim)[col + lane] = positions_of(right, dim)[col + lane];
    }
    left[dim] += right[dim];
}

static void reduce_to_partial(const idm_segment_source *source, int64_t first, int64_t count,
                              idm_real *partial, idm_window *window) {
    const idm_reduction reduction = source->format.reduction;
    const int64_t dim = source->format.dim;
    idm_segment_source plain = *source;
    plain.format.out_dtype = IDM_REAL;
    plain.after = IDM_IDENTITY;
    window->offsets[0] = 0;
    window->offsets[1] = (int32_t)count;
    const idm_bag_range bag = {0, first, 1, window->offsets};
    partial[dim] = 0;
    if (idm_gives_positions(reduction)) {
        IDM_ISA(idm_reduce_bags)(&plain, &bag, positions_of(partial, dim), window);
        plain.format.reduction = idm_seeks_max(reduction) ? IDM_MAX : IDM_MIN;
    } else if (idm_divides(reduction)) {
        const idm_real *weights = source->weights ? source->weights + first : NULL;
        if (weights)
            partial[dim] = idm_real_fold(weights, reduction == IDM_SQRTN ? weights : NULL, count);
        plain.format.reduction = IDM_SUM;
    }
    IDM_ISA(idm_reduce_bags)(&plain, &bag, partial, window);
}

/* The partial result of one or more entries of a segment, in the worker's memory; NULL on
 * a fault. */
static idm_real *reduce_range(const idm_walk *walk, const idm_segment_source *source, int64_t from,
                              int64_t to, int worker) {
    const idm_segments *s = &walk->segments;
    char *stack = walk->stacks + worker * walk->levels * walk->partial_bytes;
    int64_t depth = 0;
    for (uint64_t windows = 1; from < to; from += IDM_WINDOW, windows++) {
        const int64_t stop = idm_min(from + IDM_WINDOW, to);
        if (s->kind == IDM_SORTED_IDS && !IDM_ISA_FP32(idm_given_valid)(s, from, stop)) return NULL;
        if (!IDM_ISA_FP32(idm_indices_valid)(s, from, stop)) return NULL;
        reduce_to_partial(source, from, stop - from, partial_at(walk, stack, depth),
                          &walk->windows[worker]);
        for (int64_t joins = stop == to ? depth : idm_lowest_bit(windows); joins > 0; joins--) {
            depth--;
            join_partials(&source->format, partial_at(walk, stack, depth),
                          partial_at(walk, stack, depth + 1));
        }
        depth++;
    }
    return partial_at(walk, stack, 0);
}

static void write_total(const idm_segment_source *source, idm_real *total, int64_t entries,
                        void *out) {
    const idm_format *format = &source->format;
    const int64_t dim = format->dim;
    if (idm_gives_positions(format->reduction)) {
        memcpy(out, positions_of(total, dim), (size_t)idm_result_bytes(format));
        return;
    }
    idm_real divisor = source->weights ? total[dim] : (idm_real)entries;
    if (format->reduction == IDM_SQRTN) divisor = idm_real_sqrt(divisor);
    for (int64_t col = 0; col < dim; col += IDM_LANES) {
        idm_vec result = idm_vec_canonical(idm_vec_load_first(total + col, dim - col));
        if (idm_divides(format->reduction)) result = idm_vec_divide(result, idm_vec_splat(divisor));
        idm_vec_write(format->out_dtype, out, col, result, dim - col);
    }
    if (source->after != IDM_IDENTITY)
        idm_activate_in_place(source->after, format->out_dtype, out, dim);
}

/* The entries from `from` to `to` of the segment that `cut` is inside. */
static bool reduce_share(const idm_walk *walk, const idm_cut *cut, int64_t from, int64_t to,
                         int worker) {
    void *out = NULL;
    const idm_segment_source *source = walk->describe(walk->context, cut->segment, &out);
    for (const int64_t span = walk->merge ? to - from : walk->span; from < to; from += span) {
        const idm_real *partial =
            reduce_range(walk, source, from, idm_min(from + span, to), worker);
        if (!partial) return false;
        if (walk->merge)
            walk->merge(&source->format, partial_at(walk, walk->partials, cut->first), partial);
        else
            memcpy(partial_of_span(walk, cut, from), partial, (size_t)walk->partial_bytes);
    }
    return true;
}

/* Moves `bags` past one segment that is longer than a window. */
static bool reduce_long_segment(const idm_walk *walk, idm_bag_range *bags, int worker) {
    const int64_t first = bags->first_entry;
    const int64_t end = idm_segment_end(&walk->segments, bags->first_segment, first);
    void *out = NULL;
    const idm_segment_source *source = walk->describe(walk->context, bags->first_segment, &out);
    idm_real *total = end > first ? reduce_range(walk, source, first, end, worker) : NULL;
    if (!total) return false;
    write_total(source, total, end - first, out);
    bags->first_segment++;
    bags->first_entry = end;
    return true;
}

static bool reduce_between(const idm_walk *walk, const idm_cut *from, const idm_cut *to,
                           int worker) {
    const idm_segments *s = &walk->segments;
    idm_window *window = &walk->windows[worker];
    idm_bag_range bags = {from->segment, from->entry, 0, window->offsets};
    if (idm_is_inside(from)) {
        if (!reduce_share(walk, from, from->entry, idm_min(from->end, to->entry), worker))
            return false;
        if (from->segment == to->segment) return true;
        bags.first_segment++;
        bags.first_entry = from->end;
    }
    while (bags.first_segment < to->segment && bags.first_entry <= to->start) {
        if (!IDM_ISA_FP32(idm_find_bags)(s, to->segment, to->start, &bags)) return false;
        if (bags.count == 0) {
            if (!reduce_long_segment(walk, &bags, worker)) return false;
            continue;
        }
        const int64_t end = bags.first_entry + bags.offsets[bags.count];
        if (!IDM_ISA_FP32(idm_indices_valid)(s, bags.first_entry, end)) return false;
        walk->reduce_bags(walk->context, &bags, window);
        bags.first_segment += bags.count;
        bags.first_entry = end;
    }
    if (bags.first_entry != to->start || bags.first_segment != to->segment) return false;
    return !idm_is_inside(to) || reduce_share(walk, to, to->start, to->entry, worker);
}

static void run_task(void *context, int64_t task, int worker) {
    idm_walk *walk = context;
    if (!reduce_between(walk, &walk->cuts[task], &walk->cuts[task + 1], worker))
        atomic_store(&walk->failed, true);
}

IDM_INLINE bool opens_shared_segment(const idm_walk *walk, int64_t task) {
    return idm_is_inside(&walk->cuts[task]) && walk->cuts[task].first == task;
}

static void start_total(const idm_walk *walk, const idm_cut *cut) {
    void *out = NULL;
    const idm_format *format = &walk->describe(walk->context, cut->segment, &out)->format;
    idm_real *total = partial_at(walk, walk->partials, cut->first);
    for (int64_t col = 0; col < format->dim; col++)
        total[col] =
            idm_sign_of(format->reduction) * idm_start_of(idm_step_of(format->reduction, false));
    total[format->dim] = 0;
}

static void finish_total(const idm_walk *walk, const idm_cut *cut) {
    void *out = NULL;
    const idm_segment_source *source = walk->describe(walk->context, cut->segment, &out);
    for (int64_t gap = walk->span; !walk->merge && cut->start + gap < cut->end; gap *= 2)
        for (int64_t at = cut->start; at + gap < cut->end; at += 2 * gap)
            join_partials(&source->format, partial_of_span(walk, cut, at),
                          partial_of_span(walk, cut, at + gap));
    write_total(source,
                walk->merge ? partial_at(walk, walk->partials, cut->first)
                            : partial_of_span(walk, cut, cut->start),
                cut->end - cut->start, out);
}

bool IDM_ISA(idm_run_walk)(const idm_cpu *cpu, idm_walk *walk) {
    if (!idm_cut_segments(&walk->segments, walk->tasks, walk->span, walk->cuts)) return false;
    for (int64_t task = 1; walk->merge && task < walk->tasks; task++)
        if (opens_shared_segment(walk, task)) start_total(walk, &walk->cuts[task]);
    idm_threads_run(cpu->threads, walk->tasks, run_task, walk);
    if (walk->failed) return false;
    for (int64_t task = 1; task < walk->tasks; task++)
        if (opens_shared_segment(walk, task)) finish_total(walk, &walk->cuts[task]);
    return true;
}
