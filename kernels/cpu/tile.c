#include "kernels/cpu/tile.h"

IDM_INLINE void start_row(int n, const idm_tile *tile, int64_t row, idm_vec *sum) {
    if (tile->start) {
        const float *start = tile->start + row * tile->start_stride;
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) sum[v] = idm_vec_load(start + v * IDM_LANES);
    } else {
        IDM_UNROLL
        for (int v = 0; v < n; v++) sum[v] = idm_vec_zero();
    }
}

/* Out of line, since it is rare: the last vector of a row whose width is not whole vectors. */
static __attribute__((noinline)) void end_partial_vector(const idm_tile *tile, int64_t row,
                                                         const float *sum) {
    const int64_t col = (tile->vectors - 1) * IDM_LANES, count = tile->cols - col;
    idm_vec value = idm_vec_end_sum(idm_vec_load(sum));
    if (tile->ending == IDM_END_RELU) value = idm_vec_relu(value);
    if (tile->ending == IDM_END_GATE)
        value = idm_vec_gate(value,
                             idm_vec_load_first(tile->gate + row * tile->gate_stride + col, count));
    idm_vec_store_first(tile->out + row * tile->out_stride + col, value, count);
}

IDM_INLINE void absorb_row(int n, const idm_tile *tile, int64_t row, idm_vec *sum) {
    for (uint64_t rest = tile->absorb; rest; rest &= rest - 1) {
        const float *partner =
            tile->parked + idm_lowest_bit(rest) * tile->level_floats + row * tile->out_stride;
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) sum[v] = idm_vec_load(partner + v * IDM_LANES) + sum[v];
    }
}

IDM_INLINE idm_vec ended(idm_ending ending, idm_vec sum, const float *gate, int64_t col) {
    if (ending == IDM_END_NOT_YET) return sum;
    if (ending == IDM_END_RELU) return idm_vec_relu(sum);
    sum = idm_vec_end_sum(sum);
    return ending == IDM_END_GATE ? idm_vec_gate(sum, idm_vec_load(gate + col)) : sum;
}

/* A partial last vector is left in `partial`, so that no call disturbs the registers. */
IDM_INLINE void store_row_as(int n, idm_ending ending, const idm_tile *tile, int64_t row,
                             const idm_vec *sum, float *partial) {
    float *out = tile->out + row * tile->out_stride;
    const float *gate = ending == IDM_END_GATE ? tile->gate + row * tile->gate_stride : NULL;
    IDM_UNROLL
    for (int64_t v = 0; v < n; v++) {
        if (v == n - 1 && ending != IDM_END_NOT_YET && tile->cols < (int64_t)n * IDM_LANES)
            idm_vec_store(partial, sum[v]);
        else
            idm_vec_store(out + v * IDM_LANES, ended(ending, sum[v], gate, v * IDM_LANES));
    }
}

IDM_INLINE void finish_row(int n, const idm_tile *tile, int64_t row, idm_vec *sum, float *partial) {
    if (tile->ending == IDM_END_NOT_YET) {
        absorb_row(n, tile, row, sum);
        store_row_as(n, IDM_END_NOT_YET, tile, row, sum, partial);
    } else if (tile->ending == IDM_END_RELU) {
        store_row_as(n, IDM_END_RELU, tile, row, sum, partial);
    } else if (tile->ending == IDM_END_GATE) {
        store_row_as(n, IDM_END_GATE, tile, row, sum, partial);
    } else {
        store_row_as(n, IDM_END_SUM, tile, row, sum, partial);
    }
}

IDM_INLINE bool ends_partially(const idm_tile *tile) {
    return tile->ending != IDM_END_NOT_YET && tile->cols < tile->vectors * IDM_LANES;
}

/* The lines that a row's results will be written to, and gated by. */
IDM_INLINE void prefetch_ending(int n, const idm_tile *tile, int64_t row) {
    IDM_UNROLL
    for (int at = 0; at < n * IDM_LANES; at += IDM_LINE_FLOATS) {
        __builtin_prefetch(tile->out + row * tile->out_stride + at, 1);
        if (tile->ending == IDM_END_GATE)
            __builtin_prefetch(tile->gate + row * tile->gate_stride + at);
    }
}

IDM_INLINE void dense_rows(int n, const idm_tile *tile, int64_t first) {
    const int64_t live = idm_min(tile->rows - first, IDM_TILE_ROWS), a_step = tile->a_step;
    idm_vec sum[IDM_TILE_ROWS][IDM_TILE_VECTORS];
    const float *a[IDM_TILE_ROWS];
    IDM_UNROLL
    for (int r = 0; r < IDM_TILE_ROWS; r++) {
        const int64_t row = first + idm_min(r, live - 1); /* spare rows repeat the last */
        a[r] = tile->a + row * tile->a_row;
        start_row(n, tile, row, sum[r]);
        prefetch_ending(n, tile, row);
    }
    const float *b = tile->b;
    const int64_t end = tile->depth * a_step;
    for (int64_t k = 0; k != end; k += a_step, b += (int64_t)n * IDM_LANES) {
        idm_vec columns[IDM_TILE_VECTORS];
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) columns[v] = idm_vec_load(b + v * IDM_LANES);
        IDM_UNROLL
        for (int r = 0; r < IDM_TILE_ROWS; r++) {
            const idm_vec factor = idm_vec_splat(a[r][k]);
            IDM_UNROLL
            for (int v = 0; v < n; v++) sum[r][v] = idm_vec_fma(factor, columns[v], sum[r][v]);
        }
    }
    float partial[IDM_TILE_ROWS][IDM_LANES];
    IDM_UNROLL
    for (int r = 0; r < IDM_TILE_ROWS; r++)
        if (r < live) finish_row(n, tile, first + r, sum[r], partial[r]);
    for (int r = 0; r < live && ends_partially(tile); r++)
        end_partial_vector(tile, first + r, partial[r]);
}

