#include "kernels/cpu/forward/source.h"

#include "kernels/cpu/forward/forward.h"

enum { FIRST_ROWS = 16, NORMS_AHEAD = 8, VALUES_AHEAD = 64 };

IDM_INLINE int64_t index_at(idm_integers indices, int64_t entry) {
    return indices.type == IDM_INT32 ? ((const uint32_t *)indices.data)[entry]
                                     : ((const int64_t *)indices.data)[entry];
}

static const char *row_in_parts(const idm_segment_source *source, int64_t index) {
    const idm_rows *rows = source->parted;
    int64_t part = index % rows->part_count, row = index / rows->part_count;
    if (rows->partitioning == IDM_DIV) {
        const int64_t size = source->rows / rows->part_count;
        const int64_t longer = source->rows % rows->part_count;
        part = index < longer * (size + 1) ? index / (size + 1) : (index - longer) / size;
        row = index - idm_part_start(source->rows, rows->part_count, part);
    }
    return (const char *)rows->parts[part] + row * source->stride;
}

static void address_rows(const idm_segment_source *source, int64_t first, int64_t count,
                         idm_window *window) {
    const char **restrict rows = window->rows;
    const char *table = source->table;
    const idm_integers indices = source->indices;
    const int64_t stride = source->stride;
    if (source->parted)
        for (int64_t i = 0; i < count; i++)
            rows[i] = row_in_parts(source, indices.data ? index_at(indices, first + i) : first + i);
    else if (indices.data)
        for (int64_t i = 0; i < count; i++) rows[i] = table + index_at(indices, first + i) * stride;
    else
        for (int64_t i = 0; i < count; i++) rows[i] = table + (first + i) * stride;
    IDM_ISA(idm_close_rows)(window, count);
}

void IDM_ISA(idm_close_rows)(idm_window *window, int64_t count) {
    for (int64_t i = 0; count > 0 && i < IDM_MAX_ROWS_AHEAD; i++)
        window->rows[count + i] = window->rows[count - 1];
    for (int64_t i = 0; i < idm_min(count, FIRST_ROWS); i++) __builtin_prefetch(window->rows[i]);
}

static void scale_factors(const idm_segment_source *source, const idm_row_bags *bags,
                          int64_t first_entry, idm_real *factors) {
    const idm_dtype dtype = source->format.dtype;
    const int64_t dim = source->format.dim, bytes = idm_min(dim * idm_dtype_bytes(dtype), 1024);
    for (int64_t i = bags->offsets[0]; i < bags->offsets[bags->count]; i++) {
        idm_prefetch_bytes(bags->rows[i + NORMS_AHEAD], bytes);
        const idm_real squares =
            source->squares ? source->squares[index_at(source->indices, first_entry + i)]
                            : IDM_ISA(idm_row_dot)(dtype, bags->rows[i], dtype, bags->rows[i], dim);
        const idm_real scale = idm_real_norm_scale(squares, source->max_norm);
        factors[i] = bags->weights ? bags->weights[i] * scale : scale;
    }
}

static void fold_addressed(const idm_segment_source *source, const idm_bag_range *bags,
                           void *const *outs, idm_window *window) {
    const idm_real *weights = source->weights ? source->weights + bags->first_entry : NULL;
    const idm_row_bags rows = {.count = bags->count,
                               .offsets = bags->offsets,
                               .rows = window->rows,
                               .factors = source->max_norm > 0 ? window->factors : weights,
                               .weights = weights,
                               .outs = outs,
                               .first_position = bags->first_entry,
                               .order = source->order};
    if (source->max_norm > 0) scale_factors(source, &rows, bags->first_entry, window->factors);
    IDM_ISA(idm_fold_rows)(&source->format, &rows);
}

void IDM_ISA(idm_reduce_addressed)(const idm_segment_source *source, const idm_bag_range *bags,
                                   void *const *outs, idm_window *window) {
    fold_addressed(source, bags, outs, window);
    for (int64_t b = 0; source->empty_row && b < bags->count; b++)
        if (bags->offsets[b] == bags->offsets[b + 1])
            memcpy(outs[b], source->empty_row, (size_t)idm_result_bytes(&source->format));
}

