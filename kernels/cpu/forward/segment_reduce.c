/* Brings every form of segments to sorted ones with nothing to drop, and walks those. */
#include "kernels/cpu/forward/atomics.h"
#include "kernels/cpu/forward/forward.h"
#include "kernels/cpu/forward/safe_entries.h"
#include "kernels/cpu/forward/sort_ids.h"
#include "kernels/cpu/forward/streaming.h"

typedef struct reduce_job {
    idm_segment_source source;
    char *out;
} reduce_job;

static const idm_segment_source *describe(const void *context, int64_t segment, void **out) {
    const reduce_job *job = context;
    *out = job->out + segment * idm_result_bytes(&job->source.format);
    return &job->source;
}

static void reduce_bags(const void *context, const idm_bag_range *bags, idm_window *window) {
    void *out = NULL;
    const idm_segment_source *source = describe(context, bags->first_segment, &out);
    IDM_ISA(idm_reduce_bags)(source, bags, out, window);
}

static idm_segment_source source_of(const idm_segment_reduce_args *args) {
    const idm_rows *rows = &args->rows;
    const bool is_column =
        rows->dim == 1 && args->max_norm == 0 && !idm_gives_positions(args->reduction);
    idm_column_kernel *column =
        args->atomics ? IDM_ISA(idm_fold_column_in_any_order) : IDM_ISA(idm_fold_column);
    return (idm_segment_source){.format = {args->reduction, rows->dtype, rows->dtype, rows->dim},
                                .table = rows->data,
                                .stride = rows->dim * idm_dtype_bytes(rows->dtype),
                                .rows = args->segments.rows,
                                .parted = rows->part_count ? rows : NULL,
                                .max_norm = (idm_real)args->max_norm,
                                .fold_column = is_column ? column : NULL,
                                .after = args->after};
}

static bool kernels_give_empty_result(const idm_segment_reduce_args *args) {
    const idm_step step = idm_step_of(args->reduction, false);
    return args->default_row < 0 && step != IDM_LEAST &&
           idm_real_bits((idm_real)args->empty) == idm_real_bits(idm_start_of(step));
}

static void write_empty_row(const idm_segment_reduce_args *args, void *row, idm_window *window) {
    if (args->default_row >= 0) {
        idm_segment_source source = source_of(args);
        source.indices = (idm_integers){&args->default_row, IDM_INT64};
        window->offsets[0] = 0;
        window->offsets[1] = 1;
        IDM_ISA(idm_reduce_bags)(&source, &(idm_bag_range){0, 0, 1, window->offsets}, row, window);
        return;
    }
    for (int64_t col = 0; col < args->rows.dim; col++)
        if (idm_gives_positions(args->reduction))
            ((int64_t *)row)[col] = (int64_t)args->empty;
        else
            idm_real_write(args->rows.dtype, row, col, (idm_real)args->empty);
}

/* Single values are moved by the sort itself, which spares the walk a gather. */
static bool sort_segments(const idm_cpu *cpu, const idm_rows *rows,
                          idm_scratch_allocator *allocator, idm_segments *segments,
                          idm_segment_source *source) {
    const bool moves_values = source->fold_column && IDM_ITEMS_HOLD_VALUES;
    idm_sorted_ids sorted;
    if (!idm_sort_ids(cpu, segments, moves_values ? rows : NULL, allocator, &sorted)) return false;
    segments->kind = IDM_OFFSETS;
    segments->given = (idm_integers){sorted.offsets, IDM_INT64};
    if (allocator->memory) segments->entries = sorted.offsets[segments->count];
    if (moves_values) {
        source->table = (const char *)sorted.items;
        source->format.dtype = IDM_FP32;
        source->stride = sizeof(float);
    } else {
        source->indices = (idm_integers){sorted.items, IDM_INT32};
        source->order = sorted.items;
    }
    return true;
}

static bool make_safe(idm_backend *backend, const idm_segment_reduce_args *args,
                      idm_scratch_allocator *allocator, idm_segments *segments) {
    const idm_check_args check = {
        *segments, idm_scratch_take(allocator, segments->count + 1, sizeof(int64_t)), args->fault};
    IDM_ISA_FP32(idm_check)(backend, &check, allocator->memory);
    if (allocator->memory && args->fault->kind) return false;
    idm_keep_safe_entries(idm_cpu_of(backend), args, check.offsets, allocator, segments);
    return true;
}

static bool reduce(idm_backend *backend, const idm_segment_reduce_args *args,
                   idm_scratch_allocator *allocator) {
    const idm_cpu *cpu = idm_cpu_of(backend);
    const bool is_unsorted = args->segments.kind == IDM_UNSORTED_IDS;
    if (is_unsorted && args->atomics) return IDM_ISA(idm_scatter_atomically)(cpu, args, allocator);
    if (is_unsorted && IDM_ISA(idm_suits_private_extrema)(cpu, args))
        return IDM_ISA(idm_private_extrema)(cpu, args, allocator);
    if (is_unsorted && IDM_ISA(idm_suits_owned_folds)(cpu, args))
        return IDM_ISA(idm_owned_folds)(cpu, args, allocator);
    if (is_unsorted && IDM_ISA(idm_suits_owned_rows)(cpu, args))
        return IDM_ISA(idm_owned_rows)(cpu, args, allocator);

    reduce_job job = {source_of(args), args->out};
    idm_walk walk = {.segments = args->segments,
                     .max_dim = args->rows.dim,
                     .has_positions = idm_gives_positions(args->reduction),
                     .context = &job,
                     .reduce_bags = reduce_bags,
                     .describe = describe,
                     .merge = args->atomics ? IDM_ISA(idm_merge_atomically) : NULL};
    if (args->segments.safe && !make_safe(backend, args, allocator, &walk.segments)) return false;
    job.source.indices = walk.segments.indices;
    job.source.weights = walk.segments.weights;
    if (is_unsorted && !sort_segments(cpu, &args->rows, allocator, &walk.segments, &job.source))
        return false;
    IDM_ISA(idm_plan_walk)(cpu, &walk, allocator);
    if (args->segments.count > 0 && !kernels_give_empty_result(args)) {
        void *row = idm_scratch_take(allocator, 1, idm_result_bytes(&job.source.format));
        if (row) write_empty_row(args, row, walk.windows);
        job.source.empty_row = row;
    }
    return !allocator->memory || IDM_ISA(idm_run_walk)(cpu, &walk);
}

int64_t IDM_ISA(idm_segment_reduce)(idm_backend *backend, const idm_segment_reduce_args *args,
                                    void *scratch) {
    idm_scratch_allocator needed = {NULL, 0}, allocator = {scratch, 0};
    reduce(backend, args, &needed);
    if (scratch)
        *args->fault = reduce(backend, args, &allocator)
                           ? (idm_fault){0}
                           : IDM_ISA_FP32(idm_first_fault)(&args->segments);
    return needed.used;
}
