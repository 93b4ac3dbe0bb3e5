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
    const int64_t live = idm_min(tile->rows - first, IDM_TILE_ROWS);
    idm_vec sum[IDM_TILE_ROWS][IDM_TILE_VECTORS];
    const float *a[IDM_TILE_ROWS];
    IDM_UNROLL
    for (int r = 0; r < IDM_TILE_ROWS; r++) {
        const int64_t row = first + idm_min(r, live - 1); /* spare rows repeat the last */
        a[r] = tile->a + row * tile->a_row;
        start_row(n, tile, row, sum[r]);
        if (tile->ending != IDM_END_NOT_YET) prefetch_ending(n, tile, row);
    }
    const float *b = tile->b;
    const char *ahead = (const char *)(tile->ahead ? tile->ahead + first * tile->ahead_row : b);
    const int64_t ahead_step = tile->ahead_step;
    for (int64_t k = 0; k != tile->depth; k++, b += (int64_t)n * IDM_LANES) {
        idm_vec columns[IDM_TILE_VECTORS];
        if (n > 1) __builtin_prefetch(ahead += ahead_step, 0, 2);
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
    IDM_WITH_DENSE_VECTORS(own.vectors, dense_tile, &own)
}

enum { ROWS_AHEAD = 3 };

/* Most calls only take the chains further. They have a loop of their own, since a row's few fmas
 * leave little room for anything else. */
IDM_INLINE void sparse_rows(int n, bool ends, const idm_tile *tile, idm_visits visits,
                            const float *next_a) {
    static const float zeros[IDM_SPARSE_COLS];
    const int64_t width = (int64_t)n * IDM_LANES, a_row = tile->a_row;
    const int64_t b_share =
        idm_round_up(width * IDM_SPARSE_DEPTH / IDM_FETCHING_ROWS, IDM_LINE_FLOATS);
    const int64_t start_stride = tile->start ? tile->start_stride : 0;
    const uint64_t within = idm_first_bits(tile->depth);
    const float *a = tile->a, *start = tile->start ? tile->start : zeros;
    const float *next_b = tile->b + tile->depth * width;
    float *out = tile->out;
    for (int64_t row = 0; row < tile->rows;
         row++, a += a_row, start += start_stride, next_b += b_share) {
        idm_vec sum[IDM_SPARSE_VECTORS];
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) sum[v] = idm_vec_load(start + v * IDM_LANES);
        IDM_UNROLL
        for (int at = 0; at < IDM_SPARSE_DEPTH; at += IDM_LINE_FLOATS)
            __builtin_prefetch(a + ROWS_AHEAD * a_row + at);
        if (next_a) {
            IDM_UNROLL
            for (int at = 0; at < IDM_SPARSE_DEPTH; at += IDM_LINE_FLOATS)
                __builtin_prefetch(next_a + at, 0, 2);
            next_a += a_row;
        }
        IDM_UNROLL
        for (int64_t at = 0; at < b_share; at += IDM_LINE_FLOATS)
            __builtin_prefetch(next_b + at, 0, 2);
        if (ends) prefetch_ending(n, tile, row + ROWS_AHEAD);
        idm_sparse_chains(n, (visits.masks[row] >> visits.shift | visits.forced) & within, a, 1,
                          tile->b, sum);
        if (ends) {
            float partial[IDM_LANES];
            finish_row(n, tile, row, sum, partial);
            if (ends_partially(tile)) end_partial_vector(tile, row, partial);
            continue;
        }
        IDM_UNROLL
        for (int v = 0; v < n; v++, out += IDM_LANES) idm_vec_store(out, sum[v]);
    }
}

static __attribute__((noinline)) void continue_rows(const idm_tile *tile, idm_visits visits,
                                                    const float *next_a) {
    const idm_tile own = *tile;
    IDM_WITH_SPARSE_VECTORS(own.vectors, sparse_rows, false, &own, visits, next_a)
}

static __attribute__((noinline)) void end_rows(const idm_tile *tile, idm_visits visits,
                                               const float *next_a) {
    const idm_tile own = *tile;
    IDM_WITH_SPARSE_VECTORS(own.vectors, sparse_rows, true, &own, visits, next_a)
}

void IDM_ISA(idm_sparse_tile)(const idm_tile *tile, idm_visits visits, const float *next_a) {
    (tile->ending == IDM_END_NOT_YET ? continue_rows : end_rows)(tile, visits, next_a);
}