IDM_INLINE void gather_values(idm_dtype dtype, const idm_segment_source *source, int64_t first,
                              int64_t count, idm_real *restrict values) {
    const idm_integers indices = source->indices;
    const char *table = source->table;
    for (int64_t i = -VALUES_AHEAD; i < count; i++) {
        if (i + VALUES_AHEAD < count)
            __builtin_prefetch(
                table + index_at(indices, first + i + VALUES_AHEAD) * idm_dtype_bytes(dtype), 0, 1);
        if (i >= 0) values[i] = idm_real_read(dtype, table, index_at(indices, first + i));
    }
}

/* The values of `count` entries, where they lie if that will do. */
static const idm_real *column_values(const idm_segment_source *source, int64_t first, int64_t count,
                                     idm_window *window) {
    const idm_dtype dtype = source->format.dtype;
    if (source->parted) {
        address_rows(source, first, count, window);
        for (int64_t i = 0; i < count; i++)
            window->values[i] = idm_real_read(dtype, window->rows[i], 0);
    } else if (source->indices.data) {
        IDM_WITH_DTYPE(dtype, gather_values, source, first, count, window->values);
    } else if (count > 0) {
        const void *values = source->table + first * source->stride;
        if (dtype == IDM_REAL && first + count + IDM_SLACK <= source->rows) return values;
        IDM_ISA(idm_row_widen)(dtype, values, window->values, count);
    }
    return window->values;
}

static void reduce_column(const idm_segment_source *source, const idm_bag_range *bags, void *out,
                          idm_window *window) {
    const idm_format format = source->format;
    const int32_t *offsets = bags->offsets;
    const int64_t count = bags->count, entries = offsets[count];
    const bool weighted = source->weights && entries > 0;
    const idm_real *weights = weighted ? window->factors : NULL;
    if (weighted)
        memcpy(window->factors, source->weights + bags->first_entry,
               (size_t)entries * sizeof *weights);
    const idm_column_bags column = {count, bags->offsets,
                                    column_values(source, bags->first_entry, entries, window),
                                    weights, window->results};
    source->fold_column(format.reduction, &column);

    idm_real *divisors = window->values;
    const bool divides = idm_divides(format.reduction);
    for (int64_t b = 0; divides && b < count; b++)
        divisors[b] = idm_real_divisor(format.reduction, weighted ? weights + offsets[b] : NULL,
                                       offsets[b + 1] - offsets[b]);
    const idm_step step = idm_step_of(format.reduction, false);
    const idm_vec sign = idm_vec_splat(idm_sign_of(format.reduction));
    for (int64_t b = 0; b < count; b += IDM_LANES) {
        idm_vec result = idm_vec_end(step, sign, idm_vec_load(window->results + b));
        if (divides) result = idm_vec_divide(result, idm_vec_load_first(divisors + b, count - b));
        idm_vec_write(format.out_dtype, out, b, result, count - b);
    }
}

void IDM_ISA(idm_reduce_bags)(const idm_segment_source *source, const idm_bag_range *bags,
                              void *out, idm_window *window) {
    const idm_format *format = &source->format;
    const int64_t bytes = idm_result_bytes(format), count = bags->count;
    if (source->fold_column) {
        reduce_column(source, bags, out, window);
    } else {
        for (int64_t b = 0; b < count; b++) window->outs[b] = (char *)out + b * bytes;
        address_rows(source, bags->first_entry, bags->offsets[count], window);
        fold_addressed(source, bags, window->outs, window);
    }
    if (source->after != IDM_IDENTITY)
        idm_activate_in_place(source->after, format->out_dtype, out, count * format->dim);
    for (int64_t b = 0; source->empty_row && b < count; b++)
        if (bags->offsets[b] == bags->offsets[b + 1])
            memcpy((char *)out + b * bytes, source->empty_row, (size_t)bytes);
}