IDM_INLINE void dense_tile(int n, const idm_tile *tile) {
    for (int64_t row = 0; row < tile->rows; row += IDM_TILE_ROWS) dense_rows(n, tile, row);
}

void IDM_ISA(idm_dense_tile)(const idm_tile *tile) {
    const idm_tile own = *tile; /* a copy that no store can alias */
    switch (own.vectors) {
#if IDM_REGISTERS >= 32
    case 4:
        dense_tile(4, &own);
        break;
    case 3:
        dense_tile(3, &own);
        break;
#endif
    case 2:
        dense_tile(2, &own);
        break;
    default:
        dense_tile(1, &own);
    }
}

/* Walks idm_upcoming a line at a time. */
typedef struct trickle {
    idm_upcoming what;
    int64_t row, col, lines_per_call;
} trickle;

IDM_INLINE void trickle_on(trickle *t) {
    for (int64_t i = 0; i < t->lines_per_call && t->row < t->what.rows; i++) {
        __builtin_prefetch(t->what.data + t->row * t->what.stride + t->col, 0, 2);
        t->col += IDM_LINE_FLOATS;
        if (t->col >= t->what.cols) t->col = 0, t->row++;
    }
}

/* What the row after `row` will read of A. */
IDM_INLINE void prefetch_a(const idm_tile *tile, int64_t row) {
    const int64_t lines = IDM_SPARSE_DEPTH / IDM_LINE_FLOATS;
    IDM_UNROLL
    for (int64_t line = 0; line < lines; line++) {
        if (tile->a_step == 1) {
            __builtin_prefetch(tile->a + (row + 1) * tile->a_row + line * IDM_LINE_FLOATS);
        } else { /* sixteen rows share their lines, and fetch the next sixteen's between them */
            const int64_t k = (row & (IDM_LINE_FLOATS - 1)) * lines + line;
            __builtin_prefetch(tile->a + (row | (IDM_LINE_FLOATS - 1)) + 1 + k * tile->a_step);
        }
    }
}

IDM_INLINE void sparse_tile(int n, const idm_tile *tile, const uint64_t *masks, uint64_t forced,
                            trickle *upcoming) {
    for (int64_t row = 0; row < tile->rows; row++) {
        idm_vec sum[IDM_SPARSE_VECTORS];
        start_row(n, tile, row, sum);
        prefetch_a(tile, row);
        if (tile->ending != IDM_END_NOT_YET) prefetch_ending(n, tile, row);
        trickle_on(upcoming);
        const float *a = tile->a + row * tile->a_row;
        for (uint64_t rest = masks[row] | forced; rest; rest &= rest - 1) {
            const int64_t k = idm_lowest_bit(rest);
            const idm_vec factor = idm_vec_splat(a[k * tile->a_step]);
            const float *b = tile->b + k * n * IDM_LANES;
            __asm__("" : "+r"(b)); /* one base register: an indexed fma is two micro-ops on Intel */
            IDM_UNROLL
            for (int64_t v = 0; v < n; v++)
                sum[v] = idm_vec_fma(factor, idm_vec_load(b + v * IDM_LANES), sum[v]);
        }
        float partial[IDM_LANES];
        finish_row(n, tile, row, sum, partial);
        if (ends_partially(tile)) end_partial_vector(tile, row, partial);
    }
}

void IDM_ISA(idm_sparse_tile)(const idm_tile *tile, const uint64_t *masks, uint64_t forced,
                              idm_upcoming upcoming) {
    const idm_tile own = *tile;
    const int64_t lines = upcoming.rows * idm_ceil_div(upcoming.cols, IDM_LINE_FLOATS);
    trickle t = {.what = upcoming, .lines_per_call = idm_ceil_div(lines, own.rows)};
    switch (own.vectors) {
    case 12:
        sparse_tile(12, &own, masks, forced, &t);
        break;
    case 11:
        sparse_tile(11, &own, masks, forced, &t);
        break;
    case 10:
        sparse_tile(10, &own, masks, forced, &t);
        break;
    case 9:
        sparse_tile(9, &own, masks, forced, &t);
        break;
    default:
        IDM_WITH_CONSTANT(own.vectors, sparse_tile, &own, masks, forced, &t);
    }
}
