/* Bags of rows, a strip of columns at a time. A strip's last vector ends at the row's end at the
 * latest, and so may repeat columns; only rows shorter than a vector need a mask. */
#include "kernels/cpu/forward/fold.h"

#include "kernels/cpu/strip.h"

/* With eight lanes, sums take 128 columns in one pass, even if an accumulator has to spill. */
enum { WIDEST = IDM_LANES == 8 ? 16 : IDM_STRIP_VECTORS, LEVELS = 6, LINES_AHEAD = 128 };
_Static_assert(IDM_WINDOW == IDM_RUN << (LEVELS - 1), "the stack holds the tree of a window");

typedef struct strip {
    const idm_format *format;
    const idm_row_bags *bags;
    idm_step step;
    int vectors, depth;
    bool may_straddle;   /* so that its last byte needs a prefetch of its own */
    int64_t first, last; /* the columns at which its first and last vectors start */
    idm_vec stack[LEVELS][WIDEST];
} strip;

/* The position of each column's first entry with the bits of `extrema`. */
static void write_positions(const strip *s, int64_t bag, int64_t col, idm_vec extrema) {
    const idm_row_bags *bags = s->bags;
    const int64_t live = idm_min(s->format->dim, IDM_LANES);
    const int32_t begin = bags->offsets[bag], end = bags->offsets[bag + 1];
    if (begin == end) return;
    idm_vec found = idm_vec_zero();
    for (int32_t i = end - 1; i >= begin; i--) {
        const idm_vec x = idm_vec_read(s->format->dtype, bags->rows[i], col, live);
        found = idm_vec_select((idm_ivec)idm_vec_canonical(x) == (idm_ivec)extrema,
                               idm_vec_splat((idm_real)i), found);
    }
    for (int lane = 0; lane < live; lane++) {
        const int64_t position = bags->first_position + (int64_t)found[lane];
        ((int64_t *)bags->outs[bag])[col + lane] = bags->order ? bags->order[position] : position;
    }
}

static void write_results(const strip *s, int64_t bag) {
    const idm_format format = *s->format;
    const idm_row_bags *bags = s->bags;
    const int32_t begin = bags->offsets[bag];
    const idm_vec sign = idm_vec_splat(idm_sign_of(format.reduction));
    const idm_vec divisor = idm_vec_splat(
        idm_real_divisor(format.reduction, bags->weights ? bags->weights + begin : NULL,
                         bags->offsets[bag + 1] - begin));
    for (int64_t v = 0; v < s->vectors; v++) {
        const int64_t col = idm_min(s->first + v * IDM_LANES, s->last);
        idm_vec result = idm_vec_end(s->step, sign, s->stack[0][v]);
        if (idm_divides(format.reduction)) result = idm_vec_divide(result, divisor);
        if (idm_gives_positions(format.reduction))
            write_positions(s, bag, col, result);
        else
            idm_vec_write(format.out_dtype, bags->outs[bag], col, result, format.dim);
    }
}

/* Takes the run on top of the stack, which ends at `stop`, into the tree. */
static __attribute__((noinline)) void settle_run(strip *s, int64_t bag, int64_t stop) {
    const bool is_last = stop == s->bags->offsets[bag + 1];
    const uint64_t runs = (uint64_t)(stop - s->bags->offsets[bag]) / IDM_RUN;
    const idm_step step = s->step;
    for (int joins = is_last ? s->depth : idm_lowest_bit(runs); joins > 0; joins--) {
        idm_vec *left = s->stack[--s->depth];
        const idm_vec *right = s->stack[s->depth + 1];
        for (int v = 0; v < s->vectors; v++) left[v] = idm_vec_join(step, left[v], right[v]);
    }
    if (is_last)
        write_results(s, bag);
    else
        s->depth++;
}

