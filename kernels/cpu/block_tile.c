#include "kernels/cpu/block_tile.h"

enum { TALL_ROWS = 2 * IDM_TILE_ROWS, MOST_SUMS = IDM_TILE_ROWS * IDM_TILE_VECTORS };

/* `count` vectors, from the float `at` of the tile's sums. */
IDM_INLINE void absorb_and_store(int count, const idm_block_tile *tile, int64_t at, idm_vec *sum) {
    for (uint64_t rest = tile->absorb; rest; rest &= rest - 1) {
        const float *partner = tile->parked + idm_lowest_bit(rest) * tile->level_floats + at;
        __asm__("" : "+r"(partner));
        IDM_UNROLL
        for (int64_t v = 0; v < count; v++) sum[v] = idm_vec_load(partner + v * IDM_LANES) + sum[v];
    }
    float *out = tile->out + at;
    IDM_UNROLL
    for (int64_t v = 0; v < count; v++) idm_vec_store(out + v * IDM_LANES, sum[v]);
}

IDM_INLINE void dense_rows(int n, int rows, const idm_block_tile *tile, int64_t first) {
    const int64_t width = (int64_t)n * IDM_LANES;
    const float *a = tile->a + first, *ahead = tile->ahead + first * tile->ahead_row;
    idm_vec sum[MOST_SUMS];
    IDM_UNROLL
    for (int v = 0; v < rows * n; v++) sum[v] = idm_vec_zero();
    for (const float *b = tile->b, *end = b + tile->depth * width; b != end; b += width) {
        idm_vec columns[IDM_TILE_VECTORS];
        __builtin_prefetch(ahead, 0, 2);
        IDM_UNROLL
        for (int64_t v = 0; v < n; v++) columns[v] = idm_vec_load(b + v * IDM_LANES);
        IDM_UNROLL
        for (int r = 0; r < rows; r++) {
            const idm_vec factor = idm_vec_splat(a[r]);
            IDM_UNROLL
            for (int v = 0; v < n; v++)
                sum[r * n + v] = idm_vec_fma(factor, columns[v], sum[r * n + v]);
        }
        a += tile->a_step;
        ahead += tile->ahead_step;
    }
    absorb_and_store(rows * n, tile, first * width, sum);
}

/* A narrow panel takes more rows at once, to have enough chains in flight. */
IDM_INLINE void dense_block(int n, const idm_block_tile *tile) {
    const int tall = n * TALL_ROWS <= MOST_SUMS ? TALL_ROWS : IDM_TILE_ROWS;
    int64_t row = 0;
    for (; row + tall <= tile->rows; row += tall) dense_rows(n, tall, tile, row);
    for (; row + 2 <= tile->rows; row += 2) dense_rows(n, 2, tile, row);
    if (row < tile->rows) dense_rows(n, 1, tile, row);
}

void IDM_ISA(idm_dense_block)(const idm_block_tile *tile) {
    const idm_block_tile own = *tile; /* a copy that no store can alias */
    IDM_WITH_DENSE_VECTORS(own.vectors, dense_block, &own)
}

/* Sixteen rows share their lines of A, and fetch the next sixteen's between them. */
IDM_INLINE void sparse_block(int n, const idm_block_tile *tile, idm_visits visits) {
    enum {
        A_LINES = IDM_SPARSE_DEPTH / IDM_LINE_FLOATS,
        B_PARTS = IDM_FETCHING_ROWS / IDM_SPARSE_DEPTH
    };
    const int64_t width = (int64_t)n * IDM_LANES;
    const int64_t b_share = idm_round_up(width / B_PARTS, IDM_LINE_FLOATS);
    const uint64_t within = idm_first_bits(tile->depth);
    int64_t a_step = tile->a_step;
    __asm__("" : "+r"(a_step)); /* or the compiler adds a loop for a step of 1 */
    const float *next_b = tile->ahead;
    for (int64_t row = 0; row < tile->rows;) {
        const int64_t stop = idm_min(row + IDM_LINE_FLOATS, tile->rows);
        const float *next_a = tile->a + (stop < tile->rows ? stop : tile->depth * a_step);
        for (; row < stop; row++) {
            idm_vec sum[IDM_SPARSE_VECTORS];
            const float *start = tile->out + row * width;
            if (visits.shift) {
                IDM_UNROLL
                for (int64_t v = 0; v < n; v++) sum[v] = idm_vec_load(start + v * IDM_LANES);
            } else {
                IDM_UNROLL
                for (int v = 0; v < n; v++) sum[v] = idm_vec_zero();
            }
            IDM_UNROLL
            for (int line = 0; line < A_LINES; line++, next_a += a_step) __builtin_prefetch(next_a);
            IDM_UNROLL
            for (int64_t at = 0; at < b_share; at += IDM_LINE_FLOATS)
                __builtin_prefetch(next_b + at, 0, 2);
            next_b +=
                ((row + 1) & (B_PARTS - 1)) ? b_share : tile->ahead_step - (B_PARTS - 1) * b_share;
            idm_sparse_chains(n, (visits.masks[row] >> visits.shift | visits.forced) & within,
                              tile->a + row, a_step, tile->b, sum);
            absorb_and_store(n, tile, row * width, sum);
        }
    }
}

void IDM_ISA(idm_sparse_block)(const idm_block_tile *tile, idm_visits visits) {
    const idm_block_tile own = *tile;
    IDM_WITH_SPARSE_VECTORS(own.vectors, sparse_block, &own, visits)
}