/* With `n` vectors, or one masked vector for 0. */
IDM_SPECIALISED void fold_strip(int n, idm_step step, idm_dtype dtype, strip *s) {
    const idm_row_bags bags = *s->bags;
    const idm_format format = *s->format;
    const int vectors = n ? n : 1;
    const int64_t bytes = idm_dtype_bytes(dtype), live = n ? IDM_LANES : format.dim;
    const int64_t first = s->first, last = s->last, width = vectors * bytes * IDM_LANES;
    const int64_t ahead = idm_min(LINES_AHEAD / idm_ceil_div(width, IDM_LINE), IDM_MAX_ROWS_AHEAD);
    const bool is_plain = !idm_divides(format.reduction) && !idm_gives_positions(format.reduction);
    const idm_real sign = idm_sign_of(format.reduction);
    if (!n && live >= IDM_LANES) __builtin_unreachable();
    int64_t i = bags.offsets[0];
    const bool may_straddle = s->may_straddle || live < IDM_LANES;
    const int64_t reach =
        (last - first) * bytes + (live < IDM_LANES ? idm_loaded_bytes(live * bytes) : live * bytes);
    for (int64_t bag = 0; bag < bags.count; bag++) {
        const int64_t end = bags.offsets[bag + 1];
        const bool is_direct = is_plain && end - i <= IDM_RUN;
        do {
            idm_vec sum[WIDEST];
            IDM_UNROLL
            for (int v = 0; v < vectors; v++) sum[v] = idm_vec_splat(idm_start_of(step));
            for (const int64_t stop = idm_min(i + IDM_RUN, end); i < stop; i++) {
                const char *later = bags.rows[i + ahead] + first * bytes;
                const char *row = bags.rows[i] + first * bytes;
                /* Or the compiler keeps each vector's offset in a register, and runs out. */
                __asm__("" : "+r"(later), "+r"(row));
                IDM_UNROLL
                for (int at = 0; at < width; at += IDM_LINE) idm_prefetch_line(later + at);
                if (may_straddle) idm_prefetch_line(later + reach - 1);
                const idm_vec factor =
                    idm_vec_splat(step == IDM_ADD_SCALED              ? bags.factors[i]
                                  : step == IDM_LEAST && bags.factors ? sign * bags.factors[i]
                                                                      : sign);
                IDM_UNROLL
                for (int v = 0; v < vectors; v++) {
                    const int64_t at = v < vectors - 1 ? (int64_t)v * IDM_LANES : last - first;
                    sum[v] = idm_vec_step(step, sum[v], factor, idm_vec_read(dtype, row, at, live));
                }
            }
            if (!is_direct) {
                IDM_UNROLL
                for (int v = 0; v < vectors; v++) s->stack[s->depth][v] = sum[v];
                settle_run(s, bag, i);
                continue;
            }
            void *out = bags.outs[bag];
            IDM_UNROLL
            for (int v = 0; v < vectors; v++) {
                const int64_t col = v < vectors - 1 ? first + (int64_t)v * IDM_LANES : last;
                const idm_vec result = idm_vec_end(step, idm_vec_splat(sign), sum[v]);
                if (format.out_dtype == dtype)
                    idm_vec_write(dtype, out, col, result, live);
                else
                    idm_vec_write(IDM_REAL, out, col, result, live);
            }
        } while (i < end);
    }
}

/* Sums of full-size values have a kernel for every width; the rest make do with fewer. */
IDM_INLINE bool has_every_width(idm_step step, idm_dtype dtype) {
    return step <= IDM_ADD_SCALED && dtype == IDM_FP32;
}

IDM_INLINE int strip_vectors(idm_step step, idm_dtype dtype, int64_t cols_left) {
    const uint64_t wanted = ((uint64_t)cols_left + IDM_LANES - 1) / IDM_LANES;
    if (wanted >= IDM_STRIP_VECTORS)
        return step <= IDM_ADD_SCALED && wanted >= WIDEST ? WIDEST : IDM_STRIP_VECTORS;
    return has_every_width(step, dtype) ? (int)wanted : 1 << idm_highest_bit(wanted);
}

IDM_INLINE void fold_strip_as(idm_dtype dtype, idm_step step, strip *s) {
    const int n = s->vectors;
    if (s->format->dim < IDM_LANES)
        fold_strip(0, step, dtype, s);
    else if (step <= IDM_ADD_SCALED && n > IDM_STRIP_VECTORS && WIDEST > (int)IDM_STRIP_VECTORS)
        fold_strip(WIDEST, step, dtype, s);
    else if (has_every_width(step, dtype))
        IDM_WITH_CONSTANT(n, fold_strip, step, dtype, s);
    else if (n == 1)
        fold_strip(1, step, dtype, s);
    else if (n == 2)
        fold_strip(2, step, dtype, s);
    else if (n == 4)
        fold_strip(4, step, dtype, s);
    else
        fold_strip(8, step, dtype, s);
}

static void add_strip(strip *s) { IDM_WITH_DTYPE(s->format->dtype, fold_strip_as, IDM_ADD, s); }

static void add_scaled_strip(strip *s) {
    IDM_WITH_DTYPE(s->format->dtype, fold_strip_as, IDM_ADD_SCALED, s);
}

static void multiply_strip(strip *s) {
    IDM_WITH_DTYPE(s->format->dtype, fold_strip_as, IDM_MULTIPLY, s);
}

static void least_strip(strip *s) { IDM_WITH_DTYPE(s->format->dtype, fold_strip_as, IDM_LEAST, s); }

void IDM_ISA(idm_fold_rows)(const idm_format *format, const idm_row_bags *bags) {
    static void (*const kernels[])(strip *) = {[IDM_ADD] = add_strip,
                                               [IDM_ADD_SCALED] = add_scaled_strip,
                                               [IDM_MULTIPLY] = multiply_strip,
                                               [IDM_LEAST] = least_strip};
    strip s;
    s.format = format;
    s.bags = bags;
    s.step = idm_step_of(format->reduction, bags->factors);
    s.depth = 0;
    /* A guess from the first row; only the speed depends on it. */
    const uint64_t row_bytes = (uint64_t)(format->dim * idm_dtype_bytes(format->dtype));
    const uint64_t unit =
        (row_bytes & (row_bytes - 1)) == 0 && row_bytes < IDM_LINE ? row_bytes : IDM_LINE;
    s.may_straddle = bags->offsets[0] == bags->offsets[bags->count] ||
                     (((uintptr_t)bags->rows[bags->offsets[0]] | row_bytes) & (unit - 1)) != 0;
    for (s.first = 0; s.first < format->dim; s.first += (int64_t)s.vectors * IDM_LANES) {
        s.vectors = strip_vectors(s.step, format->dtype, format->dim - s.first);
        s.last = idm_min(s.first + (int64_t)(s.vectors - 1) * IDM_LANES,
                         idm_max(format->dim - IDM_LANES, 0));
        kernels[s.step](&s);
    }
}
